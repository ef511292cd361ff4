import numpy as np
import pytest

from gpuhet import InputError, segment_cells, segment_nuclei, simulate_field
from gpuhet.backend.device import get_backend
from gpuhet.image.bodies.segment import match_nuclei
from gpuhet.image.corrections.flatten import (
    correct_illumination,
    estimate_illumination,
    flatten_background,
)
from gpuhet.pipeline.images.recipe import Recipe
from gpuhet.pipeline.images.stages import segment

MARKERS = ("DNA", "A", "B", "wall")
DIAMETER = 15.37


@pytest.fixture(scope="module")
def raw():
    fields = [
        simulate_field(45, shape=(230, 250), markers=MARKERS[1:], vignetting=0.7, seed=seed)
        for seed in range(24)
    ]
    return {marker: np.stack([field.images[marker] for field in fields]) for marker in MARKERS}


def test_the_public_stages_give_exactly_what_a_run_does(raw, device):
    sized = {"diameter": DIAMETER, "device": device}
    lights = {marker: estimate_illumination(raw[marker], **sized) for marker in MARKERS}
    assert lights["DNA"] is not None
    lit = {m: correct_illumination(raw[m][:3], lights[m], device=device) for m in MARKERS}
    nuclei = segment_nuclei(lit["DNA"], **sized)
    cells = segment_cells(nuclei, {m: lit[m] for m in "AB"}, membrane=lit["wall"], **sized)

    backend = get_backend(device)
    stains, radius = dict(zip(MARKERS, MARKERS, strict=True)), round(5 * DIAMETER, 2)
    recipe = Recipe(stains, (), DIAMETER, radius, 0, lights, MARKERS[1:], None, (), membrane="wall")
    run = segment(backend, recipe, {m: backend.to_device(raw[m][:3]) for m in MARKERS})
    np.testing.assert_array_equal(backend.to_host(run.bodies), cells)
    np.testing.assert_array_equal(backend.to_host(run.nuclei), match_nuclei(nuclei, cells))
    flat = flatten_background(lit["A"], **sized)
    np.testing.assert_array_equal(backend.to_host(run.flat["A"]), flat)


def test_an_illumination_for_other_images_is_refused(raw):
    light = estimate_illumination(raw["DNA"], diameter=DIAMETER)
    with pytest.raises(InputError, match=r"is for \(230, 250\)"):
        correct_illumination(raw["DNA"][0, :100], light)
    with pytest.raises(InputError, match="estimate_illumination"):
        correct_illumination(raw["DNA"][0], np.ones((230, 250)))
