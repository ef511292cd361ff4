"""The errors that gpuhet raises on purpose."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """A file, column, value or setting cannot be used. The message names it."""


class EmptyFileError(InputError):
    """A file holds nothing. Among other files, it is skipped."""


class MissingExtraError(InputError):
    """An optional library is not installed. Unlike a damaged file, this stops a listing."""


def require(name: str, extra: str | None = None) -> Any:
    """Import an optional library. `extra` installs it, and is the library's name by default."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs the {name} package: pip install 'gpuhet[{extra or name}]'"
        ) from error


def did_you_mean(name: object, choices: Iterable[object]) -> str:
    """Return " Did you mean 'x'?" for the choice nearest to `name`, or "" if none is near."""
    folded = {str(choice).strip().casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
