"""Cell states beside FlowSOM, which is told their number, on one core each."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from benchmarks.harness import Case, shared_data
from gpuhet.analysis.states.find import find_states

CORES = 1
FLOWSOM_CELLS = 250_000  # its time is linear in the cells, and a million take over a minute
COFACTOR = 5  # the custom for mass cytometry


def simulate_counts(n_cells, n_markers=30, n_states=12, seed=0):
    """Mass cytometry of states that are each positive for a third of the markers. One is 0.5%."""
    rng = np.random.default_rng(seed)
    shares = np.r_[0.995 * rng.dirichlet(np.full(n_states - 1, 3)), 0.005]
    truth = rng.choice(n_states, n_cells, p=shares).astype(np.int8)
    columns = {}
    for marker in range(n_markers):
        levels = np.where(rng.random(n_states) < 1 / 3, rng.uniform(2.5, 5, n_states), 0)
        counts = rng.poisson(np.exp(levels[truth] + rng.normal(0, 0.6, n_cells)))
        columns[f"M{marker}"] = (counts - rng.random(n_cells)).astype(np.float32)
    columns["population"] = pd.Categorical(rng.integers(20, size=n_cells, dtype=np.int8))
    return pd.DataFrame(columns, copy=False), truth


def mean_f1(truth, labels):
    """Match classes to clusters one to one, and average F1 over those of 20 cells or more."""
    shared = pd.crosstab(np.asarray(truth), np.asarray(labels, int)).to_numpy()
    f1 = (2 * shared / (shared.sum(0) + shared.sum(1, keepdims=True)))[shared.sum(1) >= 20]
    return f1[linear_sum_assignment(f1, maximize=True)].sum() / len(f1)


def label_cells(cells, device):
    return find_states(cells, device=device).assign(cells)


def flowsom_labels(values, n_clusters):
    """The clustering alone, without the tree and the statistics that `flowsom.FlowSOM` adds."""
    from flowsom.models import FlowSOMEstimator

    return FlowSOMEstimator(n_clusters=n_clusters, seed=0).fit_predict(values)


def states_case(name, cells, values, truth, least_f1, device):
    values = values[:FLOWSOM_CELLS]
    n_clusters = len(set(truth))
    flowsom_labels(values[:1000], n_clusters)  # compiles its Numba code, untimed like ours

    def agree(ours, theirs):
        f1 = mean_f1(truth, ours)
        assert f1 >= least_f1, f1
        return f"mean F1 {f1:.2f}; FlowSOM {mean_f1(truth[: len(theirs)], theirs):.2f}"

    return Case(
        "cell states",
        name,
        "FlowSOM",
        partial(label_cells, cells, device),
        partial(flowsom_labels, values, n_clusters),
        agree,
        reference_share=len(values) / len(cells),
        work=(len(cells), "cells"),
    )


def cases(device):
    if not find_spec("flowsom"):
        return
    cells, truth = simulate_counts(1_000_000)
    values = np.arcsinh(cells.drop(columns="population").to_numpy() / COFACTOR)
    yield states_case("simulated, a million cells x 30 markers", cells, values, truth, 0.95, device)
    if data := shared_data():
        cells = pd.read_parquet(data / "tables/hipc_t_cells_gated.parquet")
        gates, values = cells.pop("gate"), cells.to_numpy()
        cells["population"] = "donor"
        yield states_case("HIPC T cells, 34,000 x 6 markers", cells, values, gates, 0.65, device)
