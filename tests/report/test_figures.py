import inspect
import io
from html import escape

import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from gpuhet import InputError, figures
from tests.support.panels import AWKWARD_NAMES

FUNCTIONS = {
    name: function
    for name, function in inspect.getmembers(figures, inspect.isfunction)
    if function.__module__ == figures.__name__ and not name.startswith("_")
}
ARGUMENTS = {"marker": "$x_1^$", "source": "$x_1^$", "target": "=1+1"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_figure_draws(results, name):
    needed = inspect.signature(FUNCTIONS[name]).parameters.keys() & ARGUMENTS.keys()
    figure = FUNCTIONS[name](results, **{key: ARGUMENTS[key] for key in needed})
    assert isinstance(figure, Figure)
    figure.savefig(io.BytesIO())
    assert any(axes.has_data() for axes in figure.axes)


@pytest.mark.parametrize("name", ["s3_matrix", "consensus"])
def test_names_show_as_they_are(results, name):
    assert {text.get_text() for text in FUNCTIONS[name](results).findobj(Text)} >= {*AWKWARD_NAMES}


def test_a_part_of_the_results_will_do_and_a_wrong_one_is_named(results):
    assert figures.s3_matrix(results.s3).axes[0].images
    with pytest.raises(InputError, match="S3Result"):
        figures.s3_matrix(results.model)
    with pytest.raises(InputError, match="Did you mean 'a/b'"):
        figures.profiles(results, "a/c")


def test_a_notebook_shows_the_answers_with_names_as_text(results):
    shown = results._repr_html_()
    assert escape(AWKWARD_NAMES[0]) in shown
    assert "<script>" not in shown
