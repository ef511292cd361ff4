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


@contextmanager
def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open a file's scenes. The tiles of a scene are its stage positions."""
    is_czi = path.suffix.lower() == ".czi"
    library = require("bioio_czi", "czi") if is_czi else require("bioio_lif", "lif")
    reader = library.Reader(path, chunk_dims=["Y", "X"])
    # bioio goes by the list of scenes, and without one would show only the first.
    if is_czi and reader.metadata.find(".//Scenes/Scene") is None:
        scenes = int(reader.metadata.findtext(".//Image/SizeS") or 1)
        if scenes > 1:
            raise InputError(f"it holds {scenes} scenes, but lists none. Save it again in ZEN")
    numbers = range(len(reader.scenes)) if series is None else [series]
    stacks = {number: _stack(reader, number) for number in numbers}
    yield stacks if is_czi else {n: _with_leica_names(stack) for n, stack in stacks.items()}


def _stack(reader: Any, scene: int) -> Stack:
    reader.set_scene(scene)
    planes, order = reader.dask_data, reader.dims.order
    for axis, size in zip(order, planes.shape, strict=True):
        if size > 1 and axis not in "MTCZYXS":
            raise InputError(f"it holds {size} phases, views or the like (axis {axis}). Merge them")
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
