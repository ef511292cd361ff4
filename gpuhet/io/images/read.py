"""Read a field's pixels."""

import importlib
import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.io.images.fields import Field, Plane, channel_id
from gpuhet.io.images.formats.stack import Stack

# A plane may have as many pixels as this square. Imagers write 5,000, and stitched wells 10,000.
MAX_SIDE = 16_384
# Planes projected into one image. Confocal stacks have tens, light sheets a few thousand.
MAX_DEPTH = 10_000

Image = NDArray[Any]

_FORMATS = {".png": "png", ".nd2": "nikon", ".czi": "zeiss", ".lif": "leica"}
_AXIS_NAMES = {"C": "channels", "T": "time points", "P": "stage positions"}
_UNLABELLED = (
    "pages, and does not say what they are. Say it at the end of a pattern, with #{z}, #{time}, "
    "#{site} or #{channel}, as in '{well}_{channel}.tif#{z}'"
)


@contextmanager
def open_image(root: Path, path: str, series: int | None = None) -> Iterator[dict[int, Stack]]:
    """Open one series for reading, or describe them all. Any error inside names the file."""
    file = Path(root, path)
    module = "ome_zarr" if file.is_dir() else _FORMATS.get(file.suffix.lower(), "tiff")
    reader = importlib.import_module(f"gpuhet.io.images.formats.{module}")
    with naming(path), contextmanager(reader.open_stacks)(file, series) as stacks:
        if series is not None and series not in stacks:
            raise InputError(f"it has no series {series}")
        yield stacks


def read_field(root: Path, field: Field, channel_ids: Iterable[str]) -> dict[str, Image]:
    """Return a 2-D image in native byte order for each channel asked for.

    Z-planes are projected by their maximum, and grey images saved in colour are read as grey.
    Raises `InputError`, with a short reason, if the field cannot be used. Safe to call from many
    threads at once.
    """
    if field.problem:
        raise InputError(field.problem)
    available, wanted = dict(field.planes), list(channel_ids)
    by_series: dict[tuple[str, int], list[tuple[str, Plane]]] = defaultdict(list)
    for channel in wanted:
        if channel_id(channel) not in available:
            raise InputError(f"channel {channel} is missing")
        for plane in available[channel_id(channel)]:
            by_series[plane.path, plane.series].append((channel, plane))

    tiles: dict[str, dict[Any, Image]] = defaultdict(dict)  # by channel and window
    for (path, series), planes in by_series.items():
        with open_image(root, path, series) as stacks:
            for channel, plane in planes:
                for layer in _layers(stacks[series].with_pages_as(plane.pages), plane):
                    tiles[channel][plane.window] = _project(tiles[channel].get(plane.window), layer)

    images = {channel: _joined(tiles[channel]) for channel in wanted}
    if len({image.shape for image in images.values()}) > 1:
        sizes = ", ".join(f"channel {name} is {_size(image)}" for name, image in images.items())
        raise InputError(f"the channels differ in size: {sizes}")
    return images


def _joined(tiles: dict[Any, Image]) -> Image:
    """Lay tiles in their windows. Where no tile is, the field has their background."""
    window, first = next(iter(tiles.items()))
    if window is None:
        return first
    field = np.full(window[2:], np.median(first), first.dtype)
    for (y, x, height, width), tile in tiles.items():
        part = tile[max(-y, 0) : height - y, max(-x, 0) : width - x]
        field[max(y, 0) :, max(x, 0) :][: part.shape[0], : part.shape[1]] = part
    return field


def is_grey(stack: Stack) -> bool:
    """Whether the colour samples of a stack's first plane are one image, in grey or tinted."""
    _check_size(stack)
    if stack.axes.index("S") < stack.outer or stack.size("S") - stack.alpha not in (1, 3, 4):
        return False
    frame = stack.read((0,) * stack.outer)
    return _untinted(frame, stack.axes.index("S") - stack.outer, stack.alpha) is not None


def check_axes(stack: Stack, chosen: Container[str]) -> None:
    """Refuse a stack that is more than one image once an index is `chosen` on some axes."""
    for axis, size in zip(stack.axes, stack.shape, strict=True):
        if size == 1 or axis in chosen:
            continue
        if axis == "Q" or (axis == "S" and stack.axes.index("S") < stack.outer):
            raise InputError(f"it holds {stack.scan or f'{size} {_UNLABELLED}'}")
        if axis in _AXIS_NAMES:
            raise InputError(f"it holds {size} {_AXIS_NAMES[axis]} where one was expected")


def _size(image: Image) -> str:
    return f"{image.shape[1]} x {image.shape[0]}"


def _check_size(stack: Stack) -> None:
    height, width = stack.size("Y"), stack.size("X")
    # A frame is decoded whole, with up to four colour samples.
    if height * width > MAX_SIDE**2 or math.prod(stack.shape[stack.outer :]) > 4 * MAX_SIDE**2:
        limit = f"the limit is {MAX_SIDE:,} x {MAX_SIDE:,}. Cut it into tiles"
        raise InputError(f"the image is too large: {width:,} x {height:,} pixels, and {limit}")
    if stack.size("Z") > MAX_DEPTH:
        raise InputError(f"the stack is too large: the limit is {MAX_DEPTH:,} planes")
    if not math.prod(stack.shape):
        raise InputError("the image has no pixels")


def _chosen(stack: Stack, plane: Plane) -> dict[str, int]:
    """Return the index that `plane` takes on each axis that is not projected."""
    chosen = dict(stack.fixed) if plane.channel is None else {}
    if plane.frame is not None:
        axes = [axis for axis in stack.axes.removesuffix("S") if axis not in "YX"]
        sizes = [stack.size(axis) for axis in axes]
        if plane.frame >= math.prod(sizes):
            raise InputError(f"it has no frame {plane.frame}: frames count from 0")
        chosen = dict(zip(axes, map(int, np.unravel_index(plane.frame, sizes)), strict=True))
    for axis, index in ((stack.channel_axis, plane.channel), ("T", plane.time), ("P", plane.tile)):
        if index is not None:
            if index >= stack.size(axis):
                raise InputError(f"it holds too few {_AXIS_NAMES.get(axis, 'channels')}")
            chosen[axis] = index
    return chosen


def _layers(stack: Stack, plane: Plane) -> Iterator[Image]:
    """Yield each z-plane of one channel at one time, decoding one frame at a time."""
    _check_size(stack)
    chosen = _chosen(stack, plane)
    check_axes(stack, chosen)
    outer, inner = stack.axes[: stack.outer], stack.axes[stack.outer :]
    indices = [[chosen[axis]] if axis in chosen else range(stack.size(axis)) for axis in outer]
    within = tuple(chosen.get(axis, slice(None)) for axis in inner)
    remaining = [axis for axis in inner if axis not in chosen]
    for index in itertools.product(*indices):
        if stack.missing is not None and stack.missing[index]:
            raise InputError("a plane that its header lists is missing: was the run stopped?")
        frame = stack.read(index)[within]
        grey = _untinted(frame, remaining.index("S"), stack.alpha) if "S" in remaining else frame
        if grey is None:
            if remaining[-1] != "S":  # tifffile saves three or four pages as planes of colour
                raise InputError(f"it holds {stack.size('S')} {_UNLABELLED}")
            raise InputError("it is a colour image where one channel was expected")
        yield from grey.reshape(-1, *grey.shape[-2:])


def _untinted(frame: Image, axis: int, alpha: bool) -> Image | None:
    """Return the one image that was saved as RGB, in grey or in a tint; None if colours differ."""
    colours = np.moveaxis(frame, axis, 0)
    opaque = len(colours) in (2, 4) and axis > 0 and colours[-1].min() == colours[-1].max() > 0
    if alpha or opaque:
        colours = colours[:-1]
    if len(colours) == 1:
        return np.asarray(colours[0])
    peaks = [float(colour.max()) for colour in colours]
    brightest = colours[np.argmax(peaks)]
    for colour, peak in zip(colours, peaks, strict=True):
        if peak == 0 or np.array_equal(colour, brightest):
            continue
        # A tint such as orange scales each colour, and rounds it.
        is_rounded = frame.dtype.kind == "u" and axis > 0
        if not is_rounded or np.abs(brightest * (peak / max(peaks)) - colour).max() > 1:
            return None
    return np.asarray(brightest)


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
