import numpy as np
import pytest

from gpuhet import simulate_field
from gpuhet.backend.cpu import CpuBackend
from gpuhet.image.corrections.illumination import (
    GRID,
    divide_light,
    estimate_flat_field,
    relative_light,
    summarise_lighting,
)
from gpuhet.simulation.fields import lighting

SHAPE = (320, 384)


def fields(count, vignetting):
    made = (simulate_field(70, shape=SHAPE, vignetting=vignetting, seed=i) for i in range(count))
    return np.stack([field.images["DNA"] for field in made])


def estimate(batch):
    return estimate_flat_field(summarise_lighting(CpuBackend(), batch, 16))


@pytest.fixture(scope="module")
def uneven():
    return fields(40, 0.45)


def test_the_light_is_recovered(uneven):
    truth = lighting((GRID * 10, GRID * 12), 0.45).reshape(GRID, 10, GRID, 12).mean((1, 3))
    assert np.abs(relative_light(estimate(uneven)) / (truth / truth.mean()) - 1).mean() < 0.03


def test_correction_leaves_even_light_on_every_backend(uneven, backend):
    corrected = divide_light(backend, backend.to_device(uneven), estimate(uneven))
    assert estimate(backend.to_host(corrected)) is None


def test_even_light_and_few_fields_give_no_correction(uneven):
    assert estimate(fields(40, 0)) is None
    assert estimate(uneven[:5]) is None
