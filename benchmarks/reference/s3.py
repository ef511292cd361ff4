"""Subpopulations and S3 from scikit-learn and SciPy."""

import numpy as np
from joblib import Parallel, delayed
from scipy.optimize import minimize
from scipy.special import xlogy
from sklearn.mixture import GaussianMixture

MAX_GAP = 0.1  # nats: a bound on the distance to the minimum, beyond which a solve has failed
FLOOR = 1e-5  # of a transfer matrix's entries


def solve_transfer(source, target, floor=0):
    """One transfer matrix and its divergence in bits, by SLSQP with analytic gradients.

    On sparse profiles SLSQP can stop far from the minimum, and then starts again with a `floor`.
    """
    k1, k2 = source.shape[1], target.shape[1]
    entropy = xlogy(target, target).sum()
    row_sums = np.kron(np.eye(k1), np.ones(k2))

    def objective(flat):
        predicted = np.maximum(source @ flat.reshape(k1, k2), 1e-12)
        gradient = -source.T @ (target / predicted)
        return entropy - (target * np.log(predicted)).sum(), gradient.ravel()

    fit = minimize(
        objective,
        np.tile(target.mean(0), k1),
        jac=True,
        method="SLSQP",
        bounds=[(floor, 1)] * (k1 * k2),
        constraints={"type": "eq", "fun": lambda t: row_sums @ t - 1, "jac": lambda t: row_sums},
        options={"ftol": 1e-7, "maxiter": 300},
    )
    matrix, ascent = fit.x.reshape(k1, k2), -objective(fit.x)[1].reshape(k1, k2)
    gap = ascent.max(1).sum() - (matrix * ascent).sum()
    if not floor and gap > MAX_GAP:
        return solve_transfer(source, target, FLOOR)
    return matrix, fit.fun / np.log(2)


def fit_marker(values, populations, *, replicates=10, seed=0):
    """The paper's model selection with GaussianMixture at its defaults, on (cells, columns) values.

    Returns the mixtures by replicate and k, the transformed values, and the chosen k's profiles.
    """
    rng = np.random.default_rng(seed)
    points = np.arcsinh(values / np.array([np.median(np.abs(v[v != 0])) for v in values.T]))
    codes = np.unique(populations, return_inverse=True)[1]
    groups = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    fits, bics = [], []
    for replicate in range(replicates):
        size = 10_000 // len(groups)
        sample = points[np.concatenate([rng.choice(g, size, len(g) < size) for g in groups])]
        fits.append([GaussianMixture(k, random_state=replicate).fit(sample) for k in range(2, 11)])
        bics.append([fit.bic(sample) for fit in fits[-1]])
    mean = np.mean(bics, axis=0)
    place = np.argmax(mean <= mean.min() + 0.05 * np.ptp(mean))
    chosen, k = [own[place] for own in fits], place + 2
    counts = np.array(
        [np.bincount(codes * k + fit.predict(points), minlength=len(groups) * k) for fit in chosen]
    ).reshape(replicates, -1, k)
    return fits, points, counts / counts.sum(2, keepdims=True)


def z_score(sources, targets, permutations, seed=0):
    """z of one pair of markers, from `permutations` solves spread over pairs of replicates."""
    rng = np.random.default_rng(seed)
    pairs = rng.integers([len(sources), len(targets)], size=(max(permutations // 20, 1), 2))
    observed = [solve_transfer(sources[a], targets[b])[1] for a, b in pairs]
    null = np.array(
        [
            [solve_transfer(sources[a], rng.permutation(targets[b]))[1] for _ in range(19)]
            for a, b in pairs
        ]
    )
    return (null.mean() - np.mean(observed)) / np.sqrt(null.var(1, ddof=1).mean())


def s3(profiles, permutations):
    """The S3 matrix of a list of (replicates, populations, k) profiles, on all cores."""
    jobs = (delayed(z_score)(a, b, permutations) for a in profiles for b in profiles)
    z = np.reshape(Parallel(-1)(jobs), (len(profiles), -1))
    return z / (np.add.outer(z.diagonal(), z.diagonal()) / 2)
