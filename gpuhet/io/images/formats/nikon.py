"""Nikon's ND2."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.core.extras import require
from gpuhet.io.images.formats.stack import Stack, axis_letters


@contextmanager
def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open an ND2, each of whose stage positions is a series."""
    with require("nd2").ND2File(path) as file:
        sizes = dict(file.sizes)
        loops = [axis for axis in sizes if axis not in "CYXS"]  # in the order that frames are kept
        outer = [axis for axis in loops if axis != "P"]
        axes = outer + [axis for axis in sizes if axis in "CYXS"]
        shape = tuple(sizes[axis] for axis in axes)

        def read(position: int, index: tuple[int, ...]) -> NDArray[Any]:
            at = dict(zip(outer, index, strict=True), P=position)
            frame = 0
            for axis in loops:
                frame = frame * sizes[axis] + at[axis]
            return np.array(file.read_frame(frame))  # a copy: the frame is a view of the open file

        stacks = {
            position: Stack(axis_letters(axes, shape), shape, len(outer), partial(read, position))
            for position in range(sizes.get("P", 1))
            if series in (None, position)
        }
        yield _described(file, stacks) if series is None else stacks


def _described(file: Any, stacks: dict[int, Stack]) -> dict[int, Stack]:
    channels = file.metadata.channels or []
    names = tuple(channel.channel.name for channel in channels)
    size = file.voxel_size().x if channels and channels[0].volume.axesCalibrated[0] else None
    loops = [loop for loop in file.experiment if loop.type == "XYPosLoop"]
    positions = [point.name or "" for loop in loops for point in loop.parameters.points]
    if len(positions) != len(stacks):
        positions = [""] * len(stacks)
    return {
        series: replace(stack, channel_names=names, pixel_size=size, name=positions[series])
        for series, stack in stacks.items()
    }
