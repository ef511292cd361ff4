"""Files handled safely: a write is seen whole or not at all, and a failed read names its file."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuhet.core.errors import InputError, MissingExtraError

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


def file_stamp(path: Path) -> tuple[int, int]:
    """Return the size and modification time (ns) of a file; -1 for both if it has gone.

    A folder, such as an OME-Zarr image, has its files' total size and latest time.
    """
    try:
        files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
        stats = [file.stat() for file in files]
    except OSError:
        return -1, -1
    return sum(s.st_size for s in stats), max((s.st_mtime_ns for s in stats), default=-1)
