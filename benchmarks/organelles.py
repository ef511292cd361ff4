"""Simulated fields in which a stain changes its pattern, while each cell keeps its total signal.

`python -m benchmarks.organelles` compares Pearson's correlation with Manders' coefficients.
"""

import numpy as np
import pandas as pd
from scipy import ndimage

from gpuhet import measure
from gpuhet.simulation.fields import BACKGROUND, OFFSET, record, simulate_field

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


def _cargo_and_organelle(change, treated, cytoplasm, rng):
    """The places of two stains in one cell."""
    if change == "the organelle gains vesicles without cargo":
        cargo = _scatter(cytoplasm, 10, rng)
        return cargo, np.c_[cargo, _scatter(cytoplasm, 30 if treated else 10, rng)]
    spread = 0.8 if change == "cargo enters vesicles, whose number varies widely" else 0.2
    count, organelles = 3 + (np.array([15, 20]) * rng.lognormal(0, spread, 2)).astype(int)
    organelle = _scatter(cytoplasm, organelles, rng)
    if change == "cargo moves onto tubes":
        organelle = _tubes(cytoplasm, rng).reshape(2, -1)
    bound = rng.choice(organelle, rng.binomial(count, 0.6 if treated else 0.2), axis=1)
    return np.c_[bound, _scatter(cytoplasm, count - bound.shape[1], rng)], organelle


def colocalisation(change, treated, seed):
    """Each whole cell's correlation, and Manders' coefficients with CellProfiler's thresholds."""
    field = simulate_field(30, diameter=DIAMETER, markers=(), seed=seed)
    rng, light = np.random.default_rng([seed, 1]), np.zeros((2, *field.bodies.shape), np.float32)
    labels = measure({}, field.nuclei, field.bodies).query("~on_edge")["label"]
    for label in labels:
        cell = field.bodies == label
        cytoplasm = cell & (field.nuclei == 0)
        for stain, places in zip(
            light, _cargo_and_organelle(change, treated, cytoplasm, rng), strict=True
        ):
            share, structure = rng.uniform(0.5, 0.95), _draw(places, cytoplasm) * cell
            pattern = (1 - share) * cell + share * cell.sum() * structure / structure.sum()
            stain += LEVEL * rng.lognormal(0, 0.3) * pattern
    images = [record(stain, rng, blur=0, vignetting=0) - (BACKGROUND + OFFSET) for stain in light]
    rows = []
    for label in labels:
        a, b = (image[field.bodies == label] for image in images)
        in_a, in_b = a >= 0.15 * a.max(), b >= 0.15 * b.max()
        manders = a[in_a & in_b].sum() / a[in_a].sum(), b[in_a & in_b].sum() / b[in_b].sum()
        rows.append((np.corrcoef(a, b)[0, 1], *manders))
    return pd.DataFrame(rows, columns=["Pearson", "M1", "M2"])


def main():
    print("| Change | Pearson | M1 | M2 |\n" + "| --- " * 4 + "|")
    for change in (
        "cargo enters vesicles",
        "cargo enters vesicles, whose number varies widely",
        "cargo moves onto tubes",
        "the organelle gains vesicles without cargo",
    ):
        groups = (pd.concat(colocalisation(change, k, 6 * k + i) for i in range(6)) for k in (0, 1))
        print(f"| {change} |", *(f"{shift:.1f} |" for shift in separation(*groups).abs()))


if __name__ == "__main__":
    main()
