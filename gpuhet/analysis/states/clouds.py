"""Clouds: components of a mixture that no valley in the density of their cells divides."""

import numpy as np

from gpuhet.analysis.arrays import Codes
from gpuhet.analysis.states.boundaries import Reals
from gpuhet.analysis.states.gaussians import APART, Gaussians
from gpuhet.analysis.states.space import BLUR
from gpuhet.analysis.table import rows_by_code

BINS = 96  # of a histogram in which the two means lie at a third and two thirds
STANDARD_ERRORS = 2.0  # by which a valley must be lower than both of its sides
DIMENSION_COST = 0.5  # squared standard errors that fitting a direction gains by chance, per axis
NEIGHBOURS = 2  # of a component: enough to follow a continuum both ways
BRIDGE = 0.25  # of a cloud's largest component: a smaller one is too thin to join it to another


def _has_valley(first: Reals, second: Reals, covariance: Reals) -> bool:
    """Whether the blurred density of two groups dips between them, along their discriminant."""
    if not (len(first) and len(second)):
        return False
    start = first.mean(0)
    step = second.mean(0) - start
    direction = np.linalg.solve(covariance, step)
    direction /= max(direction @ step, 1e-12)
    places = np.r_[first @ direction, second @ direction] - start @ direction
    counts, edges = np.histogram(places, BINS, (-1, 2))
    gaps = np.subtract.outer(edges[1:], edges[1:]) / (BLUR * np.linalg.norm(direction) + 1e-12)
    # The roots of two such counts differ by chance with a standard error of about 1/2.
    roots = np.sqrt(np.exp(-(gaps**2) / 2) @ counts)
    sides = np.minimum(np.maximum.accumulate(roots), np.maximum.accumulate(roots[::-1])[::-1])
    errors = np.sqrt(STANDARD_ERRORS**2 + DIMENSION_COST * len(direction))
    return bool((sides - roots)[BINS // 3 : -BINS // 3].max() > errors / 2)


def find_clouds(points: Reals, mixture: Gaussians) -> Codes:
    """Number the components by their cloud. The nearest are joined first."""
    shares, separations = mixture.shares, mixture.separations()
    cells = [points[rows] for rows in rows_by_code(mixture.label(points), len(shares))]
    neighbours = np.argsort(separations, axis=1)[:, 1 : NEIGHBOURS + 1]
    pairs = {(min(a, b), max(a, b)) for a, row in enumerate(neighbours) for b in row}
    clouds = np.arange(len(shares))
    for a, b in sorted(pairs, key=separations.__getitem__):
        if separations[a, b] > APART or clouds[a] == clouds[b]:
            continue
        lesser_cloud = min(shares[clouds == clouds[part]].max() for part in (a, b))
        is_bridge = min(shares[a], shares[b]) >= BRIDGE * lesser_cloud
        if is_bridge and not _has_valley(cells[a], cells[b], mixture.covariance):
            clouds[clouds == clouds[b]] = clouds[a]
    return np.asarray(np.unique(clouds, return_inverse=True)[1])
