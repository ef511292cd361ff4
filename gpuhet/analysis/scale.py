"""The one scale of the analyses: asinh(x / c), with the cofactor c set by the noise."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.options import require_choice
from gpuhet.analysis.table import numeric_column
from gpuhet.backend.base import Array
from gpuhet.backend.device import get_backend
from gpuhet.backend.threads import parallel_map
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet_kernels.tables.scale import RUN, scale_rows

Transform: TypeAlias = Literal["asinh", "none"]
Cofactor: TypeAlias = float | Mapping[Any, float] | None

ROUNDING = 1e-6  # of a value: several steps of a float32
NEGATIVE_SHARE = 0.01  # with more of a column below zero, it has a peak of unstained cells there
MAD_TO_SD = 1.4826  # of a normal distribution
COFACTOR_IN_NOISE = 5.0  # keeps the whole negative peak on the linear part of asinh
SCALE_VALUES = 2_000_000  # read to set the scale, over all the features ...
MIN_SCALE_CELLS = 4000  # ... but at least this many of each
FEW = 3  # so many extreme values in a sample are strays, if they are also under ...
STRAY_SHARE = 0.1  # ... this share of its cells


def noise_level(values: NDArray[Any]) -> float:
    """The standard deviation of a column's peak about zero; 0 if it has no such peak."""
    finite = values[np.isfinite(values)]
    negative = finite[finite < 0]
    if len(negative) <= NEGATIVE_SHARE * len(finite):
        return 0.0
    return MAD_TO_SD * float(np.median(-negative))


def find_cofactor(values: NDArray[Any]) -> float:
    """Five noise levels, or without noise the median of the absolute values, zeros left out."""
    if noise := noise_level(values):
        return COFACTOR_IN_NOISE * noise
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if len(sizes) else 1.0


def given_cofactors(cofactor: Cofactor, columns: Iterable[Hashable]) -> dict[Hashable, float]:
    """Check the option `cofactor`, a number or a mapping, against the table's `columns`."""
    if cofactor is None:
        return {}
    columns = list(columns)
    given = dict(cofactor) if isinstance(cofactor, Mapping) else dict.fromkeys(columns, cofactor)
    for column in given.keys() - set(columns):
        hint = did_you_mean(str(column), map(str, columns))
        raise InputError(f"cofactor names {column!r}, which is not a column of the table.{hint}")
    for value in given.values():
        if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
            raise InputError(f"cofactor must be a number above zero, not {value!r}.")
    return {column: float(value) for column, value in given.items()}


def fixed_cofactors(
    cells: pd.DataFrame, transform: Transform, cofactor: Cofactor
) -> dict[Hashable, float]:
    """The c of asinh(x / c) for the columns whose c these options fix; NaN for no transform."""
    require_choice("transform", transform, ("asinh", "none"))
    if transform == "none" and cofactor is not None:
        raise InputError("A cofactor is for transform='asinh', so it cannot go with 'none'.")
    given = given_cofactors(cofactor, cells.columns)
    return dict.fromkeys(cells.columns, np.nan) if transform == "none" else given


def find_scale(
    cells: pd.DataFrame, features: Sequence[str], transform: Transform, cofactor: Cofactor
) -> pd.DataFrame:
    """By feature, its `cofactor` and its usual range, from `low` to `high`."""
    fixed = fixed_cofactors(cells, transform, cofactor)
    stride = max(1, len(cells) // max(SCALE_VALUES // len(features), MIN_SCALE_CELLS))

    def of_feature(name: str) -> tuple[float, ...]:
        sample = numeric_column(cells, name)[::stride]
        sample = sample[np.isfinite(sample)]
        cofactor = fixed.get(name) or find_cofactor(sample)
        return cofactor, *_usual_range(sample, cofactor)

    index = pd.Index(features, name="feature")
    return pd.DataFrame(parallel_map(of_feature, features), index, ["cofactor", "low", "high"])


def _usual_range(sample: NDArray[Any], cofactor: float) -> tuple[float, float]:
    """The range of nearly all of a `sample`, widened at each end by its width on the scale."""
    ends = max(FEW, len(sample) // 1000)
    if len(sample) < ends / STRAY_SHARE:
        return -np.inf, np.inf
    limits = np.partition(sample, [ends, -1 - ends])[[ends, -1 - ends]]
    low, high = on_scale(limits.astype(float), cofactor)
    low, high = off_scale(np.array([2 * low - high, 2 * high - low]), cofactor)
    return (low, high) if low < high else (-np.inf, np.inf)


def on_scale(values: Array, cofactor: Any, device: str = "cpu") -> NDArray[Any]:
    """asinh(values / cofactor), or the values where it is NaN. Each row may have its own."""
    backend = get_backend(device)
    kind = np.result_type(values.dtype, np.float32)
    cofactors = backend.to_device(np.ravel(cofactor).astype(kind))
    rows = backend.to_device(values.astype(kind, copy=False)).reshape(len(cofactors), -1)
    scaled: NDArray[Any] = backend.xp.empty_like(rows)
    backend.launch(scale_rows, len(rows) * math.ceil(rows.shape[1] / RUN), rows, cofactors, scaled)
    return scaled.reshape(values.shape)


def off_scale(values: Any, cofactor: Any) -> NDArray[Any]:
    """The inverse of `on_scale`. The cofactors may be an array."""
    with np.errstate(over="ignore"):
        return np.asarray(np.where(np.isnan(cofactor), values, cofactor * np.sinh(values)))


def differ(low: Any, high: Any) -> Any:
    """Whether two values, or arrays of them, are further apart than rounding would put them."""
    return high - low > ROUNDING * np.maximum(np.abs(low), np.abs(high))
