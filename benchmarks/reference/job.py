"""The whole job from peer libraries, in one process for each core.

It is told the nuclear diameter and the number of groups. It corrects no illumination, judges no
field, stores nothing and draws no report.
"""

import time
from importlib.util import find_spec

import numpy as np
import pandas as pd
import tifffile
from joblib import Parallel, delayed
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler

from benchmarks.reference import background, cells, features, nuclei, s3, subtypes

SAMPLED_PERMUTATIONS = 60  # per pair of markers
HAS_NYXUS = find_spec("nyxus") is not None  # it is faster than regionprops, but only for Linux


class Seconds(float):
    """The whole job's time with S3 scaled up, which also knows the time that was really spent."""

    measured: float


def measure_images(raw, diameter):
    flat = {m: background.subtract_background(i.astype("f4"), 5 * diameter) for m, i in raw.items()}
    dna, *others = flat.values()
    labels = nuclei.segment_nuclei(dna, diameter)
    bodies = cells.segment_cells(labels, sum(others), diameter)
    return features.measure_field(flat, labels, bodies, diameter=diameter, nyxus=HAS_NYXUS)


def measure_field(files, names, diameter):
    table = measure_images({m: tifffile.imread(path) for m, path in files.items()}, diameter)
    return pd.concat([table, pd.DataFrame(names, table.index)], axis=1)


def run(fields, *, diameter, n_groups, permutations):
    """Analyse a list of ({marker: path}, {plate, population, control}), the nuclear stain first.

    Returns the cells, S3, the groups, and the seconds. Those of S3 are scaled up from a sample to
    `permutations` in all, since SLSQP would take too long; `seconds.measured` has no such part.
    """
    started = time.perf_counter()
    tables = Parallel(-1)(delayed(measure_field)(*field, diameter) for field in fields)
    table = pd.concat(tables, ignore_index=True)
    markers = list(dict.fromkeys(marker for files, _ in fields for marker in files))
    for marker in markers if table["control"].any() else ():
        levels = table[table["control"]].groupby("plate")[f"{marker}_cell_mean"].median()
        own = table.filter(regex=f"^{marker}_(?!radial)").columns
        table[own] = table[own].mul(table["plate"].map(levels.mean() / levels), axis=0)

    def columns(marker):
        return [
            f"{marker}_{part}_mean"
            for part in ("nucleus", "cytoplasm")[: 1 + (marker != markers[0])]
        ]

    stained = [table[["population", *columns(marker)]].dropna() for marker in markers]
    fitted = Parallel(-1)(
        delayed(s3.fit_marker)(own.iloc[:, 1:].to_numpy(float), own["population"])
        for own in stained
    )

    shared = [m for m in markers if all(m in files for files, _ in fields)]
    plain = table.filter(
        regex=f"^nucleus_(?!ori)|^({'|'.join(shared)})_(radial|nucleus_(mean|sd|total))"
    )
    texture = [
        PCA(0.99).fit_transform(
            StandardScaler().fit_transform(table.filter(like=f"{m}_texture_").to_numpy("f4"))
        )
        for m in shared
    ]
    groups = subtypes.subtype(
        np.hstack([plain.to_numpy("f4"), *texture]), table["population"], n_groups
    )

    before_s3 = time.perf_counter()
    scores = s3.s3([profiles for _, _, profiles in fitted], SAMPLED_PERMUTATIONS)
    share = SAMPLED_PERMUTATIONS * len(markers) ** 2 / permutations
    finished = time.perf_counter()
    seconds = Seconds(before_s3 - started + (finished - before_s3) / share)
    seconds.measured = finished - started
    return table, pd.DataFrame(scores, markers, markers), groups, seconds
