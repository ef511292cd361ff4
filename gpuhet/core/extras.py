"""Libraries that are installed on request."""

import importlib
from typing import Any

from gpuhet.core.errors import InputError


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
