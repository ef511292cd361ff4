"""Fit the constants of segmentation to the annotated images under GPUHET_DATA.

Every third image of each set is held out, and is never read here; `python -m benchmarks.accuracy`
scores those. The weights of traits are fitted from zero. The search for the other constants begins
at --start, so it keeps something of the images that those values were fitted to.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np

from benchmarks.accuracy import SETS, drawn_nuclei, mean_f1
from benchmarks.harness import shared_data
from gpuhet.backend.threads import limit_threads
from gpuhet.image.nuclei.find import find_unsized
from gpuhet.image.parameters import FITTED, load_parameters
from tools.fit import examples, regressions
from tools.fit.objective import BACKEND, objective
from tools.fit.search import search


def fit_nuclei(nuclei, debris, parameters, generations, seed):
    """Fit the weights, search for the other constants, and fit the weights to those again."""

    def reweigh(parameters):
        parameters = parameters._replace(offsets=regressions.fit_offsets(nuclei, parameters))
        return parameters._replace(evidence=regressions.fit_evidence(nuclei + debris, parameters))

    parameters = reweigh(parameters)
    if generations:
        groups = "seeds", "links", "cuts", "edges"
        parameters = reweigh(search(nuclei, parameters, groups, generations, seed))
    print(f"Objective for nuclei: {objective(nuclei, parameters):.4f}")
    return parameters


def fit_cells(cells, parameters, generations, seed):
    """Search for the constants of the watershed, and fit the joins to its cells."""
    if generations:
        parameters = search(cells, parameters, ["bodies"], generations, seed)
    parameters = parameters._replace(joins=regressions.fit_joins(cells, parameters))
    print(f"Objective for cells: {objective(cells, parameters):.4f}")
    return parameters


def held_out_f1(data, name, parameters):
    """The mean F1 on the held-out images of a set, with no diameter given."""
    return np.mean(
        [
            mean_f1(find_unsized(BACKEND, image[None].astype(np.float32), parameters)[0], truth)
            for image, truth in drawn_nuclei(data, name)
        ]
    )


def save(parameters, path):
    values = {
        name: {key: float(f"{value:.4g}") for key, value in group._asdict().items()}
        for name, group in parameters._asdict().items()
    }
    path.write_text(json.dumps(values, indent=2) + "\n", encoding="utf-8")


def main():
    parser = argparse.ArgumentParser(prog="python -m tools.fit", description=__doc__)
    parser.add_argument("part", choices=("nuclei", "cells"), help="fit the nuclei first")
    parser.add_argument("out", type=Path, help=f"where to write; gpuhet reads {FITTED}")
    parser.add_argument("--start", type=Path, default=FITTED)
    parser.add_argument("--without", choices=SETS, help="leave this set out, and then score it")
    parser.add_argument("--generations", type=int, default=60, help="0 fits only the weights")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    data = shared_data() or sys.exit("GPUHET_DATA does not name the folder of public data.")
    settings = load_parameters(options.start), options.generations, options.seed
    if options.part == "cells":
        parameters = fit_cells(examples.cell_examples(data), *settings)
    else:
        nuclei = examples.nuclei_examples(data, [name for name in SETS if name != options.without])
        parameters = fit_nuclei(nuclei, examples.debris_examples(data), *settings)
    save(parameters, options.out)
    if options.without:
        print(f"Mean F1 on {options.without}: {held_out_f1(data, options.without, parameters):.3f}")


if __name__ == "__main__":
    with limit_threads(1):  # the fields are too small for threads to pay
        main()
