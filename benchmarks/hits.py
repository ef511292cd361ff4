"""Hits on the simulated screen: gpuhet beside pycytominer's sphering and a B-score.

`python -m benchmarks.hits [SEEDS]` prints the table in docs/methods/hits.md. The two references
give a distance for each well, so they share one rule for hits and one for phenotypes.
"""

import sys
import time

import numpy as np
import pandas as pd
import pycytominer
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.stats import median_abs_deviation
from sklearn.metrics import adjusted_rand_score

import gpuhet
from benchmarks.screens import DESIGN, judge, simulate

HIT = 3.5  # robust standard deviations of the log distance, above its median among the compounds
CUT = 0.55  # one less the cosine, for average linkage
POLISHES = 3


def ours(cells):
    table = gpuhet.compare_to_controls(cells, controls="DMSO").populations
    return table["phenotype"][table["hit"]]


def sphering(cells):
    """Means of the wells, robust z-scores on each plate, and sphering on the controls."""
    features = list(cells.columns.drop(DESIGN))
    cells = cells.astype(dict.fromkeys(DESIGN, str))
    wells = pycytominer.aggregate(cells, strata=DESIGN, features=features, operation="mean")
    columns = {"features": features, "meta_features": DESIGN}
    plates = [
        pycytominer.normalize(plate, method="mad_robustize", **columns)
        for _, plate in wells.groupby("plate")
    ]
    wells = pycytominer.normalize(
        pd.concat(plates), method="spherize", samples="compound == 'DMSO'", **columns
    )
    return phenotypes(wells.set_index("compound")[features])


def b_score(cells):
    """Each plate's median polish, over its residuals' MAD (Brideau et al. 2003)."""
    wells = cells.groupby(DESIGN, observed=True).mean()
    plate, well, compound = (wells.index.get_level_values(name).astype(str) for name in DESIGN)
    for line in [well.str[0], well.str[1:]] * POLISHES:
        wells -= wells.groupby([plate, line]).transform("median")
    wells /= wells.abs().groupby(plate).transform("median")
    return phenotypes(wells.set_axis(compound))


def phenotypes(profiles):
    """The hits among the wells' profiles, each with the number of its group."""
    profiles = profiles.drop(index="DMSO")
    logs = np.log(np.linalg.norm(profiles, axis=1))
    hits = profiles[logs > np.median(logs) + HIT * median_abs_deviation(logs, scale="normal")]
    if len(hits) < 2:
        return pd.Series(1, hits.index)
    return pd.Series(fcluster(linkage(hits, "average", "cosine"), CUT, "distance"), hits.index)


METHODS = {"gpuhet": ours, "pycytominer": sphering, "B-score": b_score}


def measure(seed):
    """A row for each method, from one screen with hits and one with no active compound."""
    cells, truth = simulate(seed)
    idle = simulate(seed, hits=0, toxic=0).cells
    for name, method in METHODS.items():
        false_alarm = len(method(idle)) > 0  # which also loads the method's code
        start = time.process_time()
        groups = method(cells)
        seconds = time.process_time() - start
        mechanism = truth["mechanism"][groups.index]
        ari = adjusted_rand_score(mechanism[mechanism >= 0], groups[mechanism >= 0])
        yield name, *judge(pd.Series(True, groups.index), truth), ari, false_alarm, seconds


def main(seeds=10):
    columns = ["method", "precision", "recall", "ARI", "null screens with a hit", "CPU s"]
    rows = pd.DataFrame([row for seed in range(seeds) for row in measure(seed)], columns=columns)
    by_method = rows.groupby("method", sort=False)
    print(by_method.mean().round(2).to_string())
    print("The least:", by_method[columns[1:4]].min().round(2).to_string(), sep="\n")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
