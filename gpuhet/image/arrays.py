"""The boundary of the public image functions: check users' input, and batch it for a device."""

import math
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.core.errors import InputError

Floats: TypeAlias = npt.NDArray[np.floating[Any]]  # on the host

# Kernels are compiled for these pixel types alone. Other real types are read as float32.
PIXEL_TYPES = (np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.float32))
MAX_PIXEL = 1e15  # sums of squares must fit in float32


def on_gpu(array: Any) -> bool:
    """Whether `array` lives in CUDA memory."""
    return hasattr(array, "__cuda_array_interface__")


def check_image(image: Any, name: str, *, like: Any = None) -> Any:
    """Return `image` as a finite, real, 2-D or (field, y, x) array, shaped as `like` if given."""
    if on_gpu(image):
        import cupy

        image = cupy.asarray(image)
    else:
        image = np.asarray(image)
        image = image.astype(image.dtype.newbyteorder("="), copy=False)
    if image.dtype.kind not in "buif":
        raise InputError(f"{name} must hold real numbers, not {image.dtype}.")
    if image.ndim not in (2, 3) or image.size == 0:
        raise InputError(f"{name} must be shaped (y, x) or (field, y, x), not {image.shape}.")
    if image.ndim == 3 and image.shape[2] in (3, 4) and image.shape[1] > 4:
        raise InputError(f"{name} is shaped {image.shape}, like a colour image. Pass one channel.")
    if like is not None and image.shape != like.shape:
        raise InputError(f"{name} is shaped {image.shape}, but {like.shape} was expected.")
    if image.dtype.kind == "f":
        extremes = np.abs([float(image.min()), float(image.max())])
        if not (extremes < MAX_PIXEL).all():
            raise InputError(f"{name} holds NaN or infinite pixels, or some beyond {MAX_PIXEL:g}.")
    return image


def check_length(length: Any, name: str, *, least: float = 0, most: float = math.inf) -> float:
    """Return a user's length as a float, if it is a positive, finite number within the limits."""
    value = float(length) if isinstance(length, Real) and not isinstance(length, bool) else math.nan
    if not (0 < value < math.inf and least <= value <= most):
        lower = f"of at least {least:g}" if least else "above 0"
        upper = f" and at most {most:g}" if most < math.inf else ""
        raise InputError(f"{name} must be a number {lower}{upper}, not {length!r}.")
    return value


def as_pixels(batch: Array) -> Array:
    """Return a batch in one of the `PIXEL_TYPES`."""
    return batch if batch.dtype in PIXEL_TYPES else batch.astype(np.float32)


def _map_spans(backend: Backend, work: Callable[..., Any], images: Sequence[Any]) -> list[Any]:
    """Call `work` with each batch's slice of the fields, and then its part of each image."""
    stacks = [image.reshape(-1, *image.shape[-2:]) for image in images]
    if backend.name == "cpu":
        stacks = [stack.get() if on_gpu(stack) else stack for stack in stacks]
    size = backend.batch_size(sum(stack[0].size for stack in stacks))
    spans = [slice(start, start + size) for start in range(0, len(stacks[0]), size)]
    return backend.map(
        lambda span: work(span, *(backend.to_device(s[span]) for s in stacks)), spans
    )


def map_batches(backend: Backend, stage: Callable[..., Any], *images: Any) -> list[Any]:
    """Call `stage` on device batches of checked images of one shape, and list what it returns."""
    return _map_spans(backend, lambda _, *batches: stage(*batches), images)


def map_images(
    backend: Backend, stage: Callable[..., Array], *images: Any, dtype: Any = None
) -> Any:
    """Like `map_batches`, for a stage that makes images: the result is like the first image.

    If the result's `dtype` is known, batches go straight into it, which halves the memory.
    """
    first = images[0]
    if on_gpu(first):
        import cupy as xp

        fetch = xp.asarray
    else:
        xp, fetch = np, backend.to_host
    if dtype is None or first.ndim == 2 or len(first) == 1:
        parts = map_batches(backend, lambda *batches: fetch(stage(*batches)), *images)
        return (parts[0] if len(parts) == 1 else xp.concatenate(parts)).reshape(first.shape)
    result = xp.empty(first.shape, dtype)

    def fill(span: slice, *batches: Array) -> None:
        result[span] = fetch(stage(*batches))

    _map_spans(backend, fill, images)
    return result
