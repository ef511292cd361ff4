"""The transfer solver beside SLSQP, and model selection beside scikit-learn, on one core each."""

from functools import partial

import numpy as np
from sklearn.mixture import GaussianMixture

import gpuhet
from benchmarks.harness import Case, shared_data
from benchmarks.reference import s3 as reference

CORES = 1
SAMPLED_SOLVES = 200
SAMPLED_REPLICATES = 2  # of ten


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
    def likelihood_gain(model, _):
        """scikit-learn is fitted again, untimed, so that both are on the same scale."""
        fit = model.fits["m"]
        points, size = (
            fit.transform(cells[columns].to_numpy(float).T).T,
            fit.mixtures.weights.shape[1],
        )
        theirs = GaussianMixture(size, n_init=3, random_state=0).fit(
            points[:: len(points) // 10_000]
        )
        gain = model.log_likelihood(cells)["m"] - theirs.score(points)
        assert gain >= -0.005, gain
        return f"log-likelihood {gain:+.3f} per cell, with {size} components"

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
        for columns in (["CD19"], ["CD3"], ["pS6"], ["CD19", "CD10"]):
            yield selection_case(f"leukaemia, {' and '.join(columns)}", cells, columns, device)
