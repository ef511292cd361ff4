"""Zeiss's CZI and Leica's LIF, through bioio's readers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuhet.core.errors import InputError
from gpuhet.core.extras import require
from gpuhet.io.images.formats.stack import Stack, axis_letters

# bioio would read the first of each, and pass over the rest.
_UNREAD_CZI_AXES = {"H": "phases", "I": "illuminations", "R": "rotations", "V": "views"}


@contextmanager
def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open a file's scenes. The tiles of a CZI scene come stitched, and a LIF's as positions."""
    is_czi = path.suffix.lower() == ".czi"
    if is_czi:
        reader = require("bioio_czi", "czi").Reader(path)
        for axis, what in _UNREAD_CZI_AXES.items():
            if (count := int(reader.metadata.findtext(f".//Image/Size{axis}") or 1)) > 1:
                raise InputError(f"it holds {count} {what}. Process it in ZEN first")
    else:
        reader = require("bioio_lif", "lif").Reader(path, chunk_dims=["Y", "X"])
    numbers = range(len(reader.scenes)) if series is None else [series]
    stacks = {number: _stack(reader, number) for number in numbers}
    yield stacks if is_czi else {n: _with_leica_names(stack) for n, stack in stacks.items()}


def _stack(reader: Any, scene: int) -> Stack:
    reader.set_scene(scene)
    planes, order = reader.dask_data, reader.dims.order
    return Stack(
        axis_letters(order, planes.shape),
        tuple(planes.shape),
        order.index("Y"),
        lambda index: np.asarray(planes[index].compute(scheduler="synchronous")),
        tuple(map(str, reader.channel_names or ())),
        reader.physical_pixel_sizes.X,
        name=reader.scenes[scene],
    )


def _with_leica_names(stack: Stack) -> Stack:
    """A channel is called by its colour on screen, or as "Gray--TL-BF--filter cube"."""
    return replace(
        stack,
        channel_names=tuple(name.strip("-").rpartition("--")[2] for name in stack.channel_names),
        transmitted=tuple(n for n, name in enumerate(stack.channel_names) if "--TL-" in name),
    )
