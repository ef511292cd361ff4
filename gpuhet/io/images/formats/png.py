"""PNG."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np

from gpuhet.core.errors import InputError
from gpuhet.io.images.formats.stack import Stack

_HEADER = struct.Struct(">8s8xIIxB")  # signature, width, height, colour type
_SAMPLES = {0: 1, 2: 3, 3: 3, 4: 1, 6: 3}  # by colour type, without opacity


def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open a PNG, which has one series, and no channel names or pixel size."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size)
    if len(header) < _HEADER.size or not header.startswith(b"\x89PNG"):
        raise InputError("the file is truncated, or is not a PNG")
    _, width, height, colour = _HEADER.unpack(header)

    def read(_: tuple[int, ...]) -> Any:
        data = path.read_bytes()
        if data.rfind(b"IEND") < 0:
            raise InputError("the file is truncated")
        return np.atleast_3d(imagecodecs.png_decode(data))[..., : _SAMPLES[colour]]

    yield {0: Stack("YXS", (height, width, _SAMPLES[colour]), 0, read)}
