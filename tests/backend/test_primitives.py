from typing import Any, NamedTuple

import numpy as np
import pytest
from scipy import ndimage

from gpuhet.image.objects import find_objects
from gpuhet_kernels.compiler.dialect import (
    Scratch,
    helper,
    kernel,
    lane,
    lanes,
    max_lanes,
    min_lanes,
    sum_lanes,
    sync,
    tail,
    team_add,
    team_kernel,
)


@pytest.fixture
def blobs():
    noise = np.random.default_rng(0).random((3, 70, 90))
    mask = ndimage.gaussian_filter(noise, (0, 2, 2)) > 0.52
    mask[1] = False
    return mask


@team_kernel
def summarise(y, image, work, counts, out):
    row = image[y]
    n = image.shape[1] - 1
    for x in range(lane(), n, lanes()):
        work[x] = tail(row, 1)[x] - row[x]
    sync()
    total, low, high = np.float32(0), np.float32(np.inf), np.float32(-np.inf)
    for x in range(lane(), n, lanes()):
        step = work[n - 1 - x]
        total += np.abs(step)
        low, high = min(low, step), max(high, step)
        team_add(counts[y], int(step > 0), np.int32(1))
    out[y, 0], out[y, 1], out[y, 2] = sum_lanes(total), min_lanes(low), max_lanes(high)


def test_team_kernels_share_scratch_and_reduce(backend):
    image = np.random.default_rng(0).random((500, 77), np.float32)
    counts, out = backend.xp.zeros((500, 2), np.int32), backend.xp.zeros((500, 3), np.float32)
    scratch = Scratch((77,), np.float32)
    backend.launch(summarise, 500, backend.to_device(image), scratch, counts, out)
    steps = np.diff(image)
    expected = np.stack([np.abs(steps).sum(1), steps.min(1), steps.max(1)], axis=1)
    np.testing.assert_allclose(backend.to_host(out), expected, rtol=1e-5)
    np.testing.assert_array_equal(backend.to_host(counts)[:, 1], (steps > 0).sum(1))


class Lines(NamedTuple):
    slopes: Any
    offset: float


class Line(NamedTuple):
    slope: float
    offset: float


@helper
def line_of(lines: Lines, i: int) -> Line:
    return Line(lines.slopes[i], lines.offset)


@kernel
def evaluate(i, x, lines: Lines, out):
    line = line_of(lines, i)
    out[i] = line.slope * x + line.offset


def test_records_are_passed_to_kernels_and_helpers_and_come_back(backend):
    out = backend.xp.zeros(3)
    backend.launch(evaluate, 3, 10, Lines(backend.to_device(np.array([1.0, 2, 3])), 0.5), out)
    assert backend.to_host(out).tolist() == [10.5, 20.5, 30.5]


@pytest.mark.parametrize("sigma", [0.1, 0.7, 2.5, 30.0])
def test_gaussian_agrees_with_scipy(backend, sigma):
    batch = np.random.default_rng(0).random((2, 40, 50), np.float32)
    expected = ndimage.gaussian_filter(batch, (0, sigma, sigma), truncate=3)
    smooth = backend.to_host(backend.gaussian(backend.to_device(batch), sigma))
    np.testing.assert_allclose(smooth, expected, atol=1e-5)


def test_objects_agree_with_scipy(backend, blobs):
    labels = np.array([ndimage.label(field)[0] for field in blobs], np.int32)
    objects = find_objects(backend, backend.to_device(labels))
    slices = [box for field in labels for box in ndimage.find_objects(field)]
    boxes = [[y.start, y.stop, x.start, x.stop] for y, x in slices]
    areas = np.concatenate([np.bincount(field.ravel())[1:] for field in labels])
    np.testing.assert_array_equal(backend.to_host(objects.boxes), boxes)
    np.testing.assert_array_equal(backend.to_host(objects.areas), areas)
