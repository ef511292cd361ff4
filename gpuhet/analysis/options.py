"""Check the options that users give to the analyses."""

from collections.abc import Sequence

import numpy as np

from gpuhet.core.errors import InputError


def require_whole(name: str, value: object, least: int, most: int | None = None) -> None:
    """Check an integer option, such as a seed or a count."""
    whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not whole or value < least or (most is not None and value > most):  # type: ignore[operator]
        span = f"of at least {least}" if most is None else f"from {least} to {most:,}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")


def require_choice(name: str, value: object, choices: Sequence[str]) -> None:
    """Check an option that is one of a few words."""
    if value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")
