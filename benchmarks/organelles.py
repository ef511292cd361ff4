"""Simulated fields in which a stain changes its pattern, while each cell keeps its total signal."""

import numpy as np
from scipy import ndimage

from gpuhet.simulation.fields import record, simulate_field

DIAMETER = 32  # pixels, of the nuclei
LEVEL = 200  # photoelectrons a pixel, in a typical cell
TUBE_STEPS = 60  # of half a pixel
# Each change, as the pattern of the controls and that of the treated cells.
CHANGES = {
    "fragmented mitochondria": ("tubes", "fragments"),
    "added foci": ("even", "foci"),
    "vesicles gather at the nucleus": ("vesicles", "perinuclear"),
    "recruitment to the membrane": ("even", "membrane"),
}


def _scatter(weights, count, rng):
    """(2, count) places, drawn in proportion to `weights`."""
    chosen = rng.choice(weights.size, count, p=weights.ravel() / weights.sum())
    return np.array(np.unravel_index(chosen, weights.shape), float)


def _tubes(cytoplasm, rng):
    """(2, tubes, steps) places along gently bending paths."""
    count = 1 + rng.poisson(cytoplasm.sum() / 150)
    angles = rng.uniform(0, 2 * np.pi, (count, 1))
    angles = angles + rng.normal(0, 0.06, (count, TUBE_STEPS)).cumsum(axis=1)
    paths = 0.5 * np.array([np.sin(angles), np.cos(angles)]).cumsum(axis=2)
    return _scatter(cytoplasm, count, rng)[..., None] + paths - paths.mean(axis=2, keepdims=True)


def _draw(places, mask):
    edges = [np.arange(size + 1) - 0.5 for size in mask.shape]
    counts = np.histogram2d(*places.reshape(2, -1), edges)[0]
    return ndimage.gaussian_filter(counts * mask, 0.8)


def _structure(pattern, nucleus, cell, rng):
    """Where the signal that is not diffuse lies in one cell, and its share of all."""
    cytoplasm = cell & ~nucleus
    if pattern == "even" or not cytoplasm.any():
        return cell, 0.0
    if pattern == "foci":
        count = 1 + rng.poisson(5)
        return _draw(_scatter(nucleus, count, rng), nucleus), count * 40 / cell.sum()
    if pattern == "membrane":
        return cell & ~ndimage.binary_erosion(cell, iterations=2), 0.05
    if pattern in ("tubes", "fragments"):
        places = _tubes(cytoplasm, rng)
        return _draw(places if pattern == "tubes" else places[..., 6::12], cytoplasm), 0.6
    depth = ndimage.distance_transform_edt(~nucleus) if pattern == "perinuclear" else 0
    return _draw(_scatter(cytoplasm * np.exp(-depth / 8), 5 + rng.poisson(20), rng), cytoplasm), 0.4


def organelle_field(pattern, seed, *, n_cells=30, shape=(512, 512)):
    """The images of "DNA" and "stain" as a camera gives them, the nuclei and the cells."""
    field = simulate_field(n_cells, shape=shape, diameter=DIAMETER, markers=(), seed=seed)
    rng, light = np.random.default_rng([seed, 1]), np.zeros(shape, np.float32)
    grain = 1 + 0.6 * ndimage.gaussian_filter(rng.normal(size=shape), 2)  # its SD is 8%
    for label, box in enumerate(ndimage.find_objects(field.bodies), start=1):
        if box is None:
            continue
        cell, level = field.bodies[box] == label, LEVEL * rng.lognormal(0, 0.3)
        structure, share = _structure(pattern, field.nuclei[box] == label, cell, rng)
        for part, weight in ((cell * grain[box], 1 - share), (structure * cell, share)):
            light[box] += level * cell.sum() * weight * part / max(part.sum(), 1e-9)
    images = {"DNA": field.images["DNA"], "stain": record(light, rng, blur=0, vignetting=0)}
    return images, field.nuclei, field.bodies


def separation(control, treated):
    """For each column, the difference of the means in pooled standard deviations of the cells."""
    pooled = np.sqrt((control.var() + treated.var()) / 2)
    common = (control.notna().mean() > 0.9) & (treated.notna().mean() > 0.9)
    return ((treated.mean() - control.mean()) / pooled)[common].dropna()
