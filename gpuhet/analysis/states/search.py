"""The whole search: basins between valleys first, then the parts of those that run together."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Mask, Rows
from gpuhet.analysis.kmeans import fit_kmeans
from gpuhet.analysis.states.basins import Basins, find_basins
from gpuhet.analysis.states.boundaries import Partition, Reals
from gpuhet.analysis.states.continuum import LinearRule, cut_along_main_axes, fit_mixture
from gpuhet.analysis.states.space import Space
from gpuhet.analysis.table import rows_by_code
from gpuhet.backend.device import get_backend

LANDMARKS = 48  # k-means centres, which point the search for valleys and start the mixture
LANDMARK_CELLS = 16_384
LANDMARK_STEPS = 3  # of Lloyd's method on all of those cells, after its steps on blocks
# One cut explains 64% of a normal variance and about that of a skewed one, but 75% of a flat one.
LUMPY = 0.7
LUMPY_CELLS = 8192  # enough to know that share to a hundredth
CONTACT = 0.36  # two basins run together where the valley is this share of the lower peak ...
PEER = 0.15  # ... and the smaller basin has this share of the larger one's cells
DOMINANT = 0.8  # a basin with this share of the cells says too little about the populations ...
DIFFERENCE = 0.05  # ... if they explain this share of its variance on some axis
MIN_SHARE = 0.003  # of all cells, in a part of a continuum; a rarer state needs a valley ...
MIN_CELLS = 20  # ... as does one with fewer cells than this, plus two for each axis
MIXTURE_BLUR = 0.4  # in standard deviations of the continuum: finer parts are not states
LARGEST_PART = 0.7  # a mixture that leaves this share of a cloud in one part has not divided it


def find_landmarks(points: Reals, seed: int, device: str) -> Reals:
    """Fine k-means centres. Cells are repeated and axes padded, so that few shapes compile."""
    d = points.shape[1]
    padded = np.zeros((1, LANDMARK_CELLS, 16 * math.ceil(d / 16)), np.float32)
    padded[0, :, :d] = np.resize(points[:LANDMARK_CELLS], (LANDMARK_CELLS, d))
    rng = np.random.default_rng(seed)
    centres = fit_kmeans(padded, [LANDMARKS], rng=rng, max_iterations=LANDMARK_STEPS, device=device)
    return centres[0, 0, :, :d]


def _populations_differ(points: Reals, populations: NDArray[np.int32]) -> bool:
    """Whether the populations explain a share of some axis's variance, beyond chance."""
    centred = points - points.mean(0)
    sizes = np.bincount(populations)
    sums = np.array([np.bincount(populations, axis) for axis in centred.T])
    between = (sums**2 / sizes.clip(1)).sum(1) / (centred**2).sum(0).clip(1e-12)
    return bool(between.max() > DIFFERENCE + 2 * np.count_nonzero(sizes) / len(points))


def _lumpiness(cells: Reals, blur: Reals) -> float:
    """The largest share of the variance along a marker or a main axis that one cut explains."""
    n, d = cells.shape
    centred = cells - cells.mean(0)
    covariance = centred.T @ centred / n
    directions = np.concatenate([np.eye(d), np.linalg.eigh(covariance)[1].T[-2:]])
    below = np.arange(1, n)
    sums = np.sort(directions.astype(np.float32) @ centred.T).cumsum(1, dtype=float)[:, :-1]
    explained = (sums**2 / (below * (n - below))).max(1, initial=0)
    return float((explained / ((directions @ (covariance + blur)) * directions).sum(1)).max())


def _in_continuum(basins: Basins, space: Space) -> Mask:
    """Which basins are lumpy, or run into one of about their size, as a rare state does not."""
    sizes, blur = np.bincount(basins.labels), space.blur(space.continuum_resolution)
    groups = (space.points[rows[:LUMPY_CELLS]] for rows in rows_by_code(basins.labels, len(sizes)))
    lumpy = [_lumpiness(cells, blur) > LUMPY + 1.5 / math.sqrt(len(cells)) for cells in groups]
    peers = np.minimum.outer(sizes, sizes) >= PEER * np.maximum.outer(sizes, sizes)
    contacts = basins.contacts * peers
    core = (contacts >= CONTACT).any(1) | np.array(lumpy)
    return np.asarray(core | (contacts[:, core] >= CONTACT / 2).any(1))


def _divide(space: Space, rows: Rows, landmarks: Reals, device: str) -> LinearRule:
    """Fit the mixture to the cells of the continuum, from its landmarks and then from cells."""
    points = space.points[rows]
    widths = MIXTURE_BLUR * space.values[:, rows].std(1)
    blur = space.blur(np.maximum(widths, space.continuum_resolution))
    if len(space.axes) > points.shape[1]:  # a principal component is far wider than any one marker
        blur = blur + np.diag(MIXTURE_BLUR**2 * points.var(0).clip(points.var(0).mean()))
    starts = np.concatenate([landmarks, points[:LANDMARKS]])[:LANDMARKS]
    min_cells = max(MIN_SHARE * len(space.points), MIN_CELLS + 2 * points.shape[1])
    return fit_mixture(get_backend(device), points, starts, blur, min_cells)


def search(
    space: Space, seed: int, device: str, progress: Callable[[float], None]
) -> tuple[Partition, Mask]:
    """Find the states of a sample, numbered from the commonest, and which are in a continuum."""
    points = space.points
    landmarks = find_landmarks(points, seed, device)
    basins = find_basins(points, landmarks, space.blur(space.valley_resolution))
    progress(0.5)
    groups = rows_by_code(basins.labels, len(basins.contacts))
    pooled = _in_continuum(basins, space)
    largest = int(np.bincount(basins.labels).argmax())
    rows = groups[largest]
    one_cloud = len(rows) >= DOMINANT * len(points) and not np.delete(pooled, largest).any()
    if one_cloud and not pooled[largest]:
        pooled[largest] = len(groups) == 1 or _populations_differ(
            points[rows], space.populations[rows]
        )

    parts = LinearRule(np.empty((0, points.shape[1])), np.empty(0))
    if pooled.any():
        rows = np.flatnonzero(pooled[basins.labels])
        parts = _divide(space, rows, landmarks[pooled[basins.boundaries.label(landmarks)]], device)
        if np.bincount(parts.label(points[rows])).max() > LARGEST_PART * len(rows):
            if one_cloud:
                parts = cut_along_main_axes(points[rows])
            elif len(parts.slopes) <= pooled.sum():
                pooled[:] = False  # the valleys are finer than the mixture can see

    # The basins that stand apart come first, and then the parts of the continuum.
    apart = np.flatnonzero(~pooled)
    intercepts = np.full((len(groups), len(apart) + len(parts.slopes)), -np.inf)
    intercepts[apart, np.arange(len(apart))] = 0
    intercepts[pooled, len(apart) :] = parts.intercepts
    slopes = np.concatenate([np.zeros((len(apart), points.shape[1])), parts.slopes])
    sizes = np.bincount(Partition(basins.boundaries, slopes, intercepts).label(points))
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    partition = Partition(basins.boundaries, slopes[order], intercepts[:, order])
    return partition, order >= len(apart)
