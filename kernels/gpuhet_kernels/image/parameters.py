"""The kinds of fitted constant in segmentation. Their values are in gpuhet/image/fitted.json.

A kernel takes a group as an argument, so new values compile nothing.
"""

from typing import NamedTuple


class Seeds(NamedTuple):
    """Which peaks start a nucleus. A step is a fourteenth of the nuclear diameter."""

    sigma: float  # steps: the smoothing under which peaks are sought
    fine_sigma: float  # steps: the smoothing under which outlines are traced
    sharpening: float  # squared sigmas of Laplacian taken off
    min_laplacian: float  # its own noise levels
    ray_stride: float  # steps between the samples that look for the ground around a seed
    ground_mix: float  # the ground's place between the second and fourth lowest ray
    min_contrast: float  # smoothed noise levels
    min_curvature: float  # of the contrast, per squared sigma
    saddle: float  # the largest upward curvature, as a share of the downward one
    basin_level: float  # of the contrast: where a seed's basin ends


class Links(NamedTuple):
    """Which basins form a clump. A link is a pass's height over the dimmer seed's contrast."""

    min_strength: float
    imbalance: float  # the power of the seeds' ratio that weakens a link
    neck: float  # what a narrow contact costs
    max_clump: float  # typical nuclei


class Cuts(NamedTuple):
    """A clump is cut along a chord if these weights times its traits exceed the cost."""

    cost: float
    min_notch: float  # radians
    min_piece: float  # typical nuclei
    flank: float  # steps from a chord to the pixels that it is compared with
    per_notch: float  # at each end
    per_lesser_notch: float
    per_aim: float  # of the notches, along the chord
    per_valley: float  # below the mean of both flanks
    per_trough: float  # below the darker side, further off: a valley that blur has widened
    per_step: float  # in brightness, across the chord
    max_pixel_evidence: float  # from those three, since chromatin has valleys too
    per_log_size: float  # of the clump
    per_border: float  # a clump that the image's edge cuts is larger than it looks
    cost_per_texture: float
    cost_per_sharpness: float  # in a sharp image, two nuclei would show a clear line
    cost_per_length: float
    cost_per_misfit: float  # of the pieces to ellipses, less the clump's
    cost_per_stretch: float
    cost_of_small_piece: float


class Edges(NamedTuple):
    """How an outline slides onto its edge."""

    first_level: float  # of the contrast, before the cuts: low, so that a clump keeps its notches
    level: float  # of the contrast, in the end
    stride: float  # steps between samples across the edge
    local_inner: float  # how far the inside level follows nearby vertices, not the whole outline
    local_outer: float  # and the outside level
    pixel_offset: float  # raw pixels outward
    smoothing: float  # how far a vertex's shift follows those of its neighbours


class Traits(NamedTuple):
    """A weight for each trait of an outline. Sizes and brightness are in typical nuclei."""

    base: float
    small: float  # log of the size, below 1
    large: float  # and above
    dim: float  # log of the contrast, below 1
    bright: float  # and above
    noisy: float  # log of the contrast over the noise, below that of a clear nucleus
    sharpness: float  # the share of the contrast that the edge falls per sample
    softness: float  # how far that is below the field's
    haze: float  # large and soft together
    unevenness: float  # of the edge's slope, around the outline
    gaps: float  # the share of the outline that has no edge
    misfit: float  # to an ellipse
    stretch: float  # log of the aspect ratio
    contact: float  # the share of the outline that lies along neighbours
    border: float  # and along the image's edge
    dome: float  # how much brighter the middle is than the rim
    texture: float  # the roughness of the inside
    halo: float  # how far the light still falls beyond the edge
    coarseness: float  # a raw pixel, in steps
    field_sharpness: float  # the typical nucleus's
    field_texture: float


class Bodies(NamedTuple):
    """How cells spread over their stain. A floor is the faintest stain that can be a cell."""

    haze_floor: float  # of the field's stain around the nuclei: scattered light stays below that
    fringe: float  # floors: cells end at this, times a power of the stain around their nuclei
    fringe_power: float
    fringe_range: float  # nuclear diameters over which the stain around the nuclei is averaged
    skirt: float  # of the nearby cytoplasm: beside the background, what is dimmer is only blur
    knee: float  # floors added to the stain before its log is taken as the relief
    edge_cost: float  # nuclear diameters of level ground that cost as much as an e-fold change
    downhill_discount: float  # at 1, the classical watershed, bright cells run into dim neighbours


class Joins(NamedTuple):
    """Two neighbours are one cell if these weights times their traits sum to more than 0.

    Sizes are logs of areas in typical nuclei. Levels are logs of the stain.
    """

    base: float
    per_gap: float  # nuclear diameters between the nuclei's rings
    per_contact: float  # nuclear diameters along which the nuclei touch
    per_border: float  # the shared border's length, over the root of the joint area
    per_spacing: float  # log of the distance between the nuclei's centres, likewise
    per_valley: float  # how far the border's level is below both sides
    per_step: float  # the change of level across the border
    per_border_level: float  # above the cytoplasm's
    per_imbalance: float  # the difference between the cytoplasms' levels
    per_small_size: float  # of the smaller nucleus
    per_large_size: float
    per_cytoplasm: float  # log of the joint area over that of the nuclei
    per_share: float  # log of the lesser part's share of the joint area
    per_crowding: float  # the share of the joint outline that other cells touch
    per_outline: float  # log of the joint outline's length, over the root of the joint area
