"""The program in tools/ that fits the constants."""

import numpy as np
import pytest

from benchmarks.accuracy import SETS, drawn_cells, drawn_nuclei, mean_f1
from gpuhet import segment_nuclei
from gpuhet.image.parameters import load_parameters
from tools.fit import regressions
from tools.fit.examples import Example
from tools.fit.objective import objective, score
from tools.fit.synthetic import lobed_field

FITTED = load_parameters()


@pytest.fixture(scope="module")
def examples():
    fields = (lobed_field(seed, side=200) for seed in range(3))
    return [Example("lobed", i[None].astype(np.float32), t, 32, weight=1) for i, t in fields]


def test_the_objective_is_close_to_the_mean_f1(examples):
    for example in examples:
        exact = mean_f1(segment_nuclei(example.image[0], diameter=32), example.truth)
        assert score(example, FITTED) == pytest.approx(exact, abs=0.04)


def test_a_fit_mends_outlines_that_are_too_tight(examples):
    spoilt = FITTED._replace(offsets=FITTED.offsets._replace(base=FITTED.offsets.base - 1))
    mended = spoilt._replace(offsets=regressions.fit_offsets(examples, spoilt))
    assert objective(examples, spoilt) < 0.8
    assert objective(examples, mended) > objective(examples, FITTED) - 0.02


def test_a_search_mends_a_constant_and_its_result_can_be_read_back(examples, tmp_path):
    pytest.importorskip("cma")
    from tools.fit.__main__ import save
    from tools.fit.search import search

    spoilt = FITTED._replace(edges=FITTED.edges._replace(level=0.7))
    save(search(examples, spoilt, ["edges"], 9, seed=0), tmp_path / "fitted.json")
    mended = load_parameters(tmp_path / "fitted.json")
    assert mended.cuts == FITTED.cuts
    assert objective(examples, mended) > objective(examples, spoilt) + 0.02


@pytest.mark.parametrize("name", [*SETS, "cil6843"])
def test_no_image_is_on_both_sides_of_the_split(data, name):
    def side(held_out):
        if name in SETS:
            return {hash(i.tobytes()) for i, _ in drawn_nuclei(data, name, held_out=held_out)}
        return {hash(dna.tobytes()) for dna, _, _ in drawn_cells(data, held_out=held_out)}

    assert side(True)
    assert not side(True) & side(False)
