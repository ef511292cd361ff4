"""Basins: groups of cells with a valley of density between every two, and none inside any.

Groups are split at their deepest valley. Then the boundary between every two is moved to the valley
along their discriminant, and two that have none are joined, as in ISO-SPLIT (Magland and Barnett
2015). The two steps alternate until no group splits.
"""

from typing import NamedTuple

import numpy as np

from gpuhet.analysis.arrays import Mask, Rows
from gpuhet.analysis.states.boundaries import Boundaries, Labels, Reals
from gpuhet.analysis.states.outliers import mark_clumps
from gpuhet.analysis.states.valleys import BINS, deepest_valleys, histograms
from gpuhet.analysis.table import rows_by_code
from gpuhet.backend.threads import parallel_map

MAX_BASINS = 64
MIN_CELLS = 15  # of a basin
# A valley's least depth: a share of the lower peak, and standard errors on top of that. Less is
# needed to stay apart than to split, since a split is the best of many directions.
SPLIT_DEPTH, SPLIT_ERRORS = 0.1, 3.0
JOIN_DEPTH, JOIN_ERRORS = 0.05, 1.5
RARE_SHARE, RARE_DEPTH = 0.003, 0.6  # outliers have chance gaps, so a rarer group needs a deep one
CLUMP_DEPTH = 0.25  # for a clump of outliers to become a group
PRINCIPAL_AXES = 3  # of a group, which are tried beside the markers and the landmarks
REFINED, REFINEMENTS = 4, 3  # the best directions, and how often each is turned to its discriminant
MAX_ROUNDS = 24  # of splitting and settling
MAX_MOVES = 3  # of the boundaries, in one settling
SETTLED = 0.002  # the share of cells that may still change sides
SAME_GROUP = 0.9  # a group that overlaps this much with one already searched is not searched again


class Basins(NamedTuple):
    """The basins of a sample."""

    labels: Labels  # (n,)
    boundaries: Boundaries
    contacts: Reals  # (basins, basins): the density in a valley, as a share of the lower peak


def _moments(cells: Reals, blur: Reals) -> tuple[Reals, Reals]:
    """The mean and the blurred covariance of (n, d) cells."""
    mean = np.ones(len(cells), np.float32) @ cells / len(cells)
    centred = cells - mean
    return mean.astype(float), centred.T @ centred / len(cells) + blur


def _spreads(directions: Reals, covariance: Reals) -> Reals:
    """The standard deviation along each direction."""
    return np.asarray(np.sqrt(((directions @ covariance) * directions).sum(-1)))


def _split(cells: Reals, landmarks: Reals, blur: Reals) -> Mask:
    """Mark the cells on the smaller side of a group's deepest valley; none if it has no valley."""
    d = cells.shape[1]
    mean, covariance = _moments(cells, blur)
    cells = cells - mean.astype(np.float32)
    precision = np.linalg.inv(covariance)
    principal = np.linalg.eigh(covariance)[1].T[-PRINCIPAL_AXES:]
    directions = np.concatenate([np.eye(d), principal, (landmarks - mean) @ precision])
    best_depth, best_side = SPLIT_DEPTH, np.zeros(len(cells), bool)
    for _ in range(REFINEMENTS + 1):
        places = directions.astype(np.float32) @ cells.T
        places -= places.min(1, keepdims=True)
        spans = places.max(1) * 1.0001 + 1e-6
        places /= spans[:, None]
        valleys = deepest_valleys(
            histograms(places), _spreads(directions, blur) / spans, d, SPLIT_ERRORS
        )
        sides = places > valleys.place[:, None].astype(np.float32)
        beyond = np.count_nonzero(sides, axis=1)
        depths = np.where(np.minimum(beyond, len(cells) - beyond) < MIN_CELLS, 0, valleys.depth)
        if depths.max() > best_depth:
            best_depth, best_side = depths.max(), sides[depths.argmax()]
        likeliest = sides[np.argsort(-valleys.evidence)[:REFINED]]
        directions = likeliest.astype(np.float32) @ cells @ precision
    return ~best_side if best_side.mean() > 0.5 else best_side


def _fit_boundaries(points: Reals, labels: Labels, blur: Reals) -> tuple[Basins, Reals]:
    """Put a boundary in the valley between every two groups. Also returns the valleys' depths."""
    k, d = int(labels.max()) + 1, points.shape[1]
    groups = [points.take(rows, 0) for rows in rows_by_code(labels, k)]
    moments = [_moments(cells, blur) for cells in groups]
    means, covariances = (np.array(part) for part in zip(*moments, strict=True))
    a, b = np.triu_indices(k, 1)
    steps = means[b] - means[a]
    # Each discriminant is scaled so that its two means lie at 1/3 and 2/3 of the histogram.
    directions = np.linalg.solve(covariances[a] + covariances[b], steps[..., None])[..., 0]
    directions /= 3 * (directions * steps).sum(1, keepdims=True).clip(1e-12)
    starts = (directions * means[a]).sum(1) - 1 / 3
    counts = np.zeros((len(a), BINS), np.float32)
    for group, cells in enumerate(groups):
        pairs = np.flatnonzero((a == group) | (b == group))
        places = directions[pairs].astype(np.float32) @ cells.T
        counts[pairs] += histograms(places - starts[pairs, None].astype(np.float32))
    valleys = deepest_valleys(
        counts, _spreads(directions, blur), d, JOIN_ERRORS, within=(1 / 3, 2 / 3)
    )

    normals, (offsets, contacts, depths) = np.zeros((k, k, d)), np.zeros((3, k, k))
    normals[a, b], offsets[a, b] = directions, starts + valleys.place
    contacts[a, b], depths[a, b] = valleys.floor, valleys.depth
    boundaries = Boundaries(means, normals - normals.swapaxes(0, 1), offsets - offsets.T)
    return Basins(labels, boundaries, contacts + contacts.T), depths + depths.T


def _renumber(labels: Labels) -> Labels:
    return np.asarray((np.cumsum(np.bincount(labels) > 0) - 1).astype(np.int16)[labels])


def _settle(points: Reals, labels: Labels, blur: Reals) -> Basins:
    """Join groups that have no valley between them, nearest first; move cells across the rest."""
    moves = 0
    while True:
        basins, depths = _fit_boundaries(points, labels, blur)
        sizes = np.bincount(labels)
        smaller = np.minimum.outer(sizes, sizes)
        needed = np.where(smaller < RARE_SHARE * len(points), RARE_DEPTH, JOIN_DEPTH)
        joined = ((depths < needed) | (smaller < MIN_CELLS)) & ~np.eye(len(sizes), dtype=bool)
        if joined.any():
            centres, each = basins.boundaries.centres, np.arange(len(depths))
            distances = np.linalg.norm(centres[:, None] - centres, axis=2)
            distances[~joined] = np.inf
            partners = distances.argmin(1)
            mutual = np.isfinite(distances.min(1)) & (partners[partners] == each)
            labels = _renumber(np.where(mutual, np.minimum(each, partners), each)[labels])
            continue
        moved = basins.boundaries.label(points, labels)
        moves += 1
        settled = moves >= MAX_MOVES or (moved != labels).mean() < SETTLED
        if settled and np.bincount(moved, minlength=len(depths)).all():
            return basins._replace(labels=moved)
        labels = _renumber(moved)


def _add_rare(points: Reals, basins: Basins, blur: Reals) -> Basins:
    """Make a basin of each clump of outliers that has a valley towards every present one."""
    k = len(basins.contacts)
    marked = mark_clumps(points, basins.labels, blur)
    if marked.max() < k or not np.bincount(marked)[:k].all():
        return basins
    marked = _renumber(marked)
    depths = _fit_boundaries(points, marked, blur)[1]
    apart = depths[:, :k].min(1) >= CLUMP_DEPTH
    if not apart.any():
        return basins
    return _settle(points, _renumber(np.where(apart[marked], marked, basins.labels)), blur)


class _Attempt(NamedTuple):
    """A group that was searched, and the cells that were split off it, if any."""

    group: Mask
    split_off: Rows

    def failed_on(self, group: Mask) -> bool:
        """Whether `group` is much the same group, with those cells back in it."""
        sizes = [np.count_nonzero(cells) for cells in (group & self.group, group, self.group)]
        undone = 2 * np.count_nonzero(group[self.split_off]) >= len(self.split_off)
        return bool(undone and sizes[0] >= SAME_GROUP * max(sizes))


def find_basins(points: Reals, landmarks: Reals, blur: Reals) -> Basins:
    """Divide (n, d) float32 points at their valleys.

    The directions towards the `landmarks` are searched beside the axes. Detail finer than the
    covariance `blur` is ignored.
    """
    basins = _settle(points, np.zeros(len(points), np.int16), blur)
    attempts: list[_Attempt] = []
    for _ in range(MAX_ROUNDS):
        k, labels = len(basins.contacts), basins.labels.copy()
        homes = basins.boundaries.label(landmarks)
        groups = {number: labels == number for number in range(k)}
        fresh = {
            number: group
            for number, group in groups.items()
            if group.sum() >= 2 * MIN_CELLS and not any(old.failed_on(group) for old in attempts)
        }
        jobs = [(points[group], landmarks[homes == number]) for number, group in fresh.items()]
        sides = parallel_map(lambda job: _split(*job, blur), jobs)
        for group, side in zip(fresh.values(), sides, strict=True):
            attempts.append(_Attempt(group, np.flatnonzero(group)[side]))
            if side.any() and k < MAX_BASINS:
                labels[attempts[-1].split_off] = k
                k += 1
        if k == len(basins.contacts):
            break
        basins = _settle(points, labels, blur)
    return _add_rare(points, basins, blur)
