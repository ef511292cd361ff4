"""A space in which noise is alike in all directions, for distances and cosines."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from gpuhet.analysis.arrays import Floats, by_columns

MAX_VALUES = 4_000_000  # of the noise are decomposed, but at least ...
MIN_ROWS = 1000  # ... so many rows of it
MIN_SHRINKAGE = 0.1  # of the correlations: weaker directions are mostly rounding and redundancy
NULL_LEVELS = (0.5, 0.85)  # the quantiles of the bulk that its null distribution matches


@dataclass(frozen=True)
class Whitening:
    """Scales each feature by its noise, and then undoes the noise's correlations."""

    scale: Floats  # (features,); infinite for one that never varies
    axes: Floats  # (any, features)
    gains: Floats  # along those axes, as a multiple of ...
    rest: float  # ... the gain in all other directions
    rows: Floats  # for each row of the noise: its weight in the covariance

    @classmethod
    def of(cls, noise: Floats) -> "Whitening":
        """From (rows, features) noise about zero, shrunk as Ledoit and Wolf (2004) do."""
        squares = np.nan_to_num(noise) ** 2
        scale = np.sqrt(squares.sum(axis=0) / np.maximum(np.isfinite(noise).sum(axis=0), 1))
        scale[scale < 1e-9] = np.inf
        step = math.ceil(len(noise) / max(MAX_VALUES // len(scale), MIN_ROWS))
        sample = np.nan_to_num(noise[::step] / scale)
        count, features = len(sample), max(np.isfinite(scale).sum(), 1)
        wide = count < len(scale)
        variances, axes = np.linalg.eigh((sample @ sample.T if wide else sample.T @ sample) / count)
        variances, axes = variances[variances > 1e-9], axes[:, variances > 1e-9].T
        if wide:
            axes = axes @ sample / np.sqrt(count * variances)[:, None]
        error = (np.mean(np.square(sample).sum(axis=1) ** 2) - np.sum(variances**2)) / count
        spread = np.sum(variances**2) - np.sum(variances) ** 2 / features
        shrinkage = float(np.clip(error / max(spread, 1e-12), MIN_SHRINKAGE, 1))
        gains = 1 / np.sqrt(1 + (1 - shrinkage) / shrinkage * variances)
        rows = np.zeros(len(noise))
        rows[::step] = (1 - shrinkage) / count
        return cls(scale, axes, gains, 1 / math.sqrt(shrinkage), rows)

    def __call__(self, values: Floats) -> Floats:
        """Whiten (rows, features) values. A missing one counts as no change."""
        scaled, axes = np.divide(values, self.scale, dtype=np.float32), self.axes.astype(np.float32)
        scaled[np.isnan(scaled)] = 0
        changes = axes * (self.gains - 1).astype(np.float32)[:, None]
        scaled += by_columns(lambda part: changes.T @ (axes @ part), scaled.T).T
        scaled *= self.rest
        return np.asarray(scaled)


@dataclass(frozen=True)
class InactiveDistances:
    """The squared distances of inactive wells: a chi-square distribution, scaled."""

    median: float
    freedom: float

    @classmethod
    def of(cls, squares: Floats) -> "InactiveDistances":
        """From their bulk, since real wells are neither normal nor independent."""
        low, high = np.quantile(squares, NULL_LEVELS).clip(1e-12)
        freedoms = np.geomspace(1e4, 0.3, 200)
        lows, highs = (special.chdtri(freedoms, 1 - level) for level in NULL_LEVELS)
        return cls(float(low), float(np.interp(high / low, highs / lows, freedoms)))

    def p_values(self, squares: Floats) -> Floats:
        scale = special.chdtri(self.freedom, 0.5) / self.median
        return np.asarray(special.chdtrc(self.freedom, squares * scale))
