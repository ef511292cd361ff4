"""The errors that gpuhet raises on purpose."""

import difflib
from collections.abc import Iterable


class InputError(ValueError):
    """A file, column, value or setting cannot be used. The message names it."""


class EmptyFileError(InputError):
    """A file holds nothing. Among other files, it is skipped."""


def did_you_mean(name: object, choices: Iterable[object]) -> str:
    """Return " Did you mean 'x'?" for the choice nearest to `name`, or "" if none is near."""
    folded = {str(choice).strip().casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(str(name).strip().casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
