"""Divide cells that no deep valley divides: by a mixture, or along their main axes.

Both give a linear rule, under which a cell belongs to the part with the highest score.
"""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpuhet.analysis.arrays import blocks
from gpuhet.analysis.states.boundaries import Reals

if TYPE_CHECKING:
    from gpuhet.backend.base import Backend

MAX_PARTS = 20  # more states with no valley between them would be more than anyone reads
FIRST_CELLS = 16_384  # enough to weed out most components, before all cells are used
CONFUSION_MARGIN = 0.15  # two components may lose this much more than 1 - purity to each other
STEPS = 6  # of EM between two weedings
QUIET_ROUNDS = 2  # without a component lost, which end a stage
BLOCK = {"cpu": 4096, "cuda": 1 << 17}  # cells: a block stays in cache, or fills a GPU
SECOND_AXIS = 0.25  # of the first axis's variance: with less, a cloud is cut along one axis only


class _Stage(NamedTuple):
    cells: int | None
    min_purity: float  # the mean chance that a component's cells come from it
    max_parts: int


# A component must end as the likely source of its own cells. The bar rises in stages, so that close
# calls are made on a settled fit of all the cells, and go the same way from any start.
STAGES = (
    _Stage(FIRST_CELLS, 0.3, 3 * MAX_PARTS),
    _Stage(FIRST_CELLS, 0.42, MAX_PARTS + 4),
    _Stage(None, 0.46, MAX_PARTS + 2),
    _Stage(None, 0.5, MAX_PARTS),
)


class LinearRule(NamedTuple):
    """A point x belongs to the part for which `slopes @ x + intercepts` is highest."""

    slopes: Reals  # (parts, d)
    intercepts: Reals  # (parts,)

    def label(self, points: Reals) -> Any:
        """The part of each of (n, d) points."""
        return (points @ self.slopes.T.astype(points.dtype) + self.intercepts).argmax(1)


def _bayes_rule(means: Reals, shares: Reals, precision: Reals) -> LinearRule:
    """The log densities of Gaussians with one covariance, less the term that they share."""
    slopes = means @ precision
    return LinearRule(slopes, np.log(shares) - (slopes * means).sum(1) / 2)


def _expect(backend: "Backend", points: Any, rule: LinearRule, overlap: bool) -> Reals:
    """Sum the (n, d + 1) points by component, or with `overlap` their chances of each component."""
    xp = backend.xp
    weights = backend.to_device(np.column_stack(rule).astype(np.float32))
    sums = xp.zeros((len(weights), len(weights) if overlap else points.shape[1]))
    for rows in blocks(len(points), BLOCK[backend.name]):
        block = points[rows]
        chances = weights @ block.T
        chances -= chances.max(0)
        xp.exp(xp.maximum(chances, -30, out=chances), out=chances)  # subnormals are slow
        chances *= 1 / chances.sum(0)
        sums += chances @ (chances.T if overlap else block)
    return np.asarray(backend.to_host(sums))


def _weed(
    means: Reals, shares: Reals, overlap: Reals, min_share: float, stage: _Stage
) -> tuple[Reals, Reals]:
    """Pool each weak component with its closest rival. No component takes part twice."""
    means, shares = means.copy(), shares.copy()
    sources = overlap / overlap.sum(1, keepdims=True)  # where each component's cells come from
    purity = np.where(shares < min_share, 0, sources.diagonal())
    likeness = overlap / np.sqrt(overlap.diagonal().clip(1e-12))
    np.fill_diagonal(likeness, -1)
    rivals = likeness.argmax(1)
    # Two halves of one cloud each have a purity of a half, however alike they are.
    confusion = (sources + sources.T)[np.arange(len(shares)), rivals]
    weak = (purity < stage.min_purity) | (confusion > 1 - stage.min_purity + CONFUSION_MARGIN)
    if not weak.any():
        weak[np.argsort(purity)[: max(len(shares) - stage.max_parts + 1, 0) // 2]] = True
    free = np.ones(len(shares), bool)
    for part in np.argsort(purity):
        pair = [part, rivals[part]]
        if weak[part] and part != rivals[part] and free[pair].all():
            means[rivals[part]] = np.average(means[pair], 0, shares[pair])
            shares[pair], free[pair] = (0, shares[pair].sum()), False
    return means[shares > 0], shares[shares > 0]


def fit_mixture(
    backend: "Backend", points: Reals, starts: Reals, blur: Reals, min_cells: float
) -> LinearRule:
    """Fit Gaussians that share one covariance to (n, d) points, which are in random order.

    There is a component at each of the `starts`. `blur` is added to the covariance, so components
    that are closer than that drift together and are pooled. What is left depends little on the
    starts, since with a fixed covariance the likelihood is concave in the mixing distribution.
    """
    min_share = min_cells / len(points)
    means, shares = starts.astype(float), np.full(len(starts), 1 / len(starts))
    rule = _bayes_rule(means, shares, np.linalg.inv(2 * blur))
    with_ones = backend.to_device(np.column_stack([points, np.ones(len(points), np.float32)]))
    for stage in STAGES:
        sample = points[: stage.cells].astype(float)
        n = len(sample)
        total, quiet = sample.T @ sample / n + blur, 0
        while quiet < QUIET_ROUNDS:
            for _ in range(STEPS):
                sums = _expect(backend, with_ones[:n], rule, overlap=False)
                means, shares = sums[:, :-1] / sums[:, -1:], sums[:, -1] / n
                precision = np.linalg.inv(total - (means.T * shares) @ means)
                rule = _bayes_rule(means, shares, precision)
            overlap = _expect(backend, with_ones[:n], rule, overlap=True)
            means, shares = _weed(means, shares, overlap, min_share, stage)
            quiet = quiet + 1 if len(shares) == len(overlap) else 0
            rule = _bayes_rule(means, shares, precision)
    return rule


def cut_along_main_axes(points: Reals) -> LinearRule:
    """Cut a cloud into quarters on its first two principal axes, or a long one into thirds."""
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))
    first = axes[:, -1]
    if len(variances) == 1 or variances[-2] < SECOND_AXIS * variances[-1]:
        low, high = np.quantile(points @ first, [1 / 3, 2 / 3])
        return LinearRule(np.outer([-1, 0, 1], first), np.array([low, 0, -high]))
    main, sides = axes[:, -2:], np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
    return LinearRule(sides @ main.T, -sides @ np.median(points @ main, axis=0))
