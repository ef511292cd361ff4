"""An AnnData in memory is saved as .h5ad, so that it is read like any file and stored whole."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from gpuhet.core.errors import InputError


def write_h5ad(data: Any, path: Path) -> None:
    """Save a copy, since saving turns an AnnData's text into categories."""
    try:
        data.to_memory(copy=True).write_h5ad(path)
    except OSError:
        raise
    except Exception as error:  # anndata's own classes for this are private
        cause = " ".join([str(error), *getattr(error, "__notes__", ())])
        raise InputError(f"The AnnData holds something that cannot be saved: {cause}") from error


def h5ad_bytes(data: Any) -> bytes:
    """The content of an AnnData's file."""
    with TemporaryDirectory() as folder:
        write_h5ad(data, path := Path(folder, "AnnData.h5ad"))
        return path.read_bytes()


def read_in_memory(content: bytes, read: Callable[[Path], pd.DataFrame]) -> pd.DataFrame:
    """Read the content of an AnnData's file as a cell table."""
    with TemporaryDirectory() as folder:
        (path := Path(folder, "AnnData.h5ad")).write_bytes(content)
        table = read(path)
    table.attrs["files"] = {}
    return table
