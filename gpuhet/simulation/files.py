"""Write a simulated panel's files."""

from pathlib import Path
from typing import Any

import pandas as pd
import tifffile
from numpy.typing import NDArray

PATTERN = "{plate}/{well}_s{site}_ch{channel}.tif"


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
