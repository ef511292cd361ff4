from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy.special import rel_entr

import gpuhet
from benchmarks.reference import s3 as reference
from gpuhet import InputError, solve_transfer
from tests.support.profiles import hard_problems


def assert_certified(sources, targets, fit):
    """Work out the divergence and its certificate afresh from the matrix."""
    predicted = sources @ fit.matrix
    ratios = np.divide(targets, predicted, out=np.zeros_like(predicted), where=targets > 0)
    pull = np.swapaxes(sources, -1, -2) @ ratios
    gaps = (pull.max(-1) - (fit.matrix * pull).sum(-1)).sum(-1) / np.log(2)
    assert gaps.max() <= 1e-6
    assert fit.converged.all()
    assert fit.matrix.min() >= 0
    np.testing.assert_allclose(fit.matrix.sum(-1), 1, atol=1e-12)
    divergence = rel_entr(targets, predicted).sum((-1, -2)) / np.log(2)
    np.testing.assert_allclose(fit.divergence, divergence, atol=1e-9)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("n", "k1", "k2"),
    [
        (4, 2, 2),
        (5, 3, 2),
        (4, 10, 10),
        (12, 2, 9),
        (33, 5, 5),
        (36, 4, 5),
        (200, 10, 3),
        (200, 8, 8),
        (2000, 5, 5),
    ],
)
@pytest.mark.large
def test_every_hard_problem_is_certified(n, k1, k2, seed, device):
    sources, targets = hard_problems(np.random.default_rng([seed, n, k1]), 128, n, k1, k2)
    assert_certified(sources, targets, solve_transfer(sources, targets, device=device))


def test_every_pair_of_the_sachs_table_is_certified(data):
    model = gpuhet.fit_subpopulations(gpuhet.read_cells(data / "tables/sachs2005_flow.csv.gz"))
    assert len(model.markers) == 11
    for a, b in product(model.fits.values(), repeat=2):
        sources, targets = a.profiles.fractions[:, None], b.profiles.fractions[None]
        assert_certified(sources, targets, solve_transfer(sources, targets))


def test_a_planted_matrix_comes_back_and_slsqp_finds_nothing_better():
    rng = np.random.default_rng(0)
    source, matrix = rng.dirichlet(np.ones(4), 33), rng.dirichlet(np.ones(5), 4)
    np.testing.assert_allclose(solve_transfer(source, source @ matrix).matrix, matrix, atol=2e-3)
    targets = rng.dirichlet(np.ones(5), (20, 33))
    expected = [reference.solve_transfer(source, target)[1] for target in targets]
    np.testing.assert_allclose(solve_transfer(source, targets).divergence, expected, atol=1e-5)


def test_batches_broadcast_and_tables_match_by_name():
    rng = np.random.default_rng(1)
    sources, targets = rng.dirichlet(np.ones(3), (2, 1, 9)), rng.dirichlet(np.ones(2), (5, 9))
    fit = solve_transfer(sources, targets)
    assert fit.matrix.shape == (2, 5, 3, 2)
    one = solve_transfer(pd.DataFrame(sources[1, 0]), pd.DataFrame(targets[3])[::-1])
    assert one.divergence == pytest.approx(fit.divergence[1, 3], abs=1e-6)


EVEN = np.full((6, 2), 0.5)


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (EVEN * 100, "sum to one"),
        (EVEN * [3, -1], "not negative"),
        (EVEN * np.nan, "finite"),
        (EVEN * np.inf, "finite"),
        (EVEN[:5], "numbers of populations"),
        (EVEN[0], "shaped"),
        (np.full((6, 50), 0.02), "limits"),
    ],
)
def test_bad_profiles_are_named(target, message):
    with pytest.raises(InputError, match=message):
        solve_transfer(EVEN, target)
