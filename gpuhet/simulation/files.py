"""Write a simulated panel's files."""

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd
import tifffile
from numpy.typing import NDArray

from gpuhet.core.errors import InputError
from gpuhet.core.keys import content_key

PATTERN = "{plate}/{well}_s{site}_ch{channel}.tif"
MARK_FILE = ".gpuhet-simulated"
KEY_BLOCKS = 4


def claim_folder(folder: Path) -> None:
    """Make a folder ready for a panel, by removing an earlier one but no other file."""
    mark = folder / MARK_FILE
    ours = json.loads(mark.read_text()) if mark.is_file() else {}
    files = [
        *folder.glob("platemap.csv"),
        *folder.glob(PATTERN.format_map(defaultdict(lambda: "*"))),
    ]
    for path in files:
        if ours.get(path.relative_to(folder).as_posix(), "") not in (
            None,
            content_key(path, KEY_BLOCKS),
        ):
            raise InputError(
                f"{path} is not from an earlier simulation, and could be overwritten. Name another "
                "folder."
            )
    for path in files:
        path.unlink()


def mark_files(folder: Path, names: list[str], *, written: bool) -> None:
    """Record the panel's files as simulated: by name before they are written, then by content."""
    folder.mkdir(parents=True, exist_ok=True)
    keys = {name: content_key(folder / name, KEY_BLOCKS) if written else None for name in names}
    (folder / MARK_FILE).write_text(json.dumps(keys))


def write_image(folder: Path, image: NDArray[Any], **place: object) -> None:
    """Write one channel of one field, under the name that `PATTERN` gives its `place`."""
    path = folder / PATTERN.format(**place)
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, image, metadata=None)


def write_platemap(folder: Path, platemap: pd.DataFrame) -> Path:
    """Write the plate map beside the plates' folders, and return its path."""
    path = folder / "platemap.csv"
    folder.mkdir(parents=True, exist_ok=True)
    platemap.to_csv(path, index=False)
    return path
