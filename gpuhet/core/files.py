"""Files handled safely: a write is seen whole or not at all, and a failed read names its file."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuhet.core.errors import InputError
from gpuhet.core.extras import MissingExtraError

DRAFT_PREFIX = ".gpuhet-draft-"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if all goes well."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file.")
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT_PREFIX}{uuid.uuid4().hex[:12]}-{path.name}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Turn whatever goes wrong inside into an `InputError` that names the file."""
    try:
        yield
    except (MissingExtraError, MemoryError):
        raise
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}") from error
    except Exception as error:  # readers raise every kind of error on damaged bytes
        raise InputError(f"{path} is damaged, truncated or misnamed ({error})") from error
