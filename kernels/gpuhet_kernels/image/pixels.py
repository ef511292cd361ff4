"""Helpers on single pixels, which the kernels of several stages share."""

from gpuhet_kernels.compiler.dialect import Array, helper


@helper
def clamped(image: Array, y: int, x: int) -> float:
    """A pixel, or the nearest one if (y, x) is outside the image."""
    height, width = int(image.shape[0]), int(image.shape[1])
    return float(image[min(max(y, 0), height - 1), min(max(x, 0), width - 1)])


@helper
def side_step(side: int) -> tuple[int, int]:
    """The step (dy, dx) across one of a pixel's four sides."""
    return (2 * side + 1) // 3 - 1, (2 * side + 1) % 3 - 1
