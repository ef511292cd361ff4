"""Features as a user would assemble them from scikit-image, SciPy, Nyxus and cp_measure."""

from math import comb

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


def texture_table(images, pixels, diameter=None):
    """SciPy's Gaussian derivatives, with the passes along y shared, steered to each major axis."""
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
            along_y = [ndimage.gaussian_filter1d(image, sigma, 0, order) for order in range(4)]
            for order in (1, 2, 3):
                basis = [
                    ndimage.gaussian_filter1d(along_y[k], sigma, 1, order - k).take(flat)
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
    images, nuclei, bodies=None, features=("intensity", "shape", "radial", "texture"), diameter=None
):
    """One field's cell table. It lacks the bending energies, which no peer computes."""
    if not nuclei.any():
        return pd.DataFrame({"label": np.zeros(0, int)})
    tables = [shape_table(nuclei, full="shape" in features)]
    if "intensity" in features:
        tables.append(intensity_table(images, nuclei, "nucleus").drop(columns="nucleus_area"))
        if bodies is not None:
            tables.append(intensity_table(images, np.where(nuclei, 0, bodies), "cytoplasm"))
            tables.append(intensity_table(images, bodies, "cell"))
    if "radial" in features or "texture" in features:
        pixels = Pixels(nuclei)
        if "radial" in features:
            tables.append(radial_table(images, pixels))
        if "texture" in features:
            tables.append(texture_table(images, pixels, diameter))
    return pd.concat(tables, axis=1).rename_axis("label").copy().reset_index()
