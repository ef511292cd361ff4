"""Find the nuclei in raw images of a DNA stain."""

from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.errors import InputError
from gpuhet.image.arrays import as_pixels, check_image, map_images
from gpuhet.image.debris import select_nuclei
from gpuhet.image.diameter import MIN_DIAMETER, guess_diameter
from gpuhet.image.outlines import Outlines, WorkingImage, find_outlines, prepare
from gpuhet_kernels.outlines import AREA, BORDER
from gpuhet_kernels.polygons import paint_polygons


def paint(backend, shape, image, found, chosen, fields):
    xp = backend.xp
    labels = xp.zeros(shape, np.int32)
    chosen = chosen[np.argsort(fields[chosen], kind="stable")]
    numbers = (np.arange(len(chosen)) - np.searchsorted(fields[chosen], fields[chosen]) + 1).astype(np.int32)
    areas = xp.zeros(len(chosen), np.int32)
    backend.launch(paint_polygons, len(chosen), backend.to_device(chosen), backend.to_device(numbers), found.fields, found.polygons, found.counts, shape[1] / image.fine.shape[1], shape[2] / image.fine.shape[2], labels, areas)
    return labels
