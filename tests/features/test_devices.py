import numpy as np
import pytest
from skimage.segmentation import expand_labels

from gpuhet.backend.device import get_backend
from gpuhet.features.dictionary import FAMILIES
from gpuhet.features.measure import measure
from gpuhet.simulation.fields import simulate_field
from tests.features.scenes import assert_close, awkward_labels, ellipse, measure_on, speckle


def test_a_run_of_pixels_wider_than_a_warp_and_a_cell_on_the_edge(backend):
    nuclei = np.zeros((14, 90), np.int32)
    nuclei[11:, 14:49] = 1
    nuclei[12, 20:23] = 0
    nuclei[1:3, 88:] = 2
    images = {"a": speckle(nuclei.shape), "b": speckle(nuclei.shape, 1)}
    scene = images, nuclei, expand_labels(nuclei, 3)
    assert_close(measure_on(backend, *scene), measure_on(get_backend("cpu"), *scene), 1e-4)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_every_pixel_type_gives_the_same_on_every_backend(backend, dtype):
    nuclei = awkward_labels()
    bodies, image = expand_labels(nuclei, 3), speckle(nuclei.shape, dtype=np.uint8)
    expected = measure_on(get_backend("cpu"), {"a": image.astype(np.uint16)}, nuclei, bodies)
    found = measure_on(backend, {"a": image.astype(dtype)}, nuclei, bodies)
    assert_close(found, expected, 1e-3, 1e-4)


@pytest.mark.gpu
@pytest.mark.large
@pytest.mark.parametrize(("diameter", "n_cells"), [(15, 800), (30, 200), (90, 20)])
def test_the_gpu_agrees_with_the_cpu(diameter, n_cells):
    fields = [
        simulate_field(n_cells, shape=(1000, 1100), diameter=diameter, seed=seed) for seed in (0, 1)
    ]
    images = {m: np.stack([field.images[m] for field in fields]) for m in fields[0].images}
    labels = np.stack([(field.nuclei, field.bodies) for field in fields], axis=1)
    cpu, gpu = (
        measure(images, *labels, features=FAMILIES, diameter=diameter, device=d)
        for d in ("cpu", "cuda")
    )
    assert_close(gpu.astype(float), cpu.astype(float), 1e-3, 1e-4)


@pytest.mark.gpu
def test_cupy_arrays_and_a_huge_nucleus():
    import cupy

    nuclei = ellipse((900, 900), (450, 450), (400, 250), 1.0).astype(np.int32)
    image = speckle(nuclei.shape)
    found = measure(
        {"a": cupy.asarray(image)}, cupy.asarray(nuclei), features=FAMILIES, device="cuda"
    )
    expected = measure({"a": image}, nuclei, features=FAMILIES, device="cpu")
    assert_close(found.astype(float), expected.astype(float), 1e-3)
