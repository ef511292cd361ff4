"""Features as a user would assemble them from Nyxus, OpenCV and NumPy.

The tests take scikit-image's slower regionprops as the definition of shape and intensity.
"""

from functools import cache
from math import comb

import cv2
import numpy as np
import pandas as pd
from scipy import ndimage
from skimage.measure import regionprops_table

SIGMAS = (1.0, 2**0.5, 2.0, 2**1.5)
ANGLES = range(0, 180, 20)
RINGS = 5
SHAPE = {
    "perimeter": "nucleus_perimeter",
    "axis_major_length": "nucleus_major_axis",
    "axis_minor_length": "nucleus_minor_axis",
    "eccentricity": "nucleus_eccentricity",
    "orientation": "nucleus_orientation",
    "solidity": "nucleus_solidity",
}
INTENSITY = {
    "intensity_mean": "mean",
    "intensity_std": "sd",
    "intensity_min": "min",
    "intensity_max": "max",
}
NYXUS_SHAPE = {
    "AREA_PIXELS_COUNT": "nucleus_area",
    "CENTROID_Y": "centroid_y",
    "CENTROID_X": "centroid_x",
    "PERIMETER": "nucleus_perimeter",
    "MAJOR_AXIS_LENGTH": "nucleus_major_axis",
    "MINOR_AXIS_LENGTH": "nucleus_minor_axis",
    "ECCENTRICITY": "nucleus_eccentricity",
    "ORIENTATION": "nucleus_orientation",
    "SOLIDITY": "nucleus_solidity",
}
NYXUS_INTENSITY = {
    "MEAN": "mean",
    "STANDARD_DEVIATION": "sd",
    "INTEGRATED_INTENSITY": "total",
    "MIN": "min",
    "MAX": "max",
}


def shape_table(nuclei, *, full=True):
    """regionprops' shape features, indexed by label and under gpuhet's names."""
    names = {"area": "nucleus_area", "centroid-0": "centroid_y", "centroid-1": "centroid_x"}
    properties = ["label", "area", "centroid", *(SHAPE if full else ())]
    table = pd.DataFrame(regionprops_table(nuclei, properties=properties))
    return table.rename(columns=names | SHAPE).set_index("label")


def intensity_table(images, labels, compartment):
    """regionprops' intensity features, in one pass for all the markers."""
    stack = np.stack(list(images.values()), axis=-1)
    found = regionprops_table(labels, stack, properties=["label", "area", *INTENSITY])
    columns = {f"{compartment}_area": found["area"]}
    for channel, marker in enumerate(images):
        prefix = f"{marker}_{compartment}"
        for theirs, ours in INTENSITY.items():
            columns[f"{prefix}_{ours}"] = found.get(f"{theirs}-{channel}", found.get(theirs))
        columns[f"{prefix}_total"] = columns[f"{prefix}_mean"] * found["area"]
    return pd.DataFrame(columns, index=pd.Index(found["label"], name="label"))


@cache
def _nyxus(*names):
    from nyxus import Nyxus

    return Nyxus(list(names), n_feature_calc_threads=1)


def nyxus_table(images, labels, compartment, *, shape=False):
    """Nyxus's intensity features, and with `shape` those of the nuclei. It takes whole numbers."""
    tables = []
    for marker, image in images.items():
        names = {key: f"{marker}_{compartment}_{name}" for key, name in NYXUS_INTENSITY.items()}
        if not tables:
            names |= NYXUS_SHAPE if shape else {"AREA_PIXELS_COUNT": f"{compartment}_area"}
        whole = np.maximum(image + 0.5, 0).astype(np.uint32) if image.dtype.kind == "f" else image
        table = _nyxus(*names).featurize(whole, labels)
        table.index = table["ROI_label"].astype(int)
        tables.append(table[list(names)].rename(columns=names))
    return pd.concat(tables, axis=1).sort_index()


class Pixels:
    """The pixels of all the nuclei, sorted by label, with each nucleus's second moments."""

    def __init__(self, nuclei):
        y, x = np.nonzero(nuclei)
        order = np.argsort(nuclei[y, x], kind="stable")
        self.y, self.x = y[order], x[order]
        self.labels, self.starts, self.areas = np.unique(
            nuclei[self.y, self.x], return_index=True, return_counts=True
        )
        self.dy = self.y - self.spread(self.mean(self.y))
        self.dx = self.x - self.spread(self.mean(self.x))
        self.yy, self.xx = self.mean(self.dy**2), self.mean(self.dx**2)
        self.xy = self.mean(self.dx * self.dy)

    def mean(self, values):
        return np.add.reduceat(values, self.starts) / self.areas

    def spread(self, per_nucleus):
        return np.repeat(per_nucleus, self.areas)


def radial_table(images, pixels):
    """Relative means in overlapping rings of each nucleus's fitted ellipse."""
    yy, xx, xy = map(pixels.spread, (pixels.yy + 1 / 12, pixels.xx + 1 / 12, pixels.xy))
    dy, dx = pixels.dy, pixels.dx
    radius = np.sqrt((xx * dy**2 - 2 * xy * dx * dy + yy * dx**2) / (xx * yy - xy**2)) / 2
    position = np.clip(radius * RINGS - 0.5, 0, RINGS - 1)
    columns = {}
    for ring in range(RINGS):
        share = np.maximum(1 - np.abs(position - ring), 0)
        weight = np.maximum(pixels.mean(share), 1e-12)
        for marker, image in images.items():
            signal = pixels.mean(share * image[pixels.y, pixels.x])
            columns[f"{marker}_radial_{ring + 1}"] = signal / weight
    for marker in images:
        names = [f"{marker}_radial_{ring + 1}" for ring in range(RINGS)]
        level = np.maximum(np.abs([columns[name] for name in names]).mean(0), 1e-30)
        columns |= {name: columns[name] / level for name in names}
    return pd.DataFrame(columns, index=pixels.labels)


def derivative_taps(sigma, order):
    """SciPy's Gaussian derivative, as OpenCV takes a filter."""
    impulse = np.pad([1.0], int(4 * sigma + 0.5))
    return ndimage.gaussian_filter1d(impulse, sigma, order=order, mode="constant")[::-1].astype(
        "f4"
    )


def texture_table(images, pixels, diameter=None):
    """Gaussian derivatives by OpenCV's separable filters, steered to each major axis."""
    axis = 0.5 * np.arctan2(2 * pixels.xy, pixels.xx - pixels.yy)
    directions = [
        [pixels.spread(part(axis + np.radians(angle)).astype("f4")) for part in (np.cos, np.sin)]
        for angle in ANGLES
    ]
    zoom = max((diameter or 0) / 24, 1)
    flat = np.ravel_multi_index((pixels.y, pixels.x), next(iter(images.values())).shape)
    columns = {}
    for marker, image in images.items():
        # A truncated even filter does not quite sum to zero, so take the typical level off.
        image = image.astype("f4") - np.float32(image.take(flat).mean())
        for scale, sigma in enumerate(zoom * sigma for sigma in SIGMAS):
            taps = [derivative_taps(sigma, order) for order in range(4)]
            for order in (1, 2, 3):
                basis = [
                    cv2.sepFilter2D(
                        image, -1, taps[order - k], taps[k], borderType=cv2.BORDER_REFLECT
                    ).take(flat)
                    * (comb(order, k) * sigma**order)
                    for k in range(order + 1)
                ]
                for angle, (c, s) in zip(ANGLES, directions, strict=True):
                    response, power = basis[0], s
                    for partial in basis[1:]:  # Horner's rule
                        response, power = response * c + partial * power, power * s
                    size = np.abs(response)
                    name = f"{marker}_texture_s{scale + 1}_a{angle:03}_d{order}"
                    columns[f"{name}_mean"] = pixels.mean(size)
                    columns[f"{name}_rms"] = np.sqrt(pixels.mean(size * size))
                    columns[f"{name}_peak"] = np.maximum.reduceat(size, pixels.starts)
    return pd.DataFrame(columns, index=pixels.labels)


def measure_field(
    images,
    nuclei,
    bodies=None,
    features=("intensity", "shape", "radial", "texture"),
    diameter=None,
    *,
    nyxus=False,
):
    """One field's cell table, by Nyxus or by regionprops.

    It lacks bending energies, the cell's shape, correlations and crowding, and so does less work.
    """
    if not nuclei.any():
        return pd.DataFrame({"label": np.zeros(0, int)})
    if nyxus:
        tables, summarise = [nyxus_table(images, nuclei, "nucleus", shape=True)], nyxus_table
    else:
        tables, summarise = [shape_table(nuclei, full="shape" in features)], intensity_table
        if "intensity" in features:
            tables.append(summarise(images, nuclei, "nucleus").drop(columns="nucleus_area"))
    if "intensity" in features and bodies is not None:
        tables.append(summarise(images, np.where(nuclei, 0, bodies), "cytoplasm"))
        tables.append(summarise(images, bodies, "cell"))
    if "radial" in features or "texture" in features:
        pixels = Pixels(nuclei)
        if "radial" in features:
            tables.append(radial_table(images, pixels))
        if "texture" in features:
            tables.append(texture_table(images, pixels, diameter))
    return pd.concat(tables, axis=1).rename_axis("label").copy().reset_index()
