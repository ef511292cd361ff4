"""Compiled code that is kept between runs, in the folder `GPUHET_CACHE` or the user's cache.

What is read from here gets run. So a file counts only if no other user could have written it, and
if its checksum shows it whole. Any other is compiled again, in memory if it cannot be replaced.
"""

import hashlib
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

_USER = os.getuid() if hasattr(os, "getuid") else None  # Windows has access lists instead
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    """This user's part of the cache. Several users may name the same `GPUHET_CACHE`."""
    root = Path(os.environ.get("GPUHET_CACHE") or user_cache_path("gpuhet"))
    return root / ("compiled" if _USER is None else f"compiled-{_USER}")


def _private(status: os.stat_result) -> bool:
    """Whether only this user may write a file or folder."""
    shared = status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return _USER is None or (status.st_uid == _USER and not shared)


def why_no_cache() -> str:
    """Make the folder and return "", or say why compiled code cannot be kept."""
    folder = cache_folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _private(folder.stat()):
            return f"other users may write to {folder}"
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return f"{folder} cannot be written ({error.strerror})"
    return ""


def is_empty() -> bool:
    """Whether nothing has been kept yet."""
    return bool(why_no_cache()) or not any(cache_folder().iterdir())


def entry_name(function: Callable[..., Any], *identity: Any) -> str:
    """Name a function's code by all that it depends on, with its module's numbers as they are."""
    numbers = {k: v for k, v in function.__globals__.items() if type(v) in (int, float)}
    parts = function.__module__, function.__qualname__, numbers, identity
    digest = hashlib.sha256(repr(parts).encode()).hexdigest()
    return f"{function.__name__.strip('<>')}_{digest[:24]}"


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()


def read_entry(name: str) -> bytes | None:
    """What `write_entry` stored, or None if that is missing, damaged or not to be trusted."""
    folder = cache_folder()
    with suppress(OSError):
        if _private(folder.stat()):
            with (folder / name).open("rb") as file:
                stored = file.read() if _private(os.fstat(file.fileno())) else b""
            content = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == _checksum(name, content):
                return content
    return None


def write_entry(name: str, content: bytes) -> None:
    """Store `content` in one step, if there is a safe place for it."""
    if why_no_cache():
        return
    folder = cache_folder()
    with suppress(OSError), tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
        try:
            draft.write(_checksum(name, content) + content)
            draft.close()
            Path(draft.name).replace(folder / name)
        finally:
            Path(draft.name).unlink(missing_ok=True)
