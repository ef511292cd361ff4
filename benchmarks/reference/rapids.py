"""Images to features on a GPU, as a user would assemble them from cuCIM and CuPy.

Fields are laid end to end in one tall image, so that each call does many. cuCIM 26.10 has no
watershed, so each pixel of a mask goes to its nearest seed. The features are those of `features`.
"""

from math import comb

import cupy as cp
import pandas as pd
from cucim.core.operations.morphology import distance_transform_edt
from cucim.skimage import filters, measure, restoration, segmentation
from cupyx.scipy import ndimage

from benchmarks.reference.features import ANGLES, INTENSITY, RINGS, SHAPE, SIGMAS

FIELDS_AT_ONCE = 16
SHRINK = 4  # ImageJ's, for a ball of 30 to 100 pixels


def segment(dna, stain, diameter):
    smooth = filters.gaussian(dna, sigma=diameter / 20, preserve_range=True)
    mask = smooth > filters.threshold_otsu(smooth)
    distance = distance_transform_edt(mask)
    window = 2 * max(round(diameter / 2.5), 1) + 1
    tops = (distance == ndimage.maximum_filter(distance, window)) & (distance > diameter / 9)
    seeds = measure.label(ndimage.maximum_filter(tops, 3) & mask)  # joins the pixels of a ridge
    nuclei = segmentation.expand_labels(seeds, diameter) * mask
    smooth = filters.gaussian(stain, sigma=diameter / 14, preserve_range=True)
    stained = (smooth > filters.threshold_triangle(smooth)) | (nuclei > 0)
    return nuclei, segmentation.expand_labels(nuclei, 3 * diameter) * stained


def region_columns(images, nuclei, bodies):
    columns = measure.regionprops_table(nuclei, properties=["area", "centroid", *SHAPE])
    stack = cp.stack(list(images.values()), axis=-1)
    compartments = {"nucleus": nuclei, "cytoplasm": bodies * (nuclei == 0), "cell": bodies}
    for compartment, labels in compartments.items():
        table = measure.regionprops_table(labels, stack, properties=["area", *INTENSITY])
        for name, values in table.items():  # the last nuclei may have no cytoplasm
            missing = len(columns["area"]) - len(values)
            columns[f"{compartment}_{name}"] = cp.pad(values, (0, missing)) if missing else values
    return columns


def pixel_columns(images, nuclei, diameter):
    """Radial profiles and steered Gaussian derivatives, over the pixels of the nuclei."""
    y, x = cp.nonzero(nuclei)
    owner = nuclei[y, x] - 1
    areas = cp.bincount(owner)

    def total(values, how=cp.add):  # (..., pixels) to (..., nuclei)
        sums = cp.zeros((*values.shape[:-1], len(areas)), cp.float32)
        how.at(sums, (..., owner), values.astype(cp.float32, copy=False))
        return sums

    dy, dx = (along - (total(along) / areas)[owner] for along in (y, x))
    yy, xx, xy = ((total(product) / areas)[owner] for product in (dy * dy, dx * dx, dx * dy))
    turns = 0.5 * cp.arctan2(2 * xy, xx - yy) + cp.radians(cp.asarray(list(ANGLES)))[:, None]
    cos, sin = cp.cos(turns).astype(cp.float32), cp.sin(turns).astype(cp.float32)
    yy, xx = yy + 1 / 12, xx + 1 / 12
    radius = cp.sqrt((xx * dy**2 - 2 * xy * dx * dy + yy * dx**2) / (xx * yy - xy**2)) / 2
    position = cp.clip(radius * RINGS - 0.5, 0, RINGS - 1)
    shares = cp.maximum(1 - cp.abs(position - cp.arange(RINGS)[:, None]), 0)

    blocks = []
    for image in images.values():
        rings = total(shares * image[y, x]) / cp.maximum(total(shares), 1e-12)
        blocks.append(rings / cp.maximum(cp.abs(rings).mean(axis=0), 1e-30))
        for sigma in (max(diameter / 24, 1) * sigma for sigma in SIGMAS):
            rows = [ndimage.gaussian_filter1d(image, sigma, axis=1, order=k) for k in range(4)]
            for order in (1, 2, 3):
                response, power = 0, 1
                for k in range(order + 1):
                    partial = ndimage.gaussian_filter1d(rows[order - k], sigma, axis=0, order=k)
                    weight = comb(order, k) * sigma**order
                    response, power = response * cos + partial[y, x] * weight * power, power * sin
                size = cp.abs(response)
                blocks += [total(size) / areas, cp.sqrt(total(size * size) / areas)]
                blocks.append(total(size, cp.maximum))
    return cp.concatenate(blocks).astype(cp.float32)


def measure_images(images, diameter):
    """A table for host (field, y, x) batches by marker, the nuclear one first."""
    tables = []
    for first in range(0, len(next(iter(images.values()))), FIELDS_AT_ONCE):
        flat = {}
        for marker, batch in images.items():
            raw = cp.asarray(batch[first : first + FIELDS_AT_ONCE]).reshape(-1, batch.shape[2])
            raw = raw.astype(cp.float32)
            flat[marker] = raw - restoration.rolling_ball(
                raw, radius=5 * diameter, downscale=SHRINK
            )
        dna, *others = flat.values()
        nuclei, bodies = segment(dna, sum(others), diameter)
        regions = region_columns(flat, nuclei, bodies)
        values = cp.stack([column.astype(cp.float32) for column in regions.values()])
        values = cp.concatenate([values, pixel_columns(flat, nuclei, diameter)])
        tables.append(pd.DataFrame(cp.asnumpy(values).T))
    return pd.concat(tables, ignore_index=True)
