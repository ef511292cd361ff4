"""Format libraries that are installed on request."""

import importlib
from typing import Any

from gpuhet.errors import InputError


class MissingExtraError(InputError):
    """A format's library is not installed. Unlike a damaged file, this stops a listing."""


def require(name: str) -> Any:
    """Import the library behind the extra of the same name."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise MissingExtraError(
            f"This file format needs the {name} package: pip install 'gpuhet[{name}]'"
        ) from error
