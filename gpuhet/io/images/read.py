"""Read a field's pixels."""

import importlib
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.io.images.fields import Field, Plane, channel_id
from gpuhet.io.images.formats.stack import Stack

# Pixels in one plane. Plate imagers write up to about 5,000 x 5,000, and stitched wells 10,000.
MAX_PIXELS = 16_384 * 16_384
# Planes projected into one image. Confocal stacks have tens, light sheets a few thousand.
MAX_DEPTH = 10_000

Image = NDArray[Any]


@contextmanager
def open_image(root: Path, path: str, *, describe: bool = False) -> Iterator[Sequence[Stack]]:
    """Open a file's positions. Whatever goes wrong inside becomes an `InputError` naming it."""
    file = Path(root, path)
    by_suffix = {".png": "png", ".nd2": "nikon"}.get(file.suffix.lower(), "tiff")
    module = "ome_zarr" if file.is_dir() else by_suffix
    reader = importlib.import_module(f"gpuhet.io.images.formats.{module}")
    with naming(path), reader.open_stacks(file, describe) as stacks:
        yield stacks


def read_field(root: Path, field: Field, channel_ids: Iterable[str]) -> dict[str, Image]:
    """Return a 2-D image in native byte order for each channel asked for.

    Z-planes are projected by their maximum, and grey images saved in colour are read as grey.
    Raises `InputError`, with a short reason, if the field cannot be used. Safe to call from many
    threads at once.
    """
    if field.problem:
        raise InputError(field.problem)
    available = dict(field.planes)
    wanted = list(channel_ids)
    by_file: dict[str, list[tuple[str, Plane]]] = defaultdict(list)
    for channel in wanted:
        if channel_id(channel) not in available:
            raise InputError(f"channel {channel} is missing")
        for plane in available[channel_id(channel)]:
            by_file[plane.path].append((channel, plane))

    images: dict[str, Image] = {}
    for path, planes in by_file.items():
        with open_image(root, path) as stacks:
            for channel, plane in planes:
                for layer in _layers(stacks[plane.series], plane):
                    images[channel] = _project(images.get(channel), layer)

    if len({image.shape for image in images.values()}) > 1:
        sizes = ", ".join(f"channel {name} is {_size(image)}" for name, image in images.items())
        raise InputError(f"the channels differ in size: {sizes}")
    return {channel: images[channel] for channel in wanted}


def is_grey(stack: Stack) -> bool:
    """Whether the colour samples of a stack's first plane are all the same image."""
    _check_size(stack)
    if stack.axes.index("S") < stack.outer or stack.size("S") - stack.alpha not in (1, 3, 4):
        return False
    frame = stack.read((0,) * stack.outer)
    colours = _colours(frame, stack.axes.index("S") - stack.outer, stack.alpha)
    return all(np.array_equal(colours[0], other) for other in colours[1:])


def _size(image: Image) -> str:
    return f"{image.shape[1]} x {image.shape[0]}"


def _check_size(stack: Stack) -> None:
    height, width = stack.size("Y"), stack.size("X")
    # A frame is decoded whole, with up to four colour samples.
    if height * width > MAX_PIXELS or math.prod(stack.shape[stack.outer :]) > 4 * MAX_PIXELS:
        side = math.isqrt(MAX_PIXELS)
        raise InputError(
            f"the image is too large: {width:,} x {height:,} pixels, and the limit is "
            f"{side:,} x {side:,}. Cut it into tiles"
        )
    if stack.size("Z") * stack.size("Q") > MAX_DEPTH:
        raise InputError(f"the stack is too large: the limit is {MAX_DEPTH:,} planes")
    if not math.prod(stack.shape):
        raise InputError("the image has no pixels")


def _layers(stack: Stack, plane: Plane) -> Iterator[Image]:
    """Yield each z-plane of one channel at one time, decoding one frame at a time."""
    _check_size(stack)
    fixed = dict(stack.own) if plane.channel is None else {}
    if plane.channel is not None:
        fixed[stack.channel_axis] = plane.channel
    if plane.time is not None:
        fixed["T"] = plane.time
    for axis, what in (("C", "channels"), ("T", "time points")):
        if axis not in fixed and stack.size(axis) > 1:
            raise InputError(f"it holds {stack.size(axis)} {what} where one was expected")

    outer, inner = stack.axes[: stack.outer], stack.axes[stack.outer :]
    choices = [[fixed[a]] if a in fixed else range(n) for a, n in zip(outer, stack.shape)]  # noqa: B905
    within = tuple(fixed.get(axis, slice(None)) for axis in inner)
    left = [axis for axis in inner if axis not in fixed]
    for index in itertools.product(*choices):
        frame = stack.read(index)[within]
        if "S" in left:
            frame = _grey(frame, left.index("S"), stack.alpha)
        yield from frame.reshape(-1, *frame.shape[-2:])


def _colours(frame: Image, axis: int, alpha: bool) -> Image:
    """Put the colour samples first, without opacity."""
    colours = np.moveaxis(frame, axis, 0)
    opaque = len(colours) in (2, 4) and axis > 0 and colours[-1].min() == colours[-1].max() > 0
    return colours[:-1] if alpha or opaque else colours


def _grey(frame: Image, axis: int, alpha: bool) -> Image:
    """Undo saving as RGB, in grey or tinted in one of the pure colours that viewers use."""
    if frame.shape[axis] == 1:
        return frame.squeeze(axis)
    colours = _colours(frame, axis, alpha)
    if axis < frame.ndim - 1:
        return colours  # tifffile saves any three or four z-planes as planar colour
    lit = [colour for colour in colours if colour.any()] or [colours[0]]
    if not all(np.array_equal(lit[0], other) for other in lit[1:]):
        raise InputError("it is a colour image where one channel was expected")
    return np.asarray(lit[0])


def _project(image: Image | None, layer: Image) -> Image:
    if layer.dtype.kind not in "buif":
        raise InputError(f"its pixels are of type {layer.dtype}, not real numbers")
    if layer.dtype.kind == "f" and not np.isfinite(layer).all():
        raise InputError("it has non-finite pixels (NaN or infinity)")
    if image is None:
        native = np.uint8 if layer.dtype == bool else layer.dtype.newbyteorder("=")
        return np.require(layer, native, ["C_CONTIGUOUS", "ALIGNED", "WRITEABLE"])
    if image.shape != layer.shape:
        raise InputError(f"its z-planes differ in size: {_size(image)} and {_size(layer)}")
    return np.asarray(np.maximum(image, layer, out=image if image.dtype == layer.dtype else None))
