"""How many groups of populations there are, tested against one continuous cloud of them.

This is the gap statistic of Tibshirani, Walther and Hastie (2001), on Ward's hierarchy.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import squareform

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.linear import LinearModel
from gpuhet.analysis.subtypes.morphometry import Morphometry
from gpuhet.analysis.subtypes.result import SIGNIFICANCE

MIN_POPULATIONS = 4  # fewer cannot hold two groups of two
MAX_GROUPS = 8
CLOUDS = 500  # in each round
MAX_ROUNDS = 5
CLOSE_CALL = 3.0  # standard errors: a p-value this near `SIGNIFICANCE` gets another round
FEWEST_CLOUDS = 100  # can still reach a p-value of 0.01
CLOUD_PAIRS = 1 << 23  # pairs of points over all clouds, beyond which there are fewer clouds
MAX_AXES = 64  # later axes are sampling noise, which adds the same to every squared distance
NEGLIGIBLE = 1e-9  # share of the variance that is rounding error
BENT = 0.5  # consensus distance, about 1.7 SDs between cells, from which a straight line is an arc
PLATE_ERROR = 10.0  # sampling variances: normalising to a median leaves 1.6, on average


@dataclass(frozen=True)
class GapTest:
    """The gap for 2, 3, ... groups, and what follows from it."""

    gap: Floats
    sd: Floats
    p_value: float | None  # None: too few populations to test
    n_groups: int


def embed(distances: Floats) -> Floats:
    """Classical scaling: points about that far apart, on axes of falling variance."""
    squared = distances**2
    squared -= squared.mean(0)
    squared -= squared.mean(1, keepdims=True)
    variances, axes = np.linalg.eigh(-squared / 2)
    kept = np.flatnonzero(variances > NEGLIGIBLE * variances[-1])[::-1]
    points = axes[:, kept] * np.sqrt(variances[kept])
    return np.asarray(points * np.where(points[0] > 0, -1, 1))


def principal_axes(points: Floats) -> Floats:
    """The same points, centred and turned onto axes of falling variance."""
    axes, lengths, _ = np.linalg.svd(points - points.mean(0), full_matrices=False)
    return np.asarray(axes * lengths)


def without_plate_error(points: Floats, plates: NDArray[Any], variance: float) -> Floats:
    """Take out the plates' offsets, if normalisation may have left them and the plates then mix.

    A plate's gain is measured on a sample of control cells, whose error then shifts all of that
    plate's populations together. Among populations that are alike, that would pass for groups.
    `plates` names each population's, or is empty for all; `variance` is that of such a sample.
    """
    placed, (_, codes, sizes) = plates != "", np.unique(plates, False, True, True)
    rows = np.flatnonzero(placed & (sizes[codes] > 2))
    names, codes = np.unique(plates[rows], return_inverse=True)
    if len(names) < 2:
        return points
    fit = LinearModel(np.zeros_like(codes), [codes]).fit(points[rows])
    if (fit.coefficients**2).sum() / (len(names) - 1) > PLATE_ERROR * variance:
        return points
    moved = points.copy()
    moved[rows] -= fit.offsets
    # Where one plate holds the active compounds, its offset is theirs and no error. Taking it out
    # would part that plate's inactive compounds from those of the other plates.
    before, after = (_mixing(each[placed], plates[placed]) for each in (points, moved))
    return principal_axes(moved) if after >= before else points


def _mixing(points: Floats, plates: NDArray[Any]) -> float:
    """The share of the points whose nearest neighbour is on other plates."""
    distances = squareform(_distances(points))
    np.fill_diagonal(distances, np.inf)
    return float((plates[distances.argmin(1)] != plates).mean())


def _distances(points: Floats, added: float = 0.0) -> Floats:
    """Condensed Euclidean distances, with `added` on each square. SciPy's are slow in many axes."""
    norms = (points**2).sum(1)
    squared = squareform(points @ (-2 * points.T) + norms + (norms + added)[:, None], checks=False)
    return np.asarray(np.sqrt(np.maximum(squared, 0)))


def ward(points: Floats) -> Floats:
    """Ward's hierarchy, in SciPy's format."""
    return np.asarray(linkage(_distances(points), "ward"))


def cut(tree: Floats, n_groups: int) -> NDArray[np.intp]:
    """Label the leaves from 0, largest group first. Unlike a cut by height, this splits ties."""
    n_leaves = len(tree) + 1
    roots = np.arange(2 * n_leaves - 1)
    for merge in reversed(range(n_leaves - n_groups)):
        roots[tree[merge, :2].astype(np.intp)] = roots[n_leaves + merge]
    _, first, labels, sizes = np.unique(roots[:n_leaves], True, True, True)
    return np.asarray(np.argsort(np.lexsort((first, -sizes)))[labels])


def tree_of_groups(points: Floats, labels: NDArray[np.intp], typical: NDArray[np.bool_]) -> Floats:
    """Ward's hierarchy, held to the `typical` points' groups. Any other joins its nearest."""
    count = labels.max() + 1
    centres = np.array([points[typical][labels == group].mean(0) for group in range(count)])
    groups = ((points[:, None] - centres) ** 2).sum(2).argmin(1)
    groups[typical] = labels
    tree = ward(points)
    if len(set(zip(cut(tree, count), groups, strict=True))) == count:
        return tree
    # No merge is higher than this, so groups that are set so far apart are merged last.
    apart = np.sqrt(2 * len(points) * points.var(0).sum())
    return ward(np.hstack([points, apart * np.eye(count)[groups]]))


def _log_within(trees: Floats, most: int) -> Floats:
    """log(W_g / W_1) for g = 2 to `most`. Each merge adds half its squared height to W."""
    within = np.cumsum(trees[..., 2] ** 2, axis=-1)[..., ::-1]
    return np.asarray(np.log(np.maximum(within[..., 1:most] / within[..., :1], NEGLIGIBLE)))


def _gap_test(points: Floats, tree: Floats, noise: NDArray[Any], seed: int) -> GapTest:
    """Compare the hierarchy of `points` with those of uniform clouds of the same variance per axis.

    `noise` is the part of each point's variance that comes from sampling its cells. A population
    of few cells strays further by chance, so it does in the clouds too.
    """
    n_points, most = len(points), min(MAX_GROUPS, len(points) // 2)
    if n_points < MIN_POPULATIONS:
        return GapTest(np.empty(0), np.empty(0), None, 1)
    if not points.any():  # the populations are copies of one another
        return GapTest(np.empty(0), np.empty(0), 1.0, 1)
    variances = points.var(0, ddof=1)
    spreads = max(variances.sum() - noise.mean(), 0) + noise
    extents = np.sqrt(12 * variances[:MAX_AXES] * (spreads / spreads.mean())[:, None])
    added = 2 * variances[MAX_AXES:].sum()

    rng = np.random.default_rng([seed, n_points])
    null, count = np.empty((0, most - 1)), max(2 * CLOUD_PAIRS // n_points**2, FEWEST_CLOUDS)
    for span in blocks(min(count, MAX_ROUNDS * CLOUDS), CLOUDS):
        clouds = ((rng.random(extents.shape) - 0.5) * extents for _ in range(count)[span])
        trees = np.array([linkage(_distances(cloud, added), "ward") for cloud in clouds])
        null = np.vstack([null, _log_within(trees, most)])
        mean, sd = null.mean(0), null.std(0, ddof=1)
        gap = mean - _log_within(tree, most)
        as_large = (((mean - null) / sd).max(1) >= (gap / sd).max()).sum()
        p_value = float((1 + as_large) / (1 + len(null)))
        if abs(p_value - SIGNIFICANCE) > CLOSE_CALL * math.sqrt(SIGNIFICANCE / len(null)):
            break
    best = gap.argmax()
    n_groups = 2 + int(np.argmax(gap >= gap[best] - sd[best])) if p_value <= SIGNIFICANCE else 1
    return GapTest(gap, sd, p_value, n_groups)


def choose_groups(
    points: Floats, tree: Floats, noise: NDArray[Any], cells: Morphometry, seed: int
) -> GapTest:
    """Test for groups in the consensus, and check any that its curvature could have made.

    Distances between distributions level off once these stop overlapping. That bends a long
    gradient into a horseshoe, and a wide cloud into a shell, which the gap takes for several
    groups. The populations' means are not bent, so where they account for the differences between
    the groups, they must show as many groups too.
    """
    test = _gap_test(points, tree, noise, seed)
    if test.n_groups < 3 or _distances(points).max() < BENT:
        return test
    means = cells.z_means / np.sqrt(np.maximum(cells.z_variances.mean(0), NEGLIGIBLE))
    members = cut(tree, test.n_groups) == np.arange(test.n_groups)[:, None]
    weights = members / members.sum(1, keepdims=True)
    if (_distances(weights @ means) < _distances(weights @ points)).any():
        return test  # two groups differ in more than their means
    flat = principal_axes(cells.z_means)
    check = _gap_test(flat, ward(flat), cells.z_variances.mean(0).sum() / cells.sizes, seed)
    return check if check.n_groups < test.n_groups else test
