"""Helpers on single pixels, which the kernels of several stages share."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, helper


@helper
def lesser(a: np.float32, b: np.float32) -> np.float32:
    """`min` without its care for NaN, which is one vector instruction."""
    return a if a < b else b


@helper
def greater(a: np.float32, b: np.float32) -> np.float32:
    """`max`, likewise."""
    return a if a > b else b


@helper
def clamped(image: Array, y: int, x: int) -> float:
    """A pixel, or the nearest one if (y, x) is outside the image."""
    height, width = int(image.shape[0]), int(image.shape[1])
    return float(image[min(max(y, 0), height - 1), min(max(x, 0), width - 1)])


@helper
def side_step(side: int) -> tuple[int, int]:
    """The step (dy, dx) across one of a pixel's four sides."""
    return (2 * side + 1) // 3 - 1, (2 * side + 1) % 3 - 1


@helper
def tile_corner(tile: int, per_side: int, spare_rows: int, spare_columns: int) -> tuple[int, int]:
    """Where a tile starts, in a square grid of them that spreads evenly over the spare room."""
    top = spare_rows * (tile // per_side) // (per_side - 1)
    return top, spare_columns * (tile % per_side) // (per_side - 1)
