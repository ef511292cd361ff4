"""Nikon's ND2."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.core.extras import require
from gpuhet.io.images.formats.stack import Stack


@contextmanager
def open_stacks(path: Path, describe: bool) -> Iterator[Sequence[Stack]]:
    """Open an ND2's positions; with `describe`, also read channel names and the pixel size."""
    with require("nd2").ND2File(path) as file:
        sizes = dict(file.sizes)
        loops = [axis for axis in sizes if axis not in "CYXS"]  # in the order that frames are kept
        outer = [axis for axis in loops if axis != "P"]
        inner = [axis for axis in sizes if axis in "CYXS"]

        def read(position: int, index: tuple[int, ...]) -> NDArray[Any]:
            at = dict(zip(outer, index, strict=True), P=position)
            frame = 0
            for axis in loops:
                frame = frame * sizes[axis] + at[axis]
            return np.array(file.read_frame(frame))  # a copy: the frame is a view of the open file

        channels = (file.metadata.channels or []) if describe else []
        names = tuple(channel.channel.name for channel in channels)
        calibrated = bool(channels) and channels[0].volume.axesCalibrated[0]
        size = file.voxel_size().x if calibrated else None
        axes = "".join(axis if axis in "TZCYXS" else "Q" for axis in outer + inner)
        shape = tuple(sizes[axis] for axis in outer + inner)
        yield [
            Stack(axes, shape, len(outer), partial(read, position), names, size)
            for position in range(sizes.get("P", 1))
        ]
