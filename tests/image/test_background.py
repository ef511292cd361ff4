import numpy as np
import pytest
import tifffile

from benchmarks.reference import background as reference
from gpuhet.backend.device import get_backend
from gpuhet.core.errors import InputError
from gpuhet.image.corrections.background import remove_background, subtract_background


def spots_on_a_slope(shape=(2, 61, 83)):
    rng = np.random.default_rng(0)
    y, x = np.indices(shape[1:])
    spots = 900 * (np.sin(y / 3) * np.sin(x / 4) > 0.7)
    return rng.poisson(300 + 2 * y + x + spots, shape).astype(np.uint16)


def largest_error(a, b):
    return np.abs(a.astype(float) - b).max()


@pytest.mark.parametrize("name", ["cytoplasm8", "nuclei16"])
@pytest.mark.parametrize("radius", [8, 25, 50, 150])
def test_within_one_grey_level_of_imagej(data, name, radius):
    folder = data / "imagej_rolling_ball"
    image = tifffile.imread(folder / f"{name}.tif")
    flat = subtract_background(image, radius=radius)
    assert flat.dtype == image.dtype
    assert largest_error(flat, tifffile.imread(folder / f"{name}_radius{radius}.tif")) <= 1


@pytest.mark.skipif(not reference.have_imagej(), reason="needs libij-java and a JDK")
def test_agrees_with_a_running_imagej_on_both_sides_of_each_block_size():
    image = spots_on_a_slope()[0]
    answers = reference.imagej_subtract(image, [0.5, 2.5, 10, 10.5, 30, 31, 100, 101, 200])
    for radius, (expected, _) in answers.items():
        assert largest_error(subtract_background(image, radius=radius), expected) <= 1


@pytest.mark.parametrize("radius", [4, 20, 60, 120])
@pytest.mark.parametrize("shape", [(2, 61, 83), (1, 20, 1100)])
def test_agrees_with_scipy(backend, radius, shape):
    batch = spots_on_a_slope(shape)
    flat = backend.to_host(remove_background(backend, backend.to_device(batch), radius))
    for field, found in zip(batch, flat, strict=True):
        assert largest_error(found, reference.subtract_background(field, radius)) <= 1


@pytest.mark.parametrize("radius", [3, 10, 25, 150])
@pytest.mark.parametrize("shape", [(1, 403, 37), (1, 9, 70)])
def test_floats_are_exact_across_tiles_and_in_partial_blocks(radius, shape):
    image = spots_on_a_slope(shape)[0].astype(np.float32) / 30  # so that the ball's form counts
    expected = reference.subtract_background(image, radius)
    np.testing.assert_allclose(subtract_background(image, radius=radius), expected, atol=1e-3)


@pytest.mark.parametrize("radius", [3, 25, 150])
@pytest.mark.parametrize("shape", [(2, 61, 83), (1, 3, 40)])
def test_a_flat_ball_is_the_limit_of_a_low_one(radius, shape):
    batch, cpu = spots_on_a_slope(shape).astype(np.float32), get_backend("cpu")
    flat, low = (remove_background(cpu, batch, radius, grey_level=level) for level in (0, 1e-9))
    np.testing.assert_allclose(flat, low, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_whole_pixels_stop_at_both_ends_of_their_range(dtype):
    highest = np.iinfo(dtype).max
    image = np.zeros((32, 32), dtype)
    image[:, 8:], image[5, 0] = highest, highest  # the slope continues below zero at the edge
    image[20, 20] = 0
    exact = subtract_background(image.astype(np.float32), radius=2)
    steep = subtract_background(image.astype(np.float32), radius=101)
    assert exact.min() < 0 and steep.max() > highest
    for radius, expected in ((2, exact), (101, steep)):
        flat = subtract_background(image, radius=radius)
        assert largest_error(flat, expected.clip(0, highest)) <= 0.51


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (3, 5)])
@pytest.mark.parametrize("radius", [1, 50, 3000])
def test_a_constant_image_of_any_size_is_all_background(shape, radius):
    assert not subtract_background(np.full(shape, 700, np.uint16), radius=radius).any()


@pytest.mark.parametrize("dtype", [np.int16, np.int32, np.uint64, np.float32, np.float64, ">u2"])
def test_every_dtype_gives_the_same_answer(dtype):
    image = spots_on_a_slope()
    flat = subtract_background(image.astype(dtype), radius=20)
    assert flat.dtype == np.dtype(dtype).newbyteorder("=")
    assert largest_error(np.maximum(flat, 0), subtract_background(image, radius=20)) <= 1


def test_a_huge_offset_costs_no_precision():
    image = spots_on_a_slope()
    flat = subtract_background(image.astype(np.int64) - 10**12, radius=20)
    assert largest_error(flat, subtract_background(image, radius=20)) <= 1


def test_a_flat_ball_does_not_care_about_units():
    batch, cpu = spots_on_a_slope().astype(np.float32), get_backend("cpu")
    counts, fractions = (remove_background(cpu, batch * k, 40, grey_level=0) for k in (1, 2**-16))
    assert counts.max() > 900
    np.testing.assert_array_equal(fractions * 2**16, counts)


@pytest.mark.parametrize("radius", [0, -3, np.nan, np.inf, 1e6, "50", None, True])
def test_a_bad_radius_is_refused(radius):
    with pytest.raises(InputError, match="radius"):
        subtract_background(np.zeros((8, 8)), radius=radius)


@pytest.mark.gpu
@pytest.mark.parametrize("radius", [10, 50, 150])
def test_the_devices_agree(radius):
    image = spots_on_a_slope((3, 500, 700))
    on_gpu, on_cpu = (subtract_background(image, radius=radius, device=d) for d in ("cuda", "cpu"))
    assert largest_error(on_gpu, on_cpu) <= 1
