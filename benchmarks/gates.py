"""How well states match published gates, and how much each constant of the method matters.

`python -m benchmarks.gates [SEEDS]` changes one constant at a time by a quarter, down and up.
"""

import inspect
import re
import sys
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.cases.states import mean_f1
from benchmarks.harness import shared_data
from gpuhet.analysis import scale
from gpuhet.analysis.states import clouds, divide, find, gaussians, mixture, sample, space

SETS = ("studies/samusik_gated", "tables/hipc_t_cells_gated")
MODULES = (sample, space, gaussians, mixture, clouds, divide)


def constants(module):
    return re.findall(r"^([A-Z_]+) = \d", inspect.getsource(module), re.MULTILINE)


def score(tables, seeds):
    """Each table's mean F1, over the seeds."""
    return np.array(
        [
            np.mean([mean_f1(cells["gate"], label(cells, seed)) for seed in range(seeds)])
            for cells in tables
        ]
    )


def label(cells, seed):
    return find.find_states(cells, seed=seed).assign(cells)


def main(seeds=5):
    tables = [pd.read_parquet(shared_data() / f"{name}.parquet") for name in SETS]
    usual = score(tables, seeds)
    print(*SETS, usual.round(3))
    changed = [(module, name) for module in MODULES for name in constants(module)]
    for module, name in [*changed, (scale, "COFACTOR_IN_NOISE")]:
        value = getattr(module, name)
        importers = [m for m in MODULES if hasattr(m, name) and name not in constants(m)]
        for factor in (0.75, 1.25):
            other = round(value * factor) if isinstance(value, int) else value * factor
            with ExitStack() as patches:
                for user in (module, *importers):
                    patches.enter_context(patch.object(user, name, other))
                print(name, f"{other:g}", (score(tables, seeds) - usual).round(3), flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
