import inspect
import io
import re
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from gpuhet import InputError, figures
from tests.report.experiments import DOSES
from tests.support.panels import AWKWARD_NAMES

FUNCTIONS = {
    name: function
    for name, function in inspect.getmembers(figures, inspect.isfunction)
    if function.__module__ == figures.__name__ and not name.startswith("_")
}
ARGUMENTS = {"marker": "$x_1^$", "source": "$x_1^$", "target": AWKWARD_NAMES[0]}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_figure_draws(results, name):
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
