"""Principal components of a table that is seen one chunk of rows at a time.

Chunks give `Moments`, which add up; `fit_pca` needs nothing else. The products with the rows run
on the backend, and the small eigenproblem on the host.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt

from gpuhet.analysis.arrays import Floats, blocks
from gpuhet.core.errors import InputError

if TYPE_CHECKING:
    from gpuhet.backend.base import Array, Backend


BLOCK_ROWS = {"cpu": 1 << 10, "cuda": 1 << 15}  # a block stays in cache, or fills a GPU
POWER_STEPS = 4  # an axis with twice the variance of the noise gains on it 256-fold
CONSTANT = 1e-6  # a column whose spread is under this share of its mean is float32 rounding


@dataclass(frozen=True, repr=False)
class Moments:
    """The count, mean and scatter of some rows. `a + b` is the same for both sets of rows."""

    n_rows: int
    mean: Floats  # (columns,)
    scatter: Floats  # (columns, columns): sums of products about the mean

    def __add__(self, other: Moments) -> Moments:
        if not (self.n_rows and other.n_rows):
            return self if self.n_rows else other
        n_rows, step = self.n_rows + other.n_rows, other.mean - self.mean
        between = np.outer(step, step * (self.n_rows * other.n_rows / n_rows))
        mean = self.mean + step * (other.n_rows / n_rows)
        return Moments(n_rows, mean, self.scatter + other.scatter + between)

    def scaled(self, gain: npt.ArrayLike) -> Moments:
        """The moments of the same rows times `gain`, which is one number or one for each column."""
        gains = np.broadcast_to(np.asarray(gain, np.float64), self.mean.shape)
        return Moments(self.n_rows, self.mean * gains, self.scatter * np.outer(gains, gains))

    def __repr__(self) -> str:
        return f"Moments({self.n_rows:,} rows, {len(self.mean)} columns)"


@dataclass(frozen=True, repr=False)
class Pca:
    """A fitted projection: `(rows - mean) / scale @ components.T`."""

    mean: Floats  # (columns,)
    scale: Floats  # (columns,)
    components: Floats  # (components, columns), orthonormal
    explained: Floats  # (components,): each one's share of the standardised variance
    n_rows: int
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        kept, columns = self.components.shape
        return (
            f"Pca({kept} components of {columns} columns, {self.explained.sum():.1%} of variance)"
        )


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


def fit_pca(seen: Moments, *, variance: float = 0.99, max_components: int | None = None) -> Pca:
    """Keep the fewest components that hold `variance` of the z-scored columns' variance.

    Z-scores give each derivative order and scale the same say. Constant columns get none; where all
    are constant there are no components. Signs make the large loadings mostly positive.
    """
    if not 0 < variance <= 1:
        raise InputError(f"variance must be above 0 and at most 1, not {variance!r}.")
    if max_components is not None and max_components < 1:
        raise InputError(f"max_components must be at least 1, not {max_components!r}.")
    n_rows = max(seen.n_rows, 1)
    spread = np.sqrt(np.maximum(seen.scatter.diagonal(), 0) / n_rows)
    varies = spread > CONSTANT * np.abs(seen.mean)
    scale = np.where(varies, spread, 1.0)
    correlation = (seen.scatter / np.outer(scale, scale * n_rows))[np.ix_(varies, varies)]
    values, vectors = np.linalg.eigh(correlation)
    shares = np.maximum(values[::-1], 0) / max(varies.sum(), 1)
    kept = min(int(np.searchsorted(shares.cumsum(), variance - 1e-9)) + 1, len(shares))

    notes = []
    if not varies.all():
        notes.append(f"{(~varies).sum()} of {len(varies)} columns do not vary, and were left out.")
    if max_components is not None and kept > max_components:
        held = shares[:max_components].sum()
        notes.append(
            f"{variance:.0%} of the variance takes {kept} components; "
            f"the {max_components} kept hold {held:.1%}."
        )
        kept = max_components
    components = np.zeros((kept, len(varies)))
    components[:, varies] = vectors.T[::-1][:kept]
    # Cubes favour the large loadings without a tie-break between them; the ramp settles symmetry.
    lean = components**3 @ np.linspace(2, 1, len(varies))
    components *= np.where(lean < 0, -1, 1)[:, None]
    return Pca(seen.mean, scale, components, shares[:kept], seen.n_rows, tuple(notes))


def leading_axes(rows: npt.NDArray[np.float32], weights: Floats, count: int) -> Any:
    """Orthonormal (columns, count) axes that span about what the first principal components do.

    This is subspace iteration (Halko, Martinsson and Tropp 2011) on centred, weighted rows. Unlike
    `fit_pca`, its time grows with the columns and not with their square.
    """
    axes = np.random.default_rng(0).standard_normal((rows.shape[1], count), np.float32)
    for _ in range(POWER_STEPS):
        axes = np.linalg.qr(rows.T @ (rows @ axes * weights[:, None].astype(np.float32))).Q
    return axes


def project(backend: Backend, pca: Pca, chunk: Any) -> Array:
    """A chunk's float32 scores, (rows, components), on the backend. A row with a NaN gives NaN."""
    mean = backend.to_device(pca.mean.astype(np.float32))
    weights = backend.to_device((pca.components / pca.scale).T.astype(np.float32))
    scores = backend.xp.empty((len(chunk), len(pca.components)), np.float32)
    for rows in blocks(len(chunk), BLOCK_ROWS[backend.name]):
        block = backend.to_device(chunk[rows])
        scores[rows] = (block - mean) @ weights
    return scores
