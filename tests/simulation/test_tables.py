import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist

from gpuhet.core.errors import InputError
from gpuhet.simulation.tables import simulate_cells

MARKERS = {"a": "first", "b": "first", "c": "second", "flat": None}


def test_states_follow_the_planted_profiles_from_dim_to_bright():
    sim = simulate_cells(8, 4000, markers=MARKERS)
    for marker in MARKERS:
        states = sim.states[marker]
        seen = pd.crosstab(sim.cells["population"], states, normalize="index")
        np.testing.assert_allclose(seen, sim.truth.profiles[marker], atol=0.03)
        levels = sim.cells[marker].groupby(states).median()
        np.testing.assert_allclose(levels, [100, 250, 625], rtol=0.02)


def test_only_markers_of_one_pathway_share_their_states():
    sim = simulate_cells(1, 4000, markers=MARKERS, seed=3)
    strength = sim.states.corr().abs()
    assert ((strength > 0.5) == sim.truth.related).all().all()
    assert strength.loc["a", "c"] < 0.06


def test_staining_sets_plates_and_controls():
    sets = [("a", "c"), ("b", "flat")]
    sim = simulate_cells(
        7, 500, markers=MARKERS, staining_sets=sets, n_plates=3, plate_gain=0.5, n_controls=1
    )
    cells = sim.cells
    assert (cells["a"].isna() == cells["b"].notna()).all()
    assert (cells["a"].isna() == (sim.states["a"] == -1)).all()
    plates = cells.groupby("population", observed=True)["plate"].nunique()
    assert plates.tolist() == [3, 1, 1, 1, 1, 1, 1]
    assert (cells.groupby(["plate", "well"], observed=True).size() == 500).all()
    dim = cells[sim.states["flat"] == 0].groupby("plate", observed=True)["flat"].median()
    np.testing.assert_allclose(dim, 100 * sim.truth.gains["flat"], rtol=0.04)


def test_groups_are_equally_far_apart_and_counts_are_as_asked():
    sim = simulate_cells(4, [5000, 6000, 7000, 8000], n_features=5, n_groups=4, spread=0)
    by_population = sim.cells.filter(like="feature").groupby(sim.cells["population"], observed=True)
    assert by_population.size().tolist() == [5000, 6000, 7000, 8000]
    np.testing.assert_allclose(pdist(by_population.mean()), 1.5, atol=0.07)


def test_the_seed_decides_everything():
    first, again, other = (simulate_cells(3, 9, markers=MARKERS, seed=s).cells for s in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_more_groups_than_populations_are_refused():
    with pytest.raises(InputError, match="3 populations cannot hold 4 groups"):
        simulate_cells(3, n_groups=4)
