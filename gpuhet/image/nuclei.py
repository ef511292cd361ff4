"""Find the nuclei in raw images of a DNA stain."""

from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.device import Device, get_backend
from gpuhet.image.arrays import as_pixels, check_image, map_images
from gpuhet.image.debris import select_nuclei
from gpuhet.image.diameter import guess_diameter
from gpuhet.image.outlines import find_outlines, prepare
from gpuhet_kernels.polygons import paint_polygons


def segment_nuclei(image: Any, *, diameter: float | None = None, device: Device = "auto") -> Any:
    backend = get_backend(device)

    def stage(batch):
        batch = as_pixels(batch)
        if diameter is not None:
            return find_nuclei(backend, batch, diameter)
        labels = backend.xp.zeros(batch.shape, np.int32)
        for k, d in enumerate(estimate_diameter(backend, batch)):
            if np.isfinite(d):
                labels[k : k + 1] = find_nuclei(backend, batch[k : k + 1], d)
        return labels

    return map_images(backend, stage, check_image(image, "image"))


def find_nuclei(backend: Backend, batch: Array, diameter: float) -> Array:
    xp = backend.xp
    image = prepare(backend, batch, float(diameter))
    found = find_outlines(backend, image)
    labels = xp.zeros(batch.shape, np.int32)
    if not len(found.fields):
        return labels
    chosen = xp.flatnonzero(select_nuclei(backend, image, found))
    chosen = chosen[xp.argsort(found.fields[chosen] * len(found.fields) + chosen)]
    while True:
        fields = found.fields[chosen]
        numbers = (xp.arange(len(chosen)) - xp.searchsorted(fields, fields) + 1).astype(np.int32)
        areas = xp.zeros(len(chosen), np.int32)
        backend.launch(
            paint_polygons,
            len(chosen),
            chosen,
            numbers,
            found.fields,
            found.polygons,
            found.counts,
            batch.shape[1] / image.fine.shape[1],
            batch.shape[2] / image.fine.shape[2],
            labels,
            areas,
        )
        if areas.all():
            return labels
        chosen = chosen[areas > 0]
        labels.fill(0)


def estimate_diameter(backend: Backend, batch: Array) -> npt.NDArray[np.float64]:
    out = guess_diameter(backend, batch)
    for k, d in enumerate(out):
        if np.isfinite(d):
            areas = backend.to_host(find_nuclei(backend, batch[k : k + 1], d))
            areas = np.bincount(areas.ravel())[1:]
            out[k] = 2 * np.sqrt(np.median(areas) / np.pi) if len(areas) else np.nan
    return out
