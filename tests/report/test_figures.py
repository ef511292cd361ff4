import inspect
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

import gpuhet
from gpuhet import InputError, figures
from gpuhet.analysis.effects.compare import compare_to_controls
from gpuhet.pipeline.analyses.cell_map import map_cells
from tests.report.experiments import DOSES, single_doses
from tests.support.panels import AWKWARD_NAMES

FUNCTIONS = {
    name: function
    for name, function in inspect.getmembers(figures, inspect.isfunction)
    if function.__module__ == figures.__name__ and not name.startswith("_")
}
ARGUMENTS = {"marker": "$x_1^$", "source": "$x_1^$", "target": AWKWARD_NAMES[0]}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_figure_draws(results, screen, name):
    results = screen if name == "cell_map" else results  # whose states have enough features
    needed = inspect.signature(FUNCTIONS[name]).parameters.keys() & ARGUMENTS.keys()
    figure = FUNCTIONS[name](results, **{key: ARGUMENTS[key] for key in needed})
    assert isinstance(figure, Figure)
    figure.savefig(io.BytesIO(), dpi=30)
    assert any(axes.has_data() for axes in figure.axes)


def test_the_manual_names_every_figure():
    manual = (Path(__file__).parents[2] / "docs/report.md").read_text()
    assert FUNCTIONS.keys() <= set(re.findall(r"`(\w+)`", manual))


@pytest.mark.parametrize("name", ["s3_matrix", "consensus"])
def test_names_show_as_they_are(results, name):
    assert {text.get_text() for text in FUNCTIONS[name](results).findobj(Text)} >= {*AWKWARD_NAMES}


def test_a_dose_curve_runs_through_its_wells(screen):
    axes = figures.dose_curve(screen.effects, "=1+1", "signal").axes[0]
    x, y = axes.collections[0].get_offsets().T
    assert len(set(x)) == len(DOSES) + 1
    assert np.abs(np.interp(x, *axes.lines[-1].get_data()) - y).max() < 0.1 * np.ptp(y)


def test_a_part_of_the_results_will_do_and_a_wrong_one_is_named(results, screen):
    assert figures.s3_matrix(results.s3).axes[0].images
    assert figures.transfer_matrix(results.s3, "a/b", "=1+1").axes[0].images
    with pytest.raises(InputError, match="S3Result"):
        figures.s3_matrix(results.model)
    with pytest.raises(InputError, match="Did you mean 'a/b'"):
        figures.profiles(results, "a/c")
    with pytest.raises(InputError, match="Did you mean 'signal'"):
        figures.dose_curve(screen, feature="signl")
    with pytest.raises(InputError, match="no cells with both markers"):
        figures.single_cells(results, "a/b", "$x_1^$")


def test_a_plate_map_is_found_by_its_column_in_the_fields(results):
    assert figures.plates(results, measure="DNA_blur").axes[0].get_title("left").startswith("Blur")


def test_cells_are_pictured_by_population_state_and_well(results):
    labels, crops = results.pictures.crop_labels, results.pictures.crops["DNA"]
    cell = labels.query("state >= 0").iloc[-1]
    for key in ("population", "state", "well"):
        strip = figures.cells(results, **{key: cell[key]}).axes[0].images[0].get_array()
        first = crops[labels[key] == cell[key]][0]
        edges = results.pictures.crop_outlines[labels[key] == cell[key]][0]
        shown = strip[: len(first), : len(first)].astype(int)
        assert (shown[edges == 0] == first[edges == 0, None]).all()
        assert (shown[edges == 1, 0] > shown[edges == 1, 2] + 50).all()  # yellow
        assert np.argwhere(edges == 1).mean(axis=0) == pytest.approx([19.5, 19.5], abs=2)
        assert first[18:22, 18:22].mean() > 100  # a nucleus, in the middle and bright
    with pytest.raises(InputError, match="no pictures of Z99"):
        figures.cells(results, well="Z99")


def test_contexts_are_side_by_side_each_with_its_own_controls():
    lines = [
        single_doses({"a": share}).assign(cell_line=name) for name, share in (("x", 0), ("y", 1))
    ]
    effects = compare_to_controls(pd.concat(lines), controls="DMSO", within="cell_line")
    axes = figures.replicates(effects).axes[0]
    names = [label.get_text().split("\n")[:2] for label in axes.get_xticklabels()]
    assert names == [["DMSO", "x"], ["a", "x"], ["DMSO", "y"], ["a", "y"]]
    *unmoved, moved = (dots.get_offsets()[:, 1].mean() for dots in axes.collections)
    assert moved - max(unmoved) > 5 * np.ptp(unmoved)


def test_the_shares_that_a_related_marker_predicts_lie_on_the_diagonal():
    cells = gpuhet.simulate_cells(12, 300, markers={"A": "x", "B": "x"}).cells
    scores = gpuhet.s3(gpuhet.fit_subpopulations(cells, n_subpopulations=3))
    x, y = figures.predicted_shares(scores, "A", "B").axes[0].collections[0].get_offsets().T
    np.testing.assert_allclose(y, 100 * scores.profiles["B"].fractions[0].ravel())
    assert np.abs(x - y).mean() < 0.4 * y.std()


def test_the_map_keeps_apart_kinds_of_cell_that_two_components_would_mix():
    rng, kinds = np.random.default_rng(0), np.arange(600) % 10
    places = map_cells(rng.normal(size=(600, 10)) + 7 * np.eye(10)[kinds])
    distances = np.linalg.norm(places[:, None] - places, axis=2) + np.diag([np.inf] * 600)
    assert (kinds[distances.argmin(axis=1)] == kinds).mean() > 0.97
