"""Rolling-ball background subtraction that gives ImageJ's answer."""

import math
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import PIXEL_TYPES, check_image, map_images
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.compiler.packs import WIDEST
from gpuhet_kernels.image.background import (
    ROWS_AT_ONCE,
    erode_flat_rows,
    erode_tiles,
    shrink_rows,
    subtract_rows,
    subtract_whole_rows,
    widen_rows,
)

RADIUS_IN_DIAMETERS = 5.0  # of a nucleus; a ball smaller than a cell or a colony eats its signal
MAX_RADIUS = 3000.0  # pixels; the work grows with the fourth power of a radius beyond the image
# ImageJ's table: up to this radius, the side of the blocks and the percentage of the ball cut away.
SHRINKING = ((10, 1, 24), (30, 2, 24), (100, 4, 32), (math.inf, 8, 40))
TILE_ROWS = 128  # at most: enough to spread the cost of the ball's margin above and below


def subtract_background(image: Any, *, radius: float = 50, device: Device = "auto") -> Any:
    """Subtract a smooth background, as ImageJ's Subtract Background does by default.

    `image` is (y, x) or (field, y, x), bright on dark. The result has its shape and dtype;
    integers are rounded and never negative. `radius`, in pixels, should exceed the largest object.

    As in ImageJ, the ball is as tall in grey levels as it is wide in pixels. It sinks into an
    image that was scaled to 0..1 and takes the objects with it, so pass the camera's counts.
    """
    image = check_image(image, "image")
    if image.dtype.kind == "b":
        raise InputError("image is a boolean mask, which has no background to subtract.")
    radius = check_pixels(radius, "radius", MAX_RADIUS)
    backend = get_backend(device)

    def stage(batch: Array) -> Array:
        if batch.dtype in PIXEL_TYPES:
            return remove_background(backend, batch, radius)
        return _subtract_as_float32(backend, batch, radius)

    return map_images(backend, stage, image)


def check_pixels(length: Any, name: str, most: float) -> float:
    """Return a user's length in pixels, if it is a number above 0 and at most `most`."""
    if not isinstance(length, int | float | np.integer | np.floating) or not 0 < length <= most:
        raise InputError(f"{name} must be above 0 and at most {most:g} pixels, not {length!r}.")
    return float(length)


def _subtract_as_float32(backend: Backend, batch: Array, radius: float) -> Array:
    """Handle the dtypes that kernels lack. Taking the minimum off first keeps their precision."""
    xp = backend.xp
    exact = batch.astype(np.float64)
    shifted = (exact - exact.min(axis=(1, 2), keepdims=True)).astype(np.float32)
    flat = remove_background(backend, shifted, radius)
    if batch.dtype.kind == "f":
        return flat.astype(batch.dtype)
    highest = float(np.nextafter(np.iinfo(batch.dtype).max + 1.0, 0))
    return xp.clip(flat.astype(np.float64) + 0.5, 0, highest).astype(batch.dtype)


def remove_background(
    backend: Backend, batch: Array, radius: float, *, grey_level: float = 1.0
) -> Array:
    """Subtract the rolling ball's background from a batch, keeping its dtype.

    `grey_level` is how much intensity counts as one pixel of the ball's height. ImageJ's is 1.
    With 0 the ball is flat, and the result scales exactly with the image, whatever its units.
    """
    xp = backend.xp
    n_fields, height, width = batch.shape
    block, trim = next(row[1:] for row in SHRINKING if radius <= row[0])
    shrunk = max(radius / block, 1)
    reach = int(shrunk - trim * shrunk // 100 + 0.5)
    rows, columns = -(-height // block), -(-width // block)

    # The ball's centre may lie `reach` outside the image, and then sees `reach` further out.
    small = xp.full((n_fields, rows + 4 * reach, columns + 4 * reach), np.inf, np.float32)
    sums, lows = Scratch((width + 2,), np.float32), Scratch((columns * block,), np.float32)
    backend.launch(shrink_rows, n_fields * rows, batch, block, 2 * reach, small, sums, lows)
    for _ in ("erode", "dilate"):
        small = _erode(backend, small, shrunk, reach, grey_level)

    wide = widen(backend, small, *_between_blocks(width, block))
    flat, n_rows = xp.empty_like(batch), n_fields * height
    tables = map(backend.to_device, _between_blocks(height, block))
    if batch.dtype.kind == "f":
        backend.launch(subtract_rows, n_rows, batch, wide, *tables, flat)
    else:
        highest = int(np.iinfo(batch.dtype).max)
        backend.launch(subtract_whole_rows, n_rows, batch, wide, *tables, highest, flat)
    return flat


def widen(
    backend: Backend, batch: Array, columns: npt.NDArray[Any], weights: npt.NDArray[Any]
) -> Array:
    """Interpolate a float32 batch along x, at `columns + weights` (host uint32 and float32)."""
    rows = batch.reshape(-1, batch.shape[2])
    wide = backend.xp.empty((len(rows), len(columns)), np.float32)
    tables = backend.to_device(columns), backend.to_device(weights)
    backend.launch(widen_rows, len(rows), rows, *tables, wide)
    return wide.reshape(*batch.shape[:2], -1)


def _erode(backend: Backend, batch: Array, radius: float, reach: int, grey_level: float) -> Array:
    """Minus the erosion by the top of a ball, `reach` to each side. The batch loses that margin."""
    n_fields, height, width = len(batch), batch.shape[1] - 2 * reach, batch.shape[2] - 2 * reach
    out = backend.xp.empty((n_fields, height, width), np.float32)
    if grey_level == 0:
        lows = Scratch(batch.shape[2:], np.float32)
        backend.launch(erode_flat_rows, n_fields * height, batch, out, lows)
        return out
    i, j = np.nonzero(np.tri(reach + 1, dtype=bool))  # one octant
    rises = (grey_level * np.sqrt(np.maximum(radius**2 - i**2 - j**2, 0))).astype(np.float32)
    down = math.ceil(height / TILE_ROWS)
    rows = math.ceil(height / down / ROWS_AT_ONCE) * ROWS_AT_ONCE
    tall = rows + 2 * reach
    taps = np.stack([j * tall - i, j * tall + i, i * tall - j, i * tall + j], 1) + reach
    ball = backend.to_device(taps.ravel()), backend.to_device(rises)
    work = Scratch((WIDEST * (1 + ROWS_AT_ONCE + (reach + 1) * tall),), np.float32)
    n_tiles = n_fields * math.ceil(height / rows) * math.ceil(width / WIDEST)
    backend.launch(erode_tiles, n_tiles, batch, *ball, rows, out, work)
    return out


def _between_blocks(length: int, block: int) -> tuple[npt.NDArray[Any], npt.NDArray[Any]]:
    """For each pixel, the block whose centre precedes it, and how far on it lies, in blocks."""
    pixels = np.arange(length)
    last = -(-length // block) - (2 if block > 1 else 1)
    blocks = np.maximum(np.minimum((pixels - block // 2) // block, last), 0)
    return blocks.astype(np.uint32), ((pixels + 0.5) / block - blocks - 0.5).astype(np.float32)
