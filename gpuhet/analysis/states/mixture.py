"""A mixture of Gaussians with one shared covariance, which starts too fine and is then pooled.

Points are in the units of `Space`, so the same blur applies along every axis.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gpuhet.analysis.kmeans import fit_kmeans
from gpuhet.analysis.states.boundaries import Reals
from gpuhet.analysis.states.gaussians import APART, Gaussians, nearest_centre
from gpuhet.analysis.states.space import BLUR
from gpuhet.backend.programs import program

CENTRES = 32  # k-means centres: it starts with these for outliers, and twice as many for all
KMEANS_CELLS = 8192
OUTLYING_SHARE = 0.1  # of the cells: those farthest from the first centres, where rare types are
FITTED_CELLS = 32_768  # all the outliers, and a weighted sample of the other cells
BLOCK = 1024  # cells: their chances of every component stay in a core's cache
STEPS = 4  # of EM, between two rounds of pooling
POOLED_SHARE = 0.125  # of the components at most, in one round
MIN_CELLS = 15  # of a component
MIN_PURITY = 0.5  # a component must be the likelier source of its own cells
MIN_CONTRAST = 0.22  # squared distance x root of size, so that rare states must be farther apart
MAX_COMPONENTS = 30  # more states than this are not read, unless they stand `APART`


def _padded(points: Reals, rows: int) -> Reals:
    """Repeat the points to that many rows, and pad their axes, so that few shapes compile."""
    d = points.shape[1]
    padded = np.zeros((rows, 16 * math.ceil(d / 16)), np.float32)
    padded[:, :d] = np.resize(points[:rows], (rows, d))
    return padded


def find_centres(points: Reals, count: int, seed: int, device: str) -> Reals:
    """The k-means centres of (n, d) points, which are in random order."""
    sets, rng = _padded(points, KMEANS_CELLS)[None], np.random.default_rng(seed)
    centres = fit_kmeans(sets, [count], rng=rng, max_iterations=STEPS, device=device)
    return centres[0, 0, :, : points.shape[1]]


@program
def _improve(
    points: Any, weights: Any, n_blocks: Any, means: Any, shares: Any, total: Any, *, steps: int
) -> Any:
    """Take steps of EM on (blocks, BLOCK, d) points, whose blurred second moment is `total`.

    Returns the means, the shares, and the mean product of a cell's chances of two components.
    """

    def sums(mixture: Any, overlap: bool) -> Any:
        means, shares = mixture
        slopes = jnp.linalg.solve(total - (means.T * shares) @ means, means.T).T
        intercepts = jnp.log(shares) - (slopes * means).sum(1) / 2
        slopes, intercepts = slopes.astype(np.float32), intercepts.astype(np.float32)

        def add(block: Any, sums: Any) -> Any:
            scores = slopes @ points[block].T + intercepts[:, None]
            chances = jnp.exp(jnp.maximum(scores - scores.max(0), -30))  # subnormals are slow
            chances /= chances.sum(0)
            weighted = chances * weights[block]
            products = weighted @ (chances.T if overlap else points[block])
            return sums[0] + products, sums[1] + weighted.sum(1)

        width = len(means) if overlap else means.shape[1]
        empty = jnp.zeros((len(means), width)), jnp.zeros(len(means))
        return jax.lax.fori_loop(0, n_blocks, add, empty)

    def step(_: Any, mixture: Any) -> Any:
        products, sizes = sums(mixture, overlap=False)
        return products / sizes[:, None], jnp.where(shares > 0, sizes / sizes.sum(), 0)

    mixture = jax.lax.fori_loop(0, steps, step, (means, shares))
    return *mixture, sums(mixture, overlap=True)[0] / weights.sum()


class Fit:
    """A mixture in the making, for (n, d) float32 points in random order."""

    def __init__(self, points: Reals, seed: int, device: str) -> None:
        n, d = points.shape
        centres = find_centres(points, 2 * CENTRES, seed, device)
        misfits = ((points - centres[nearest_centre(points, centres)]) ** 2).sum(1)
        outlying = misfits >= np.quantile(misfits, 1 - OUTLYING_SHARE)
        centres = np.r_[centres, find_centres(points[outlying], CENTRES, seed, device)]

        is_kept = outlying & (np.cumsum(outlying) <= FITTED_CELLS // 2)
        kept, others = np.flatnonzero(is_kept), np.flatnonzero(~is_kept)
        drawn = others[: FITTED_CELLS - len(kept)]
        points = points[np.r_[kept, drawn]]
        weights = np.r_[np.ones(len(kept)), np.ones(len(drawn)) * len(others) / max(len(drawn), 1)]

        labels = nearest_centre(points, centres)
        members = (labels == np.unique(labels)[:, None]) * weights.astype(np.float32)
        self.shares = members.sum(1, dtype=float) / n
        self.means = members @ points / (n * self.shares[:, None])
        self.overlap = np.diag(self.shares)
        self.total = (points.T * weights) @ points / n + BLUR**2 * np.eye(d)
        self.n_cells, self.device = n, device

        rows = BLOCK * math.ceil(FITTED_CELLS / BLOCK)
        self._blocks = (
            _padded(points, rows).reshape(rows // BLOCK, BLOCK, -1),
            np.pad(weights, (0, rows - len(points))).astype(np.float32).reshape(-1, BLOCK),
            math.ceil(len(points) / BLOCK),
        )

    @property
    def mixture(self) -> Gaussians:
        between = (self.means.T * self.shares) @ self.means
        return Gaussians(self.means, self.shares, self.total - between)

    def pool(self, at_most: int | None = None) -> Gaussians:
        """Alternate EM and pooling, until two rounds in a row pool nothing."""
        quiet_rounds = 0
        while quiet_rounds < 2:
            self._improve()
            pairs = self._pairs_to_pool(at_most)
            for pair in pairs:
                self.means[pair[0]] = np.average(self.means[pair], 0, self.shares[pair])
                self.shares[pair] = self.shares[pair].sum(), 0
            self.means, self.shares = self.means[self.shares > 0], self.shares[self.shares > 0]
            quiet_rounds = 0 if pairs else quiet_rounds + 1
        return self.mixture

    def _improve(self) -> None:
        (k, d), width = self.means.shape, self._blocks[0].shape[2]
        spare = (CENTRES if k <= CENTRES else 3 * CENTRES) - k  # so that two shapes compile
        total = np.eye(width)
        total[:d, :d] = self.total
        means, shares, overlap = _improve(
            *self._blocks,
            np.pad(self.means, ((0, spare), (0, width - d))),
            np.pad(self.shares, (0, spare)),
            total,
            steps=STEPS,
            device=self.device,
        )
        self.means, self.shares, self.overlap = means[:k, :d], shares[:k], overlap[:k, :k]

    def _pairs_to_pool(self, at_most: int | None) -> list[list[int]]:
        """Weak components with their rivals, or else the pairs with the least contrast."""
        (k, d), shares, cells = self.means.shape, self.shares, self.n_cells
        steps = self.means[:, None] - self.means
        itself = np.diag(np.full(k, np.inf))
        separations = self.mixture.separations() + itself
        sizes = np.outer(shares, shares) / np.add.outer(shares, shares)
        purity = self.overlap.diagonal() / self.overlap.sum(1)
        # By BIC, a mean of its own must gain more than its d numbers cost.
        gains = np.where(shares[:, None] <= shares, cells * sizes * separations**2, np.inf)
        is_chance = gains.min(1) < d * math.log(cells)
        weak = (purity < MIN_PURITY) | (cells * shares < MIN_CELLS) | is_chance
        room = max(1, int(POOLED_SHARE * k))
        if weak.any():
            rivals = (self.overlap - itself).argmax(1)
            candidates = [[part, rivals[part]] for part in np.argsort(purity) if weak[part]]
        else:
            contrasts = (steps**2).sum(2) * np.sqrt(sizes) + itself
            if k <= (at_most or k):
                contrasts[separations > APART] = np.inf
            if contrasts.min() >= MIN_CONTRAST:
                room, limit = min(room, k - (at_most or MAX_COMPONENTS)), np.inf
            else:
                limit = MIN_CONTRAST
            order = np.argsort(contrasts, axis=None)[: np.count_nonzero(contrasts < limit)]
            candidates = np.column_stack(np.unravel_index(order, (k, k))).tolist()
        pairs: list[list[int]] = []
        for first, second in candidates:
            is_free = all(first not in pair and second not in pair for pair in pairs)
            if is_free and first != second and len(pairs) < room:
                pairs.append([first, second])
        return pairs
