import numpy as np
import pandas as pd
import pytest

from gpuhet import InputError
from gpuhet.analysis.unusual import find_unusual, named_unusual


def table(gains, n_populations=20, n_markers=10, seed=0):
    """Unrelated markers; `gains` multiplies all of them in the first populations."""
    rng = np.random.default_rng(seed)
    levels = rng.normal(5, 0.2, (n_populations, n_markers))
    levels[: len(gains)] += np.log(gains)[:, None]
    values = np.exp(levels.repeat(100, 0) + rng.normal(0, 0.5, (100 * n_populations, n_markers)))
    cells = pd.DataFrame(values).add_prefix("m")
    return cells.assign(population=np.arange(n_populations).repeat(100))


def marked(cells, **options):
    unusual = find_unusual(cells, list(cells.columns.drop("population")), **options)
    return list(unusual.index[unusual])


def test_populations_that_are_high_or_low_in_everything_are_marked():
    cells = table([5, 0.2])
    assert marked(cells) == marked(cells, cofactor=5) == ["0", "1"]
    cells.loc[::2, "m0":"m4"] = cells.loc[1::2, "m5":"m9"] = np.nan  # two staining sets
    assert marked(cells) == ["0", "1"]


def test_a_few_changed_markers_or_a_large_group_are_not_unusual():
    cells = table([])
    cells.loc[cells["population"] == 0, "m0":"m3"] *= 100
    assert marked(cells) == marked(table([20] * 6)) == []
    assert not any(marked(table([], seed=seed, n_markers=8)) for seed in range(30))


def test_a_small_panel_has_none():
    assert marked(table([5], n_markers=7)) == marked(table([5], n_populations=11)) == []


def test_the_four_samples_of_the_leukaemia_table(data):
    cells = pd.read_parquet(data / "tables/ball_good2018_cytof.parquet")
    assert marked(cells) == ["UPN10", "UPN22", "UPN35", "UPN45"]


def test_they_can_be_given_as_names_or_booleans():
    names = ["a1", "b", "7"]
    assert named_unusual([7], names).tolist() == [False, False, True]
    assert named_unusual(pd.Series({"b": True, "7": False}), names).tolist() == [False, True, False]
    with pytest.raises(InputError, match="'a2'"):
        named_unusual(["a2"], names)
