"""Use the cytoplasm to join the parts of one cell, and to reject specks that are no nuclei."""

import math
from dataclasses import dataclass

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.image.objects import boxes_and_areas
from gpuhet_kernels.bodies import joins as kernels
from gpuhet_kernels.image.objects import Objects
from gpuhet_kernels.image.parameters import Joins

# A cell may well be dark, so darkness only counts against what is also too small for a nucleus,
# and only in a field where most cells are stained.
SPECK_SIZE = 0.3  # typical nuclei
STAINED = 2.0  # floors


@dataclass(frozen=True)
class JoinCandidates:
    """Each cell's close neighbours that have a larger nucleus."""

    partners: Array  # (cells, PARTNERS): places in the list of cells, or -1
    traits: Array  # (cells, PARTNERS, traits), in the order of `Joins`; zeros with no partner
    brightness: Array  # (cells,): the stain in the nucleus's box, in floors


def describe_pairs(backend: Backend, nuclei: Objects, grown: kernels.Territories) -> JoinCandidates:
    """Find the cells that might be parts of one, and measure the evidence."""
    xp, n = backend.xp, len(nuclei.areas)
    partners = xp.full((n, kernels.PARTNERS), -1, np.int32)
    brightness = xp.empty(n, np.float32)
    traits = xp.zeros((partners.size, len(Joins._fields)), np.float64)
    backend.launch(kernels.find_partners, n, nuclei, grown, partners, brightness)
    boxes, _ = boxes_and_areas(backend, grown.owners, nuclei.offsets, n)
    backend.launch(kernels.describe_pairs, partners.size, partners, nuclei, boxes, grown, traits)
    return JoinCandidates(partners, traits.reshape(n, kernels.PARTNERS, -1), brightness)


def revise_labels(
    backend: Backend, nuclei: Objects, pairs: JoinCandidates, diameter: float, weights: Joins
) -> Array:
    """Each nucleus's new label: that of the largest nucleus in its cell, or 0 if it is rejected."""
    xp, cells = backend.xp, backend.xp.arange(len(nuclei.areas))
    evidence = (pairs.traits * backend.to_device(weights)).sum(axis=2)
    stained = pairs.brightness > STAINED
    # Where there is no stain, the lack of a valley says nothing.
    evidence *= stained[:, None] & stained[pairs.partners]
    best = evidence.argmax(axis=1)
    roots = xp.where(evidence[cells, best] > 0, pairs.partners[cells, best], cells)
    # Each step doubles how far a chain of joins is followed.
    for _ in range(len(cells).bit_length()):
        roots = roots[roots]

    votes = xp.concatenate([xp.zeros(1, np.int64), xp.where(stained, 1, -1).cumsum()])
    mostly_stained = votes[nuclei.offsets[1:]] > votes[nuclei.offsets[:-1]]
    specks = nuclei.areas < SPECK_SIZE * math.pi / 4 * diameter**2
    rejected = specks & (pairs.brightness < 1) & mostly_stained[nuclei.fields]
    return nuclei.labels[roots] * ~rejected
