"""Rolling-ball background subtraction that gives ImageJ's answer."""

import math
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import PIXEL_TYPES, check_image, check_length, map_images
from gpuhet.image.corrections.interpolation import GridPlaces, grid_places, widen
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.compiler.packs import WIDEST
from gpuhet_kernels.image.background import (
    erode_flat_rows,
    erode_tiles,
    erosion_work_size,
    shrink_rows,
    subtract_rows,
    subtract_whole_rows,
)

RADIUS_IN_DIAMETERS = 5.0  # of a nucleus; a ball smaller than a cell or a colony eats its signal
MAX_RADIUS = 3000.0  # pixels; the work grows with the fourth power of a radius beyond the image
MAX_DIAMETER = MAX_RADIUS / RADIUS_IN_DIAMETERS
# ImageJ's table: up to this radius, the side of the blocks and the percentage of the ball cut away.
SHRINKING = ((10, 1, 24), (30, 2, 24), (100, 4, 32), (math.inf, 8, 40))
TILE_ROWS = 192  # at most: enough to spread the cost of the ball's margin above and below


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
    radius = check_length(radius, "radius", most=MAX_RADIUS)
    backend = get_backend(device)

    def stage(batch: Array) -> Array:
        if batch.dtype in PIXEL_TYPES:
            return remove_background(backend, batch, radius)
        return _subtract_as_float32(backend, batch, radius)

    return map_images(backend, stage, image)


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
    rows, columns = math.ceil(height / block), math.ceil(width / block)

    # The ball's centre may lie `reach` outside the image, and then sees `reach` further out.
    small = xp.full((n_fields, rows, max(columns, WIDEST) + 4 * reach), np.inf, np.float32)
    sums = Scratch((columns * block + 2,), np.float32)
    lows = Scratch((columns * block,), np.float32)
    backend.launch(shrink_rows, n_fields * rows, batch, block, 2 * reach, small, sums, lows)
    ball = backend.to_device(_ball(shrunk, reach, grey_level)) if grey_level else None
    eroded = _erode(backend, small, ball, reach, rows + 2 * reach)
    opened = backend.to_device(_erode(backend, eroded, ball, reach, rows)[:, :, :columns])

    wide = widen(backend, opened, _among_blocks(width, block))
    flat, n_rows = xp.empty_like(batch), n_fields * height
    tables = map(backend.to_device, _among_blocks(height, block))
    if batch.dtype.kind == "f":
        backend.launch(subtract_rows, n_rows, batch, wide, *tables, flat)
    else:
        highest = int(np.iinfo(batch.dtype).max)
        backend.launch(subtract_whole_rows, n_rows, batch, wide, *tables, highest, flat)
    return flat


def _erode(backend: Backend, batch: Array, ball: Array | None, reach: int, height: int) -> Array:
    """Minus the erosion by a `ball` (None is flat): `height` rows, less `reach` at each side."""
    n_fields, width = len(batch), batch.shape[2] - 2 * reach
    out = backend.xp.empty((n_fields, height, width), np.float32)
    if ball is None:
        lows = Scratch(batch.shape[2:], np.float32)
        backend.launch(erode_flat_rows, n_fields * height, batch, out, lows)
        return out
    rows = math.ceil(height / math.ceil(height / TILE_ROWS))
    work = Scratch((erosion_work_size(rows, reach),), np.float32)
    n_tiles = n_fields * math.ceil(height / rows) * math.ceil(width / WIDEST)
    backend.launch(erode_tiles, n_tiles, batch, ball, rows, out, work)
    return out


@lru_cache(maxsize=4)
def _ball(radius: float, reach: int, grey_level: float) -> npt.NDArray[np.float32]:
    """The heights of a quadrant of the ball's top, out to `reach`."""
    y, x = np.ogrid[: reach + 1, : reach + 1]
    heights = grey_level * np.sqrt(np.maximum(radius**2 - y**2 - x**2, 0))
    return np.asarray(heights, np.float32)


def _among_blocks(length: int, block: int) -> GridPlaces:
    """As in ImageJ, the slope between the last two blocks continues to the edge."""
    last = math.ceil(length / block) - (2 if block > 1 else 1)
    return grid_places(length, block, max(last, 0))
