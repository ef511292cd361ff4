"""Nikon's ND2."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuhet.core.errors import require
from gpuhet.io.images.formats.stack import TRANSMITTED, Stack, make_stack


def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open an ND2, each of whose stage positions is a series."""
    with require("nd2").ND2File(path) as file:
        loops = {"P": 1} if "P" not in file.sizes else {}
        loops |= {axis: size for axis, size in file.sizes.items() if axis not in "CYXS"}
        frames = np.arange(math.prod(loops.values())).reshape(*loops.values())
        positions = enumerate(np.moveaxis(frames, list(loops).index("P"), 0))
        stacks = {n: _stack(file, np.asarray(at)) for n, at in positions if series in (None, n)}
        yield {n: _described(file, s, n) for n, s in stacks.items()} if series is None else stacks


def _stack(file: Any, frames: Any) -> Stack:
    return make_stack(
        {axis: size for axis, size in file.sizes.items() if axis != "P"}.items(),
        frames.ndim,
        lambda index: np.array(file.read_frame(frames[index])),  # a copy: the file will be closed
        # The loops are what was planned, and nd2 makes up zeros for the frames that never came.
        missing=np.asarray(frames >= file.attributes.sequenceCount),
    )


def _described(file: Any, stack: Stack, position: int) -> Stack:
    channels = file.metadata.channels or []
    size = file.voxel_size().x if channels and channels[0].volume.axesCalibrated[0] else None
    for loop in file.experiment:
        if loop.type == "XYPosLoop" and len(loop.parameters.points) == file.sizes.get("P", 1):
            point = loop.parameters.points[position]
            x, y, _ = np.divide(point.stagePositionUm, size or math.inf)
            stack = replace(stack, name=point.name or "", origins=[(y, x)])
    names = tuple(channel.channel.name for channel in channels)
    transmitted = tuple(map(_is_transmitted, channels))
    return replace(stack, channel_names=names, transmitted=transmitted, pixel_size=size)


def _is_transmitted(channel: Any) -> bool:
    flags = channel.microscope.modalityFlags
    has_dye = "fluorescence" in flags and channel.channel.emissionLambdaNm
    return any(map(TRANSMITTED.search, flags)) and not has_dye
