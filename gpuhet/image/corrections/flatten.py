"""The two corrections that a run makes before it measures: uneven light, and the background."""

from typing import Any

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import Floats, check_image, check_length, map_batches, map_images
from gpuhet.image.corrections.background import MAX_DIAMETER, RADIUS_IN_DIAMETERS, remove_background
from gpuhet.image.corrections.illumination import (
    GRID,
    applies_to,
    divide_light,
    estimate_flat_field,
    summarise_lighting,
)


def estimate_illumination(
    images: Any, *, diameter: float, device: Device = "auto"
) -> Floats | None:
    """Estimate one channel's uneven light from a (field, y, x) batch of raw images with cells.

    `diameter` is the nuclei's, in pixels. The result is for `correct_illumination`. It is None if
    under 12 fields have cells, or if they show no sign of uneven light.
    """
    images, backend = check_image(images, "images"), get_backend(device)
    diameter = check_length(diameter, "diameter", most=MAX_DIAMETER)
    summaries = map_batches(
        backend, lambda batch: summarise_lighting(backend, batch, diameter), images
    )
    return estimate_flat_field(np.concatenate(summaries))


def correct_illumination(
    image: Any, illumination: Floats | None, *, device: Device = "auto"
) -> Any:
    """Divide the light out of a raw image, or a (field, y, x) batch. The result is float32.

    `illumination` comes from `estimate_illumination`. With None, the values stay as they are.
    """
    image, backend = check_image(image, "image"), get_backend(device)
    if illumination is not None:
        if np.shape(illumination) != (3 + GRID**2,):
            raise InputError("illumination must be what estimate_illumination returns.")
        if not applies_to(illumination, image.shape):
            size = tuple(int(side) for side in illumination[:2])
            raise InputError(f"image is shaped {image.shape}, but the illumination is for {size}.")
    return map_images(
        backend, lambda batch: divide_light(backend, batch, illumination), image, dtype=np.float32
    )


def flatten_background(image: Any, *, diameter: float, device: Device = "auto") -> Any:
    """Subtract the background as a run does: with a flat ball, five nuclear diameters in radius.

    `image` is (y, x) or (field, y, x), and `diameter` is in pixels. The result is float32. Unlike
    that of `subtract_background`, it scales exactly with the image, whatever the camera's gain.
    """
    image, backend = check_image(image, "image"), get_backend(device)
    radius = RADIUS_IN_DIAMETERS * check_length(diameter, "diameter", most=MAX_DIAMETER)
    return map_images(
        backend,
        lambda batch: remove_flat_background(backend, batch, radius),
        image,
        dtype=np.float32,
    )


def remove_flat_background(backend: Backend, batch: Array, radius: float) -> Array:
    """`flatten_background` of a device batch. The radius is rounded as a run's is."""
    pixels = batch.astype(np.float32, copy=False)
    return remove_background(backend, pixels, max(round(radius, 2), 0.01), grey_level=0)
