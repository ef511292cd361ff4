"""Check the options of `subtype`, and read the columns that they name."""

from collections.abc import Iterable, Sequence
from typing import Any, get_args

import pandas as pd

from gpuhet.analysis.limits import check_limits
from gpuhet.analysis.normalise.gains import gains_from_cells
from gpuhet.analysis.normalise.result import PlateGains
from gpuhet.analysis.options import require_choice, require_whole
from gpuhet.analysis.subtypes.consensus import Distance
from gpuhet.analysis.subtypes.morphometry import MAX_DIMENSIONS
from gpuhet.analysis.table import choose_columns
from gpuhet.core.errors import InputError

MAX_CLUSTERS = 32
MAX_ITERATIONS = 10_000
MAX_DRAW = 1 << 29  # values in one iteration's draw: 2 GB


def check_options(
    n_clusters: Any, iterations: int, sample_size: int, min_cells: int, seed: int, distance: str
) -> list[int]:
    """Check the options, and return the numbers of clusters in rising order."""
    ks = list(n_clusters) if isinstance(n_clusters, Iterable) else [n_clusters]
    for k in ks or [n_clusters]:
        require_whole("Each of n_clusters", k, 2, MAX_CLUSTERS)
    require_whole("iterations", iterations, 1, MAX_ITERATIONS)
    require_whole("sample_size", sample_size, max(ks))
    require_whole("min_cells", min_cells, 1)
    require_whole("seed", seed, 0)
    require_choice("distance", distance, get_args(Distance))
    return sorted(set(map(int, ks)))


def check_size(column: str, n_populations: int, n_features: int, sample_size: int) -> None:
    """Refuse a table that is past the limits."""
    check_limits(column, n_populations=n_populations, n_features=n_features)
    if n_populations * min(n_features, MAX_DIMENSIONS) * sample_size > MAX_DRAW:
        raise InputError(
            f"A draw of sample_size={sample_size:,} cells from each of {n_populations:,} "
            f"populations is over the limit of {MAX_DRAW:,} values. Lower sample_size."
        )


def feature_columns(
    cells: pd.DataFrame, features: Iterable[str] | None, labels: Sequence[str | None]
) -> list[str]:
    """The columns to cluster. By default none of the `labels` is one."""
    if features is None:
        # pandas keeps attrs when columns are dropped, so some of the index may be gone.
        index = cells.attrs.get("features", ())
        features = [name for name in index if name in cells.columns and name not in labels] or None
    return choose_columns(cells, features, "feature", labels)


def control_gains(
    cells: pd.DataFrame,
    features: list[str],
    population: str,
    plate: str | None,
    controls: Iterable[str] | None,
) -> PlateGains | None:
    """The gains that bring the plates' `controls` together; None without controls."""
    if controls is None:
        return None
    named = [controls] if isinstance(controls, str | int) else list(controls)
    if not named:
        return None
    if plate is None or plate not in cells:
        raise InputError(
            "controls are for normalising plates, so name the plate column with plate=."
        )
    return gains_from_cells(cells, features, plate=plate, population=population, controls=named)
