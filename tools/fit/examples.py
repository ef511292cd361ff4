"""What the fit sees: the images that are not held out, altered copies of them, and simulations."""

from collections import Counter
from dataclasses import dataclass, replace

import cv2
import numpy as np

from benchmarks.accuracy import drawn_cells, drawn_nuclei, median_diameter
from gpuhet import segment_nuclei, simulate_field
from gpuhet.image.corrections.flatten import flatten_background
from gpuhet.image.nuclei.diameter import guess_diameters
from gpuhet.image.nuclei.find import estimate_diameter
from tools.fit.objective import BACKEND
from tools.fit.synthetic import blur, empty_field, glow, lobed_field

# Each source's share of the objective, which its images divide equally.
SHARES = {
    "bbbc039": 0.22,
    "dsb2018": 0.42,
    "nih3t3": 0.12,
    "altered": 0.12,
    "lobed": 0.08,
    "simulated": 0.04,
    "empty": 0.1,
    "cil6843": 0.15,
    "simulated cells": 0.1,
}
ALTERED_PER_SET = 14
CROP = 10  # nuclear diameters a side, for altered copies
FIRST_SEED = 10_000  # tests and benchmarks simulate with smaller seeds


@dataclass(frozen=True)
class Example:
    """One field and its answer."""

    source: str
    image: np.ndarray  # (1, y, x) float32: DNA, or for cells a stain without its background
    truth: np.ndarray  # (y, x) int32
    diameter: float
    nuclei: np.ndarray | None = None  # (1, y, x) int32: what cells grow from
    weight: float = 0.0


def _weighted(examples):
    counts = Counter(example.source for example in examples)
    return [replace(e, weight=SHARES[e.source] / counts[e.source]) for e in examples]


def _example(source, image, truth, diameter=None):
    batch = np.ascontiguousarray(image[None], np.float32)
    diameter = diameter or estimate_diameter(BACKEND, batch) or median_diameter(truth)
    return Example(source, batch, np.ascontiguousarray(truth, np.int32), diameter)


def _alter(example, kind, rng):
    """A crop of an annotated field, as a worse microscope or another sample would give it."""
    diameter, side = example.diameter, max(int(CROP * example.diameter), 200)
    centre = rng.choice(np.argwhere(example.truth))
    top, left = np.clip(centre - side // 2, 0, np.maximum(np.array(example.truth.shape) - side, 0))
    window = np.s_[top : top + side, left : left + side]
    image, truth = example.image[0][window], example.truth[window]
    image = image - np.median(image[truth == 0])
    contrast = np.median(image[truth > 0])
    if kind == "dimmed":  # half of the nuclei, as a dim subpopulation
        dim = np.r_[False, rng.random(truth.max()) < 0.5][truth]
        near, far = blur(dim, diameter / 12), blur(truth > 0, diameter / 12)
        image = image * (1 - 0.7 * near / (far + 1e-3))
    elif kind == "noisy":
        image = image + rng.normal(0, contrast * min(diameter / 90, 0.5), image.shape)
    elif kind == "blurred":
        image = blur(image, diameter / 14) + rng.normal(0, contrast / 50, image.shape)
    elif kind == "shrunk" and diameter > 10:
        size, diameter = [round(n * 10 / diameter) for n in image.shape[::-1]], 10
        image = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
        truth = cv2.resize(truth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    elif kind == "glowing":
        image = image + 3 * contrast * glow(rng, image.shape)
    elif kind == "larger":  # than the rest of the plate, whose diameter a run uses
        diameter *= 0.7
    elif kind == "smaller":
        diameter *= 1.3
    return _example("altered", image, truth, diameter)


def nuclei_examples(data, sets):
    """Fields with drawn or simulated nuclei."""
    rng, examples = np.random.default_rng(FIRST_SEED), []
    kinds = ("dimmed", "noisy", "blurred", "shrunk", "glowing", "larger", "smaller")
    for name in sets:
        real = [_example(name, *pair) for pair in drawn_nuclei(data, name, held_out=False)]
        chosen = rng.integers(len(real), size=ALTERED_PER_SET)
        examples += real + [_alter(real[i], kinds[k % 7], rng) for k, i in enumerate(chosen)]
    examples += [_example("lobed", *lobed_field(FIRST_SEED + k)) for k in range(9)]
    for k, diameter in enumerate((8, 12, 16, 16, 24, 40)):
        shape, seed = (13 * diameter,) * 2, FIRST_SEED + k
        field = simulate_field(40, shape=shape, diameter=diameter, touching=0.4, seed=seed)
        examples.append(_example("simulated", field.images["DNA"], field.nuclei))
    return _weighted(examples)


def debris_examples(data):
    """Fields that only show where nuclei are not: empty ones, and those with drawn cells."""
    examples = [
        _example("cil6843", dna, cells) for dna, _, cells in drawn_cells(data, held_out=False)
    ]
    for k in range(200):
        image = empty_field(FIRST_SEED + k)
        for diameter in (*guess_diameters(BACKEND, image[None])[0], 6 * 1.8 ** (k % 6)):
            examples.append(_example("empty", image, np.zeros(image.shape), diameter))
    return _weighted(examples)


def cut_in_two(example):
    """An example of cells in which every tenth nucleus has been cut, as a lobed one may be."""
    nuclei, rng = example.nuclei.copy(), np.random.default_rng(FIRST_SEED)
    for label in range(5, nuclei.max() + 1, 10):
        _, y, x = np.nonzero(nuclei == label)
        along = rng.normal() * y + rng.normal() * x
        beyond = along > np.quantile(along, rng.uniform(0.3, 0.5))
        nuclei[0, y[beyond], x[beyond]] = nuclei.max() + 1
    return replace(example, nuclei=nuclei, weight=example.weight / 4)


def cell_examples(data):
    """Fields with drawn or simulated cells, and the nuclei that gpuhet finds in them."""
    fields = [("cil6843", *field) for field in drawn_cells(data, held_out=False)]
    for k, (n_cells, diameter) in enumerate([(170, 20), (170, 14), (60, 24), (120, 17)] * 3):
        shape, touching = (22 * diameter,) * 2, (0.15, 0.3, 0.5)[k % 3]
        marker = "marker"[: 5 + k // 4 % 2]  # a name's length sets how bright the nucleus is
        field = simulate_field(
            n_cells,
            shape=shape,
            diameter=diameter,
            markers=[marker],
            touching=touching,
            seed=FIRST_SEED + k,
        )
        fields.append(("simulated cells", field.images["DNA"], field.images[marker], field.bodies))
    examples = []
    for source, dna, stain, truth in fields:
        nuclei = segment_nuclei(dna[None], device="cpu")
        diameter = median_diameter(nuclei)
        flat = flatten_background(stain[None], diameter=diameter, device="cpu")
        examples.append(Example(source, flat, truth, diameter, nuclei))
    return _weighted(examples)
