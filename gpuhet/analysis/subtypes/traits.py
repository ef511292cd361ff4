"""What to say of groups once they are found: how firm they are, and what sets them apart."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats
from gpuhet.analysis.subtypes.consensus import Counts
from gpuhet.analysis.subtypes.morphometry import Morphometry

CDF_STEPS = 200
LEAST_SD = 1e-3  # z-scores: keeps the effect finite where a feature is constant within populations


def firmness(
    counts: Counts, labels: NDArray[np.intp], n_cells: NDArray[np.intp], seed: int
) -> Floats:
    """The share of iterations in which a population is nearer its own group's mean than another's.

    Roots of cluster shares are, closely, the space of the Jensen-Shannon distance. Draws from a
    small population all hold the same cells, so the error of those cells is added to them.
    """
    iterations, n_populations = len(counts), len(labels)
    roots = np.sqrt(counts / counts.sum(2, keepdims=True))
    error = np.random.default_rng([seed, n_populations]).standard_normal(roots.shape)
    roots += error * counts.any(3, keepdims=True) / np.sqrt(4 * n_cells)
    roots = roots.reshape(iterations, -1, n_populations)
    centres = roots @ (np.eye(labels.max() + 1) / np.bincount(labels))[labels]
    scores = (centres**2).sum(1)[..., None] - 2 * centres.swapaxes(1, 2) @ roots
    return np.asarray((scores.argmin(1) == labels).mean(0))


def differences(cells: Morphometry, labels: NDArray[np.intp]) -> pd.DataFrame:
    """Cohen's d of each feature, for each group against the rest. Populations weigh the same."""
    groups = np.unique(labels) if labels.any() else labels[:0]
    inside = groups[:, None] == labels
    members, others = (side / side.sum(1, keepdims=True) for side in (inside, ~inside))

    def variance(weights: Floats) -> Floats:
        squares = weights @ (cells.z_variances + cells.z_means**2)
        return np.asarray(squares - (weights @ cells.z_means) ** 2)

    sd = np.sqrt(np.maximum((variance(members) + variance(others)) / 2, LEAST_SD**2))
    effects = (members - others) @ cells.z_means / sd
    order = np.argsort(-np.abs(effects), axis=1, kind="stable")
    columns = {
        "effect_size": effects,
        "mean": members @ cells.means,
        "other_mean": others @ cells.means,
    }
    return pd.DataFrame(
        {
            "group": (groups + 1).repeat(len(cells.features)),
            "feature": np.array(cells.features, object)[order].ravel(),
        }
        | {name: np.take_along_axis(values, order, 1).ravel() for name, values in columns.items()}
    )


def main_axis(
    cells: Morphometry, points: Floats, typical: NDArray[np.bool_]
) -> tuple[Floats, float, pd.DataFrame]:
    """The typical populations' first principal axis: places on it, its share, and its features.

    It points the way that its strongest feature rises.
    """
    centred = points - points[typical].mean(0)
    _, lengths, axes = np.linalg.svd(centred[typical], full_matrices=False)
    places = centred @ axes[0]
    along, means = places[typical], cells.z_means[typical] - cells.z_means[typical].mean(0)
    slopes = along @ means / (along @ along)
    sd = np.sqrt(np.maximum(cells.z_variances[typical].mean(0), LEAST_SD**2))
    effects = slopes * np.ptp(np.quantile(along, [0.1, 0.9])) / sd
    order = np.argsort(-np.abs(slopes / sd), kind="stable")
    sign = -1 if slopes[order[0]] < 0 else 1
    correlations = slopes * along.std() / np.maximum(means.std(0), LEAST_SD)
    features = pd.DataFrame(
        {"correlation": sign * correlations, "effect_size": sign * effects},
        pd.Index(cells.features, name="feature"),
    )
    return sign * places, float(lengths[0] ** 2 / (lengths**2).sum()), features.iloc[order]


def consensus_cdfs(distances: Mapping[int, Floats]) -> tuple[pd.DataFrame, pd.Series]:
    """The CDF of each n's consensus values, and the change in its area (Monti et al. 2003).

    The change is the area itself for the first n, and the relative gain after that.
    """
    grid = pd.Index(np.linspace(0, 1, CDF_STEPS + 1), name="consensus")
    pairs = {n: np.sort(1 - d[np.triu_indices(len(d), 1)]) for n, d in distances.items()}
    cdfs = {n: np.searchsorted(values, grid, "right") / len(values) for n, values in pairs.items()}
    areas = np.array([1 - values.mean() for values in pairs.values()])
    change = np.diff(areas, prepend=0) / np.r_[1, np.where(areas[:-1] > 0, areas[:-1], 1)]
    ns = pd.Index(list(pairs), name="n")
    return pd.DataFrame(cdfs, grid, ns), pd.Series(change, ns, name="area_change")
