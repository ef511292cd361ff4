"""Subpopulations and S3 from scikit-learn and SciPy."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import xlogy


def solve_transfer(source, target):
    """One transfer matrix and its divergence in bits, by SLSQP with analytic gradients."""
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
        bounds=[(0, 1)] * (k1 * k2),
        constraints={"type": "eq", "fun": lambda t: row_sums @ t - 1, "jac": lambda t: row_sums},
        options={"ftol": 1e-7, "maxiter": 300},
    )
    return fit.x.reshape(k1, k2), fit.fun / np.log(2)
