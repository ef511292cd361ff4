"""Keys that tell whether some work's inputs are the ones that it was last done with."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

BLOCK_BYTES = 1 << 14


def _plain(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        rows = pd.util.hash_pandas_object(value).to_numpy()
        return [list(map(str, value.columns)), rows]
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be part of a key")


def make_key(*parts: Any) -> str:
    """A digest of plain values, arrays and tables, through canonical JSON."""
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def content_key(path: Path, blocks: int) -> str:
    """A digest of a file's size and of some blocks spread over it; "" if it cannot be read.

    It follows the content through a renaming, and tells apart files of equal size and time.
    """
    try:
        with path.open("rb", buffering=0) as file:
            size = file.seek(0, 2)
            digest = hashlib.sha256(str(size).encode())
            for start in range(0, size, max(size // blocks, BLOCK_BYTES)):
                file.seek(start)
                digest.update(file.read(BLOCK_BYTES))
    except OSError:
        return ""
    return digest.hexdigest()[:24]
