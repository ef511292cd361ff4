"""The largest jobs that the analyses take. A run checks them before it does any work."""

from gpuhet.core.errors import InputError

MAX_MARKERS = 200  # 40,000 ordered pairs; imaging and cytometry panels have at most about 100
MAX_POPULATIONS = 4000  # subtypes keep five matrices of their pairs: 640 MB at this size
MAX_FEATURES = 10_000  # a Cell Painting table has up to about 6,000


def check_limits(
    column: str = "population", *, n_populations: int = 0, n_markers: int = 0, n_features: int = 0
) -> None:
    """`column` is the one that names the populations."""
    if n_populations > MAX_POPULATIONS:
        raise InputError(
            f"Column {column!r} names {n_populations:,} populations, and the limit is "
            f"{MAX_POPULATIONS:,}. Does it name single cells?"
        )
    if n_markers > MAX_MARKERS:
        raise InputError(
            f"There are {n_markers:,} markers, and the limit is {MAX_MARKERS}. Name fewer."
        )
    if n_features > MAX_FEATURES:
        raise InputError(
            f"There are {n_features:,} features, and the limit is {MAX_FEATURES:,}. Name fewer."
        )
