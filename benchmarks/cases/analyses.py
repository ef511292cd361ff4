"""S3, mutual information and subtypes beside scikit-learn and SciPy, on all cores."""

from functools import partial
from importlib.util import find_spec
from itertools import combinations

import numpy as np
from sklearn.metrics import adjusted_rand_score, mutual_info_score

import gpuhet
from benchmarks.harness import Case
from benchmarks.reference import s3, subtypes

CORES = None
SAMPLED_MARKERS, SAMPLED_PERMUTATIONS, SAMPLED_ITERATIONS = 4, 200, 25


def s3_cases(n_markers, n_populations, device):
    markers = {f"m{i}": f"pathway {i // 2}" for i in range(n_markers)}
    cells = gpuhet.simulate_cells(n_populations, 606, markers=markers, n_states=4, seed=1).cells
    model = gpuhet.fit_subpopulations(cells, n_subpopulations=5, device=device)
    ours = partial(gpuhet.s3, model, device=device)
    sample = [fit.profiles.fractions for fit in model.fits.values()][:SAMPLED_MARKERS]
    solves = ours().permutations.to_numpy().sum()
    name = f"{n_markers} markers, {n_populations} populations"

    def same_scores(found, theirs):
        error = np.sqrt(
            np.mean((found.scores.to_numpy()[: len(sample), : len(sample)] - theirs) ** 2)
        )
        assert error < 0.2, error
        return f"RMS difference {error:.2f}, from the sample's few permutations"

    theirs = partial(s3.s3, sample, SAMPLED_PERMUTATIONS)
    theirs()  # starts the processes
    yield Case(
        "S3",
        name,
        "SLSQP",
        ours,
        theirs,
        same_scores,
        SAMPLED_PERMUTATIONS * len(sample) ** 2 / solves,
        warm_up=False,
    )

    def by_scikit_learn():
        labels = model.assign(cells).to_numpy(int).T
        return [mutual_info_score(*pair) / np.log(2) for pair in combinations(labels, 2)]

    def same_bits(found, theirs):
        error = np.median(np.abs(found.to_numpy()[np.triu_indices(n_markers, 1)] - theirs))
        assert error < 0.1, error
        return f"median difference {error:.0e} bits from the best replicate's"

    yield Case(
        "mutual information",
        name,
        "scikit-learn",
        partial(gpuhet.mutual_information, model, cells),
        by_scikit_learn,
        same_bits,
        1 / 10,
    )


def subtype_case(n_populations, n_cells, n_features, device, kmeans="batched"):
    cells = gpuhet.simulate_cells(
        n_populations, n_cells, n_features=n_features, n_groups=2, seed=1
    ).cells
    values, codes = (
        cells.filter(like="feature_").to_numpy(),
        cells["population"].cat.codes.to_numpy(),
    )

    def same_groups(ours, theirs):
        index = adjusted_rand_score(ours.groups, theirs)
        assert index > 0.95, index
        return f"adjusted Rand index {index:.2f}"

    given = 2 if n_populations < 10 else None  # so few cannot show groups at p <= 0.01
    iterations = 100 if n_populations <= 50 else SAMPLED_ITERATIONS
    return Case(
        "subtypes" + " by cuML" * (kmeans == "cuml"),
        f"{n_populations} populations, {len(cells):,} cells, {n_features} features",
        "scikit-learn",
        partial(gpuhet.subtype, cells, n_groups=given, kmeans=kmeans, device=device),
        partial(subtypes.subtype, values, codes, 2, iterations=iterations),
        same_groups,
        iterations / 100,
    )


def cases(device):
    for size in ((11, 33), (2, 8), (40, 33), (2, 400)):
        yield from s3_cases(*size, device)
    sizes = np.diff(np.linspace(0, 861_906, 42).astype(int))
    yield subtype_case(41, sizes, 34, device)
    if device == "cuda" and find_spec("cuml"):
        yield subtype_case(41, sizes, 34, device, "cuml")
    yield subtype_case(8, 300, 5, device)
    yield subtype_case(400, 1000, 20, device)
