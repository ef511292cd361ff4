"""The figures of `image.quality`, as `analysis.quality` judges them."""

import cv2
import numpy as np
import pandas as pd
import pytest
import tifffile

from gpuhet import segment_cells, segment_nuclei, simulate_field
from gpuhet.backend.cpu import CpuBackend
from gpuhet.image.summaries.quality import measure_quality
from gpuhet.pipeline.images.faults import judge_fields


def judge(images, diameter, plates="P"):
    images = np.stack(images)
    nuclei = segment_nuclei(images, diameter=diameter)
    figures = measure_quality(CpuBackend(), images, segment_cells(nuclei), diameter)
    names = [str(i) for i in range(len(images))]
    table = pd.DataFrame(figures).add_prefix("DNA_")
    table = table.assign(plate=plates, well=names, population=names, cells=nuclei.max(axis=(1, 2)))
    return judge_fields(table, markers=["DNA"], nuclei="DNA")


def dna(seed, n_cells=90, **options):
    return simulate_field(n_cells, shape=(360, 360), seed=seed, **options).images["DNA"]


def test_each_fault_is_named_and_an_unusual_line_is_no_fault():
    dirty = dna(22)
    dirty[100:190, 100:200] += np.uint16(dirty.max())
    faults = {
        "blur": dna(20, blur=4),
        "saturation": np.minimum(dna(21) * 6, 4095),  # a 12-bit camera, in a 16-bit file
        "debris": dirty,
        "empty": dna(23, 0),
    }
    unusual = [
        dna(30) // 6,
        dna(31, 4),
        dna(32, 200),
        dna(33, 50, diameter=22),
        dna(34, diameter=12),
    ]
    reasons = judge([*faults.values(), *unusual, *map(dna, range(10))], 16)
    for fault, reason in zip(faults, reasons, strict=False):
        assert fault in reason
    assert not reasons[len(faults) :].any()


@pytest.mark.parametrize("gain", [0.2, 1, 8])
def test_a_plate_with_few_fields_is_judged_by_its_own_brightness(gain):
    dirty = dna(22)
    dirty[100:190, 100:200] += np.uint16(dirty.max())
    confluent = [dna(seed, 420, touching=0.9) for seed in (40, 41)]
    few = [image * np.float32(gain) for image in (dirty, *confluent)]
    reasons = judge([*few, *map(dna, range(10))], 16, ["few"] * 3 + ["many"] * 10)
    assert "a large patch" in reasons[0]
    assert not reasons[1:].any()


def test_defocus_is_found_on_a_real_plate_and_little_else(data):
    images = [tifffile.imread(path) for path in sorted(data.glob("bbbc013/images/Channel2*"))[::3]]
    images[5] = cv2.GaussianBlur(images[5], (0, 0), 3)
    reasons = judge(images, 15)
    assert "blur" in reasons[5]
    assert (reasons != "").sum() <= 2


def test_every_backend_gives_the_same_figures(backend):
    field = simulate_field(60, shape=(256, 300))
    arrays = field.images["DNA"][None], field.bodies[None]
    found = measure_quality(backend, *map(backend.to_device, arrays), 16)
    for name, expected in measure_quality(CpuBackend(), *arrays, 16).items():
        assert found[name] == pytest.approx(expected, rel=1e-3), name
