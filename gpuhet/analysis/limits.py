"""The largest jobs that the analyses take. A run checks them before it does any work."""

from gpuhet.core.errors import InputError

MAX_MARKERS = 200  # 40,000 ordered pairs; imaging and cytometry panels have at most about 100
MAX_POPULATIONS = 4000  # subtypes keep five matrices of their pairs: 640 MB at this size
MAX_COMPARED = 100_000  # populations of a run, and of its effects: a genome has 80,000 guides
MAX_FEATURES = 10_000  # a Cell Painting table has up to about 6,000


def check_limits(
    column: str = "population",
    *,
    n_populations: int = 0,
    n_markers: int = 0,
    n_features: int = 0,
    most: int = MAX_POPULATIONS,
) -> None:
    """`column` is the one that names the populations, of which there may be `most`."""
    if n_populations > most:
        raise InputError(
            f"Column {column!r} names {n_populations:,} populations, and the limit is "
            f"{most:,}. Does it name single cells?"
        )
    if n_markers > MAX_MARKERS:
        raise InputError(
            f"There are {n_markers:,} markers, and the limit is {MAX_MARKERS}. Name fewer."
        )
    if n_features > MAX_FEATURES:
        raise InputError(
            f"There are {n_features:,} features, and the limit is {MAX_FEATURES:,}. Name fewer."
        )
