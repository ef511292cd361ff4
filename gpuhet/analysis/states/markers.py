"""Choose markers that say what a cell is, and leave out those that say how it responded.

A response can be measured within a state only if treated and control cells share that state.
"""

from collections.abc import Collection, Hashable, Sequence
from itertools import compress

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.scale import Cofactor, Transform
from gpuhet.analysis.states.basins import find_basins
from gpuhet.analysis.states.boundaries import Reals
from gpuhet.analysis.states.sample import draw_sample
from gpuhet.analysis.states.search import LANDMARK_CELLS, find_landmarks
from gpuhet.analysis.states.signalling import is_signalling
from gpuhet.analysis.states.space import MAX_AXES, find_space
from gpuhet.analysis.table import choose_columns, require_columns
from gpuhet.backend.device import resolve_device

MIN_MARKERS = 2  # that must be left
SHIFT = 1.25  # in standard deviations of all cells: a response as large as two kinds of cell differ
MIN_ARM = 10  # treated cells, and control cells, in a cluster that shows it
MIN_SHARE = 0.02  # of the cells, in such clusters; also of a kind of cell that counts


def _responds(points: Reals, landmarks: Reals, treated: Mask) -> Mask:
    """Which markers the treatments move far, among cells that are alike in all other markers.

    A kind of cell that only becomes commoner moves none.
    """
    closeness = points @ landmarks.T - (landmarks**2).sum(1) / 2
    responds = np.empty(points.shape[1], bool)
    for marker, (values, centres) in enumerate(zip(points.T, landmarks.T, strict=True)):
        clusters = (closeness - np.outer(values, centres) + centres**2 / 2).argmax(1)
        arms = 2 * clusters + treated
        sizes = np.bincount(arms, minlength=2 * len(landmarks)).reshape(-1, 2)
        means = np.bincount(arms, values, 2 * len(landmarks)).reshape(-1, 2) / sizes.clip(1)
        moved = (np.ptp(means, axis=1) >= SHIFT) & (sizes.min(1) >= MIN_ARM)
        responds[marker] = sizes[moved].sum() >= MIN_SHARE * len(points)
    return responds


def choose_state_markers(
    cells: pd.DataFrame,
    *,
    markers: Sequence[Hashable] | None = None,
    population: str = "population",
    controls: Collection[str],
    transform: Transform = "asinh",
    cofactor: Cofactor = None,
    seed: int = 0,
    device: str = "auto",
) -> tuple[Hashable, ...]:
    """The markers for states that the `controls` and the other populations should share.

    Left out are the phosphorylated proteins, by name, and the markers that the treatments move far.
    That holds only if the rest still show several kinds of cell. Otherwise, as in a cell line, the
    response is what there is to see, and all markers stay.
    """
    device = resolve_device(device)
    require_columns(cells, [population], "population")
    markers = choose_columns(cells, markers, "marker", [population])
    if not MIN_MARKERS < len(markers) <= 2 * MAX_AXES:
        return tuple(markers)
    sample = draw_sample(
        cells, markers, population, transform=transform, cofactor=cofactor, seed=seed
    )
    values, codes = sample.values[:, :LANDMARK_CELLS], sample.populations.codes[:LANDMARK_CELLS]
    left_out = np.array([is_signalling(marker) for marker in sample.markers])
    if MIN_MARKERS < (~left_out).sum() <= MAX_AXES:
        space = find_space(values[~left_out], codes, device)
        treated = ~np.isin(sample.populations.names, list(controls))[space.populations]
        landmarks = find_landmarks(space.points, seed, device)
        left_out[~left_out] = _responds(space.points, landmarks, treated)
    if not left_out.any() or (~left_out).sum() < MIN_MARKERS:
        return tuple(markers)
    space = find_space(values[~left_out], codes, device)
    landmarks = find_landmarks(space.points, seed, device)
    kinds = find_basins(space.points, landmarks, space.blur(space.valley_resolution)).labels
    if np.count_nonzero(np.bincount(kinds) >= MIN_SHARE * len(kinds)) < 2:
        return tuple(markers)
    moved = set(compress(sample.markers, left_out))
    return tuple(marker for marker in markers if marker not in moved)
