"""Principal components, and the z-scores that they are taken of.

`fit_components` is for a sample of a user's columns, which may have gaps and wild values. `fit_pca`
is for clean rows, whose `moments` are summed on the backend.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.analysis.scale import ROUNDING

if TYPE_CHECKING:
    from gpuhet.backend.base import Array, Backend


BLOCK_ROWS = {"cpu": 1 << 10, "cuda": 1 << 15}  # a block stays in cache, or fills a GPU
MAX_SQUARED = 1e19  # the largest number whose square is a float32, roughly
CLIP = 6.0  # SDs: beyond it a few wild values would take an axis or a cluster to themselves
TRIMS = 4  # at most; each takes off the values that are wild among those left
MIN_PRESENT = 0.5  # of the columns in a cell that is scored, and of the cells in a useful column
EXACT_COLUMNS = 256  # an eigenproblem's time grows with their cube, so more are reduced first
POWER_STEPS = 3  # an axis with twice the variance of the noise gains on it 64-fold
SPARE_AXES = 8  # make the last of the wanted axes converge too
VARIANCE = 0.99  # the share that `fit_pca` keeps


class Moments(NamedTuple):
    n_rows: int
    mean: Floats  # (columns,)
    scatter: Floats  # (columns, columns): sums of products about the mean


@dataclass(frozen=True, repr=False)
class Pca:
    """A fitted projection: `(rows - mean) / scale @ components.T`."""

    mean: Floats  # (columns,)
    scale: Floats  # (columns,)
    components: Floats  # (components, columns), orthonormal
    explained: Floats  # (components,): each one's share of the standardised variance
    n_rows: int
    notes: tuple[str, ...] = ()  # stored by earlier releases

    def __repr__(self) -> str:
        kept, columns = self.components.shape
        return (
            f"Pca({kept} components of {columns} columns, {self.explained.sum():.1%} of variance)"
        )

    def scores(self, values: NDArray[Any]) -> NDArray[Any]:
        """(components, cells) of (columns, cells) values; NaN for a cell that lacks most."""
        used = self.components.any(0)
        standard = z_scores(values[used], self.mean[used, None], self.scale[used, None])
        scores = self.components[:, used].astype(np.float32) @ standard
        return np.where(np.isfinite(values[used]).mean(0) >= MIN_PRESENT, scores, np.nan)


def centre_and_sd(sample: NDArray[Any]) -> tuple[float, float]:
    """The mean and SD of the values within `CLIP` SDs of it. The SD of a constant is 0."""
    values, found = sample[np.abs(sample) < MAX_SQUARED].astype(float), (0.0, 0.0)
    for _ in range(TRIMS * bool(len(values))):
        centre, sd = values.mean(), values.std()
        if sd <= ROUNDING * abs(centre):
            break  # what was trimmed off, if anything, was all that varies
        found, tame = (centre, sd), np.abs(values - centre) <= CLIP * sd
        if tame.all():
            break
        values = values[tame]
    return found


def z_scores(values: NDArray[Any], centre: Any, sd: Any) -> NDArray[np.float32]:
    """Clipped at `CLIP`. A missing value counts as average."""
    centre, sd = np.asarray(centre, values.dtype), np.asarray(sd, values.dtype)
    with np.errstate(over="ignore"):
        scores = ((values - centre) / sd).clip(-CLIP, CLIP).astype(np.float32, copy=False)
    scores[~np.isfinite(values)] = 0
    return np.asarray(scores)


def _eigenvectors(covariance: Floats) -> tuple[Floats, Floats]:
    """The variances, falling, and their axes as rows."""
    variances, axes = np.linalg.eigh(covariance)
    return np.maximum(variances[::-1], 0), axes.T[::-1]


def _on_all_columns(axes: Floats, varies: NDArray[np.bool_]) -> Floats:
    """Axes of the columns that vary, with signs that make their large loadings mostly positive."""
    components = np.zeros((len(axes), len(varies)))
    components[:, varies] = axes
    # Cubes favour the large loadings without a tie-break between them; the ramp settles symmetry.
    lean = components**3 @ np.linspace(2, 1, len(varies))
    return np.asarray(components * np.where(lean < 0, -1, 1)[:, None])


def leading_axes(scores: NDArray[np.float32], count: int) -> tuple[Floats, Floats]:
    """The first variances of (columns, cells) z-scores, and their (axes, columns).

    Many columns are first reduced by subspace iteration (Halko, Martinsson and Tropp 2011).
    """
    basis = None
    if len(scores) > EXACT_COLUMNS:
        basis = np.random.default_rng(0).standard_normal((len(scores), count + SPARE_AXES), "f")
        for _ in range(POWER_STEPS):
            basis = np.linalg.qr(scores @ (scores.T @ basis)).Q
        scores = basis.T @ scores
    variances, axes = _eigenvectors((scores @ scores.T).astype(float) / max(scores.shape[1], 1))
    return variances[:count], axes[:count] if basis is None else axes[:count] @ basis.T


def fit_components(values: NDArray[Any], count: int, variance: float = 1.0) -> Pca:
    """At most `count` components of a (columns, cells) sample, and no more than hold `variance`.

    Columns that are constant or mostly missing get no say; without others there is no component.
    """
    known = np.isfinite(values)
    stained = known.sum(0) >= max(MIN_PRESENT * known.sum(0).max(initial=0), 1)
    if not stained.all():
        values, known = values[:, stained], known[:, stained]
    centre, sd = np.transpose([centre_and_sd(column) for column in values])
    varies = (sd > 0) & (known.sum(1) >= MIN_PRESENT * values.shape[1])
    scores = z_scores(values[varies], centre[varies, None], sd[varies, None])
    variances, axes = leading_axes(scores, count)
    shares = variances * values.shape[1] / np.einsum("ij,ij->i", scores, scores).sum(dtype=float)
    kept = int(np.searchsorted(shares.cumsum(), variance - ROUNDING)) + 1
    components = _on_all_columns(axes[:kept], varies)
    return Pca(centre, np.where(varies, sd, 1), components, shares[:kept], values.shape[1])


def moments(backend: Backend, chunk: Any) -> Moments:
    """The moments of a (rows, columns) array. Rows with a NaN or an infinity are left out."""
    xp, n_columns = backend.xp, chunk.shape[1]
    n_rows, origin = 0, xp.zeros(n_columns)
    sums, products = xp.zeros(n_columns), xp.zeros((n_columns, n_columns))
    for rows in blocks(len(chunk), BLOCK_ROWS[backend.name]):
        block = backend.to_device(chunk[rows])
        whole = xp.isfinite(block).all(axis=1)
        block = (block if whole.all() else block[whole]).astype(np.float64)
        if not n_rows and len(block):
            origin = block[0].copy()  # sums about a typical row lose no digits to an offset
        block -= origin
        n_rows += len(block)
        sums += block.sum(axis=0)
        products += block.T @ block
    shift = backend.to_host(sums) / max(n_rows, 1)
    scatter = backend.to_host(products) - np.outer(shift, shift * n_rows)
    return Moments(n_rows, backend.to_host(origin) + shift, scatter)


def fit_pca(seen: Moments) -> Pca:
    """Keep the fewest components that hold `VARIANCE` of the z-scored columns' variance.

    Z-scores give each derivative order and scale the same say. Constant columns get none; where all
    are constant there are no components.
    """
    n_rows = max(seen.n_rows, 1)
    spread = np.sqrt(np.maximum(seen.scatter.diagonal(), 0) / n_rows)
    varies = spread > ROUNDING * np.abs(seen.mean)
    scale = np.where(varies, spread, 1.0)
    correlation = (seen.scatter / np.outer(scale, scale * n_rows))[np.ix_(varies, varies)]
    variances, axes = _eigenvectors(correlation)
    shares = variances / max(varies.sum(), 1)
    kept = min(int(np.searchsorted(shares.cumsum(), VARIANCE - 1e-9)) + 1, len(shares))
    return Pca(seen.mean, scale, _on_all_columns(axes[:kept], varies), shares[:kept], seen.n_rows)


def project(backend: Backend, pca: Pca, chunk: Any) -> Array:
    """A chunk's float32 scores, (rows, components), on the backend. A row with a NaN gives NaN."""
    mean = backend.to_device(pca.mean.astype(np.float32))
    weights = backend.to_device((pca.components / pca.scale).T.astype(np.float32))
    scores = backend.xp.empty((len(chunk), len(pca.components)), np.float32)
    for rows in blocks(len(chunk), BLOCK_ROWS[backend.name]):
        block = backend.to_device(chunk[rows])
        scores[rows] = (block - mean) @ weights
    return scores
