"""The image stages on a tiny field, so that `compiling_ahead` has their kernels compiled."""

from typing import Any

import numpy as np

from gpuhet.features.measure import measure
from gpuhet.image.bodies.segment import segment_cells
from gpuhet.image.nuclei.find import segment_nuclei

DIAMETER = 16  # pixels


def _field() -> tuple[Any, Any]:
    """A float32 image, as a run's stages see it, of a grid of discs; and their labels."""
    y, x = np.indices((8 * DIAMETER, 8 * DIAMETER))
    (row, dy), (column, dx) = np.divmod(y, 2 * DIAMETER), np.divmod(x, 2 * DIAMETER)
    inside = np.hypot(dy - DIAMETER, dx - DIAMETER) < DIAMETER / 2
    noise = np.random.default_rng(0).normal(size=inside.shape)
    return (100 * inside + noise).astype(np.float32), inside * (4 * row + column + 1)


def rehearse_patterns() -> None:
    image, labels = _field()
    families = ["radial", "spots", "cooccurrence", "granularity"]
    measure({"a": image}, labels, labels, features=families, device="cpu")


def rehearse_features() -> None:
    image, labels = _field()
    families = ["intensity", "shape"]
    measure({"a": image, "b": image}, labels, labels, features=families, device="cpu")


def rehearse_cells() -> None:
    image, labels = _field()
    segment_cells(labels, image, diameter=DIAMETER, device="cpu")


def rehearse_nuclei() -> None:
    segment_nuclei(_field()[0], diameter=DIAMETER, device="cpu")


# The last stage first.
IMAGE_REHEARSALS = (rehearse_patterns, rehearse_features, rehearse_cells, rehearse_nuclei)
