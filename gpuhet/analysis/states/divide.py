"""From the mixture's components to states: whole clouds, parts of clouds, and slices."""

from typing import NamedTuple

import numpy as np

from gpuhet.analysis.arrays import Codes
from gpuhet.analysis.states.boundaries import Partition, Reals
from gpuhet.analysis.states.clouds import find_clouds
from gpuhet.analysis.states.gaussians import Gaussians
from gpuhet.analysis.states.mixture import FITTED_CELLS, Fit
from gpuhet.analysis.table import rows_by_code

ISOLATED = 0.01  # a cloud that loses less of its cells to the other clouds is one state ...
TAILS = 0.25  # ... if no more than this share of it lies outside its largest component
DOMINANT = 0.7  # a cloud or state with this share of the cells says too little ...
DIFFERENCE = 0.05  # ... if it is alone, or the populations explain this share of some axis in it
SLICES = 3  # of such a state: low, middle and high


class Division(NamedTuple):
    """States, numbered from the commonest."""

    partition: Partition
    mixture: Gaussians
    clouds: Codes  # (states,): two states of one cloud have no valley between them


def _says_too_little(points: Reals, populations: Codes, rows: Codes, alone: bool) -> bool:
    """Whether a group holds most cells, and is all there is or hides how the populations differ."""
    if len(rows) <= DOMINANT * len(points):
        return False
    centred, populations = points[rows] - points[rows].mean(0), populations[rows]
    sizes = np.bincount(populations)
    sums = np.array([np.bincount(populations, axis) for axis in centred.T])
    between = (sums**2 / sizes.clip(1)).sum(1) / (centred**2).sum(0).clip(1e-12)
    return alone or bool(between.max() > DIFFERENCE + 2 * np.count_nonzero(sizes) / len(rows))


def _join_isolated(fit: Fit, clouds: Codes, points: Reals, populations: Codes) -> Codes:
    """Each component's group. An isolated cloud is one with its tails."""
    cloud_of_cell = clouds[fit.mixture.label(points)]
    groups = np.arange(len(clouds))
    for cloud, rows in enumerate(rows_by_code(cloud_of_cell, clouds.max() + 1)):
        inside = clouds == cloud
        lost = fit.overlap[inside][:, ~inside].sum() / fit.shares[inside].sum()
        tails = 1 - fit.shares[inside].max() / fit.shares[inside].sum()
        is_whole = lost < ISOLATED and tails <= TAILS
        if is_whole and not _says_too_little(points, populations, rows, inside.all()):
            groups[inside] = inside.argmax()
    return np.asarray(np.unique(groups, return_inverse=True)[1])


def _slice(points: Reals, pieces: int) -> tuple[Reals, Reals]:
    """The slopes and intercepts of scores that cut points into equal parts on their main axis."""
    if pieces == 1:
        return np.zeros((1, points.shape[1])), np.zeros(1)
    axis = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))[1][:, -1]
    cuts = np.quantile(points @ axis, np.arange(1, pieces) / pieces)
    return np.outer(np.arange(pieces), axis), -np.r_[0, cuts.cumsum()]


def divide(
    points: Reals, populations: Codes, n_states: int | None, seed: int, device: str
) -> Division:
    """Find the states of (n, d) points in random order: `n_states` of them, if that is given."""
    fit = Fit(points, seed, device)
    mixture = fit.pool()
    clouds = find_clouds(points[:FITTED_CELLS], mixture)
    groups = _join_isolated(fit, clouds, points, populations)
    if n_states and groups.max() >= n_states:
        mixture = fit.pool(n_states)
        clouds = find_clouds(points[:FITTED_CELLS], mixture)
        groups = np.arange(len(clouds))
    members = rows_by_code(groups[mixture.label(points)], groups.max() + 1)

    sizes, pieces = np.array([len(rows) for rows in members]), np.ones(len(members), int)
    if n_states:
        for _ in range(n_states - np.count_nonzero(sizes)):
            pieces[(sizes / pieces).argmax()] += 1
    elif _says_too_little(points, populations, members[sizes.argmax()], not clouds.any()):
        pieces[sizes.argmax()] = SLICES

    scores = [_slice(points[rows], count) for rows, count in zip(members, pieces, strict=True)]
    slopes, intercepts = (np.concatenate(part) for part in zip(*scores, strict=True))
    belongs = groups[:, None] == np.repeat(np.arange(len(members)), pieces)  # (components, states)
    intercepts = np.where(belongs, intercepts, -np.inf)
    sizes = np.bincount(Partition(mixture, slopes, intercepts).label(points))
    order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    partition = Partition(mixture, slopes[order], intercepts[:, order])
    return Division(partition, mixture, clouds[belongs.argmax(0)][order])
