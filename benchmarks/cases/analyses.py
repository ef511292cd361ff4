"""S3, mutual information, panel advice and subtypes beside scikit-learn and SciPy, on all cores."""

from functools import partial
from importlib.util import find_spec
from itertools import combinations

import numpy as np
from sklearn.linear_model import LinearRegression
from sklearn.metrics import adjusted_rand_score, mutual_info_score, r2_score

import gpuhet
from benchmarks.harness import Case, shared_data
from benchmarks.reference import s3, subtypes

CORES = None
SAMPLED_MARKERS, SAMPLED_PERMUTATIONS, SAMPLED_ITERATIONS = 4, 200, 25


def simulated_cases(n_markers, n_populations, device):
    markers = {f"m{i}": f"pathway {i // 2}" for i in range(n_markers)}
    cells = gpuhet.simulate_cells(n_populations, 606, markers=markers, n_states=4, seed=1).cells
    model = gpuhet.fit_subpopulations(cells, n_subpopulations=5, device=device)
    yield from s3_cases(f"{n_markers} markers, {n_populations} populations", cells, model, device)


def real_cases(name, path, device):
    cells = gpuhet.read_cells(path)
    model = gpuhet.fit_subpopulations(cells, device=device)
    name = f"{name}, {len(model.markers)} markers"
    yield next(s3_cases(name, cells, model, device))
    yield panel_case(name, cells, gpuhet.s3(model, device=device))


def panel_case(name, cells, result):
    """Choose a third of the markers. The reference adds them greedily, refitting at each try."""
    size, markers = len(result.markers) // 3, list(result.markers)
    ours = partial(gpuhet.suggest_panel, result, cells=cells, size=size, unusual=())
    values = np.arcsinh(cells[markers].to_numpy(float) / [result.cofactors[m] for m in markers])
    weights = 1 / cells.groupby("population", observed=True)["population"].transform("size")

    def variance_kept(kept):
        fit = LinearRegression().fit(values[:, kept], values, weights)
        return r2_score(
            values,
            fit.predict(values[:, kept]),
            sample_weight=weights,
            multioutput="variance_weighted",
        )

    def greedy():
        kept = []
        for _ in range(size):
            others = [place for place in range(len(markers)) if place not in kept]
            kept.append(max(others, key=lambda place: variance_kept([*kept, place])))
        return kept

    def as_good(panel, theirs):
        ratio = variance_kept([markers.index(m) for m in panel.markers]) / variance_kept(theirs)
        assert ratio >= 0.98, ratio
        return f"keeps {ratio:.1%} of the variance that it keeps"

    return Case("panel advice", name, "scikit-learn", ours, greedy, as_good)


def s3_cases(name, cells, model, device):
    n_markers = len(model.markers)
    ours = partial(gpuhet.s3, model, device=device)
    sample = [fit.profiles.fractions for fit in model.fits.values()][:SAMPLED_MARKERS]
    solves = ours().permutations.to_numpy().sum()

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

    given = 2 if n_populations < 10 else None  # so few seldom show groups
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
        yield from simulated_cases(*size, device)
    if data := shared_data():
        yield from real_cases("Sachs", data / "tables/sachs2005_flow.csv.gz", device)
        yield from real_cases("Leukaemia", data / "tables/ball_good2018_cytof.parquet", device)
    sizes = np.diff(np.linspace(0, 861_906, 42).astype(int))
    yield subtype_case(41, sizes, 34, device)
    if device == "cuda" and find_spec("cuml"):
        yield subtype_case(41, sizes, 34, device, "cuml")
    yield subtype_case(8, 300, 5, device)
    yield subtype_case(400, 1000, 20, device)
