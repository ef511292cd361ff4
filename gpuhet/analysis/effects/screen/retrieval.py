"""How well the signatures retrieve known classes: mean average precision (Kalinin et al. 2025)."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Floats
from gpuhet.analysis.design.structure import combine, first_of_each
from gpuhet.analysis.discovery import q_values

MAX_POPULATIONS = 3000  # with a class; their ranks take 70 MB
PERMUTATIONS, MIN_PERMUTATIONS = 999, 99
WORK = 2e7  # pairs of populations, over all permutations


def retrieve_classes(
    signatures: Floats, classes: NDArray[np.object_], compounds: NDArray[np.object_], seed: int
) -> pd.DataFrame:
    """By class: populations, mean_average_precision, by_chance, p_value and q_value.

    Each population ranks those of other compounds by cosine, and its class should come first.
    The p-value comes from dealing the compounds' classes at random.
    """
    known = np.flatnonzero((classes != "") & signatures.any(axis=1))
    if not 2 < len(known) <= MAX_POPULATIONS or len(set(classes[known])) < 2:
        return pd.DataFrame()
    labels, names = pd.factorize(classes[known])
    compound = combine(compounds[known], labels)
    units = signatures[known] / np.linalg.norm(signatures[known], axis=1, keepdims=True)
    own = compound[:, None] == compound
    order = np.argsort(np.where(own, np.inf, -units @ units.T), axis=1, kind="stable")
    others = ~np.take_along_axis(own, order, axis=1)

    def precision(dealt: Codes) -> Floats:
        queries, ranks = np.nonzero((dealt[order] == dealt[:, None]) & others)
        found = np.bincount(queries, minlength=len(dealt))
        so_far = np.arange(len(queries)) - (found.cumsum() - found)[queries] + 1
        averages = np.bincount(queries, so_far / (ranks + 1), len(dealt)) / np.maximum(found, 1)
        asked = np.bincount(dealt, found > 0)
        return np.asarray(np.bincount(dealt, averages) / np.where(asked > 0, asked, np.nan))

    of_compound, rng = labels[first_of_each(compound)], np.random.default_rng(seed)
    count = int(np.clip(WORK / own.size, MIN_PERMUTATIONS, PERMUTATIONS))
    chance = np.array([precision(rng.permutation(of_compound)[compound]) for _ in range(count)])
    observed = precision(labels)
    p_value = np.where(
        np.isnan(observed), np.nan, (1 + (chance >= observed).sum(axis=0)) / (1 + count)
    )
    columns = {"populations": np.bincount(labels), "mean_average_precision": observed}
    columns |= {"by_chance": chance.mean(axis=0), "p_value": p_value, "q_value": q_values(p_value)}
    table = pd.DataFrame(columns, pd.Index(names, object, name="class"))
    return table.sort_values("mean_average_precision", ascending=False)
