"""The transfer solver beside SLSQP, and model selection beside scikit-learn, on one core each."""

from functools import partial

import numpy as np

import gpuhet
from benchmarks.harness import Case, shared_data
from benchmarks.reference import s3 as reference

CORES = 1
SAMPLED_SOLVES = 200
SAMPLED_REPLICATES = 3  # of ten


def solver_case(name, sources, targets, device):
    sample = list(zip(*np.broadcast_arrays(sources, targets), strict=True))[:SAMPLED_SOLVES]

    def agree(ours, theirs):
        excess = np.array(theirs) - ours.divergence[: len(theirs)]
        assert ours.converged.all() and excess.min() > -1e-5, excess.min()
        return f"all certified; median difference {np.median(np.abs(excess)):.0e} bits"

    return Case(
        "transfer solver",
        name,
        "SLSQP",
        partial(gpuhet.solve_transfer, sources, targets, device=device),
        lambda: [reference.solve_transfer(*problem)[1] for problem in sample],
        agree,
        reference_share=len(sample) / len(targets),
        work=(len(targets), "solves"),
    )


def selection_case(name, cells, columns, device):
    def likelihood_gain(model, theirs):
        """In the table's own units, since the two transforms differ a little in their scale."""
        fit, (fits, points, _) = model.fits["m"], theirs
        values = cells[columns].to_numpy(float)
        scales = np.array([np.median(np.abs(v[v != 0])) for v in values.T])
        ours = model.log_likelihood(cells)["m"] - np.log(np.hypot(values, fit.scales)).sum(1).mean()
        best = max(own[fit.k - 2].score(points) for own in fits)
        gain = ours - best + np.log(np.hypot(values, scales)).sum(1).mean()
        assert gain >= -0.005, gain
        return f"log-likelihood {gain:+.3f} per cell, at k = {fit.k}"

    return Case(
        "model selection",
        f"{name}, {len(columns)} feature{'s' * (len(columns) > 1)}",
        "scikit-learn",
        partial(gpuhet.fit_subpopulations, cells, markers={"m": columns}, device=device),
        partial(
            reference.fit_marker,
            cells[columns].to_numpy(float),
            cells["population"].factorize()[0],
            replicates=SAMPLED_REPLICATES,
        ),
        likelihood_gain,
        reference_share=SAMPLED_REPLICATES / 10,
    )


def cases(device):
    rng = np.random.default_rng(1)
    sources, targets = rng.dirichlet(np.ones(5), (2, 4096, 33))
    yield solver_case("4,096 of 33 x 5 x 5, one source, as in S3", sources[0], targets, device)
    yield solver_case("4,096 of 33 x 5 x 5, each its own source", sources, targets, device)
    yield solver_case("one of 33 x 5 x 5", sources[:1], targets[:1], device)
    sources, targets = rng.dirichlet(np.ones(10), (2, 512, 200))
    yield solver_case("512 of 200 x 10 x 10, one source", sources[0], targets, device)

    cells = gpuhet.simulate_cells(33, 606, markers={"A": "x", "B": "y"}, n_states=4, seed=1).cells
    for columns in (["A"], ["A", "B"]):
        yield selection_case("simulated, 20,000 cells", cells, columns, device)
    if data := shared_data():
        cells = gpuhet.read_cells(data / "tables/ball_good2018_cytof.parquet")
        for columns in (["CD19"], ["CD38"], ["CD19", "CD10"], ["CD24", "CD38"]):
            yield selection_case(f"leukaemia, {' and '.join(columns)}", cells, columns, device)
