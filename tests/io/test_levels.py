"""Whether a column describes the samples follows from its values."""

import numpy as np
import pandas as pd
import pytest

from gpuhet.core.columns import measurement_columns, sample_columns, set_aside
from gpuhet.core.notes import Notes
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.tables.source import TableSource
from gpuhet.settings import Settings

GROUPS = ["sham"] * 4 + ["lesion"] * 4
MEASURED = ["CD3", "spots", "nuclei", "positive"]


def cells_of(samples, seed=0):
    """Unequal samples, whose cells have a stain, two counts, a flag and a label."""
    rng = np.random.default_rng(seed)
    samples = pd.DataFrame(samples)
    cells = samples.loc[samples.index.repeat(rng.integers(60, 140, len(samples)))]
    rows = len(cells)
    return cells.reset_index(drop=True).assign(
        CD3=rng.lognormal(3, 1, rows),
        spots=rng.poisson(1.5, rows),
        nuclei=1 + rng.poisson(0.4, rows),
        positive=rng.binomial(1, 0.4, rows),
        Stadium=rng.choice(["G1", "S", "G2"], rows),
    )


@pytest.mark.parametrize("name", ["rat", "hours", "x7", "Zeitpunkt"])
@pytest.mark.parametrize(
    ("others", "values"),
    [
        ({"Gruppe": GROUPS}, range(8)),  # nested in the groups
        ({"Gruppe": GROUPS}, [1, 2, 3, 4] * 2),  # paired
        ({"Gruppe": GROUPS}, [0, 24] * 4),
        ({"Gruppe": GROUPS}, [0, 0.1, 1, 10] * 2),
        ({"Gruppe": GROUPS}, ["P1", "P2", "P3", "P4"] * 2),
        ({"Gruppe": GROUPS, "Tier": list("abcdefgh")}, [0, 1] * 4),
        ({"Gruppe": GROUPS, "well": [f"A0{n}" for n in range(1, 9)]}, [0, 1] * 4),
        ({"Gruppe": GROUPS, "well": ["A01"] * 4 + ["A02"] * 4}, [0, 6, 24, 48] * 2),
    ],
)
def test_what_is_set_for_samples_describes_them_in_any_order(tmp_path, name, others, values):
    cells = cells_of({**others, name: values})
    settings = Settings(out=tmp_path, controls=("sham",))
    for table in (cells, cells.sample(frac=1, random_state=0), cells.sort_values("spots")):
        assert measurement_columns(table) == MEASURED
        if cells[name].dtype.kind != "O":
            assert set_aside(table) == {name: "part of the design"}
        samples = TableSource(settings, table, EarlierResults(), Notes()).samples.table
        assert len(samples) == len(cells[[*others, name]].drop_duplicates())
        assert set(samples[name].astype(str)) == set(cells[name].astype(str))
        assert not {"Stadium", *MEASURED} & set(samples)


def test_long_runs_tell_what_nothing_else_does():
    cells = cells_of({"population": GROUPS, "Linie": ["HeLa", "U2OS"] * 4, "UV": [0, 0, 1, 1] * 2})
    assert sample_columns(cells) == ["population", "Linie", "UV"]


def test_the_images_of_a_well_are_no_samples():
    wells = ["A01"] * 4 + ["A02"] * 4
    cells = cells_of({"well": wells, "Bild": list("abcdefgh"), "Field": [1, 2, 3, 4] * 2})
    assert sample_columns(cells) == ["well"]


def test_a_table_of_wells_keeps_its_features():
    rng = np.random.default_rng(0)
    wells = pd.DataFrame({"well": [f"{r}{c:02d}" for r in "ABCDEFGH" for c in range(1, 13)]})
    wells = wells.assign(area=rng.normal(size=96), foci=rng.poisson(2, 96), x7=[6, 24] * 48)
    assert measurement_columns(wells) == ["area", "foci"]


def test_a_coarse_clock_tracked_cells_and_an_even_measurement_split_no_sample():
    rng, row = np.random.default_rng(0), np.arange(4000)
    cells = pd.DataFrame({"population": row // 2000, "Time": row % 2000 // 40, "CellID": row // 25})
    cells = cells.assign(CD3=rng.lognormal(size=4000), area=rng.integers(50, 100, 4000))
    assert sample_columns(cells) == ["population"]
    assert measurement_columns(cells) == ["CD3", "area"]
