"""Cell tables with known answers."""

import numpy as np
import pandas as pd

DOSES = (0.1, 0.3, 1, 3, 10, 30, 100)
EC50 = 3
SHIFT = 4  # SDs between cells, at the full response


def wells_of(treatments, n_cells, seed=0):
    """A well for each (population, compound, dose, response, graded), on plates of 384.

    The response raises "signal". "mirror" falls as "other" rises, and no treatment moves either.
    """
    rng = np.random.default_rng(seed)
    wells = pd.DataFrame(treatments, columns=["population", "compound", "dose", "share", "graded"])
    wells["plate"] = [f"P{place // 384}" for place in wells.index]
    wells["well"] = [f"{chr(65 + place % 384 // 24)}{place % 24 + 1:02}" for place in wells.index]
    cells = wells.loc[wells.index.repeat(n_cells)].reset_index(drop=True)
    share, graded = cells.pop("share"), cells.pop("graded")
    response = np.where(graded, share, rng.random(len(cells)) < share)
    signal, other, noise = rng.normal(size=(3, len(cells)))
    logs = {"signal": signal + SHIFT * response, "other": other, "mirror": 0.3 * noise - other}
    return cells.assign(dose_unit="uM", **{n: 100 * np.exp(0.2 * v) for n, v in logs.items()})


def screen_cells(graded, all_or_none, inactive):
    treatments = [("DMSO", "DMSO", 0, 0, True), ("full", "full", 0, 1, True)] * 2
    for compound in (graded, all_or_none, inactive):
        for dose in DOSES:
            share = (compound != inactive) * dose / (dose + EC50)
            treatments.append((f"{compound} {dose}", compound, dose, share, compound == graded))
    return wells_of(treatments * 3, 200)


def single_doses(shares, replicates=3, n_cells=60):
    """Treatments by name with their share of the full response, beside DMSO."""
    treatments = [(name, name, 0, share, True) for name, share in {"DMSO": 0, **shares}.items()]
    return wells_of(treatments * replicates, n_cells).drop(
        columns=["compound", "dose", "dose_unit"]
    )
