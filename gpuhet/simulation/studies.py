"""A drug screen and a cytometry cohort as files, with known answers, to practise on."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from gpuhet.simulation.files import simulating

DOSES = (1, 3, 10, 30, 100, 300, 1000, 3000)  # nM
EC50 = 50.0  # nM, of both drugs that work
RESPONSE = 2.5  # the full rise of pS6, in multiples of its resting level
CELL_SD, WELL_SD = 0.3, 0.03  # of log levels

LINEAGE = ("CD3", "CD4", "CD8", "CD19", "CD14", "CD56")
# Each kind of cell: its share of the blood, and the lineage markers that it has.
CELL_TYPES = (
    (0.40, ("CD3", "CD4")),
    (0.22, ("CD3", "CD8")),
    (0.12, ("CD19",)),
    (0.16, ("CD14",)),
    (0.10, ("CD56",)),
)
STAINED, NOISE = 120.0, 2.0  # counts of a positive marker, and the SD of a negative one
BATCH_GAIN = 1.6


def simulate_screen(folder: str | os.PathLike[str], *, n_cells: int = 200, seed: int = 0) -> Path:
    """Write cells.csv and platemap.csv for a plate with three drugs, in duplicate at eight doses.

    Both "dimmer" and "switch" raise pS6 with an EC50 of 50 nM: the one in every cell by degrees,
    and the other fully in a growing share of the cells. "inert" does nothing.
    """
    rng, folder = np.random.default_rng(seed), Path(folder).expanduser()
    wells = []
    for row, compound in zip("BCDEFG", ("dimmer", "switch", "inert") * 2, strict=True):
        given = [("DMSO", 0), *((compound, dose) for dose in DOSES), ("insulin", 100)]
        wells += [(f"{row}{column:02}", *one, "nM") for column, one in enumerate(given, start=2)]
    platemap = pd.DataFrame(wells, columns=["well", "compound", "dose", "unit"])

    cells = platemap.loc[platemap.index.repeat(rng.poisson(n_cells, len(platemap)))]
    share = (cells["dose"] / (cells["dose"] + EC50)).to_numpy()
    responding = {"dimmer": share, "switch": rng.random(len(cells)) < share, "insulin": 1.0}
    response = sum((cells["compound"] == name) * level for name, level in responding.items())
    levels = {"pS6": 100 * (1 + RESPONSE * response), "pERK": 150.0, "area": 200.0}
    table = cells[["well"]].copy()
    for name, level in levels.items():
        of_well = rng.normal(0, WELL_SD, len(platemap))[cells.index]
        table[name] = level * np.exp(of_well + rng.normal(0, CELL_SD, len(cells)))
    with simulating(folder, ["cells.csv", "platemap.csv"]):
        table.to_csv(folder / "cells.csv", index=False, float_format="%.1f")
        platemap.to_csv(folder / "platemap.csv", index=False)
    return folder


def simulate_cohort(folder: str | os.PathLike[str], *, n_cells: int = 1500, seed: int = 0) -> Path:
    """Write a file of cells for each of 12 samples of blood into tubes/, and samples.csv.

    Six donors, in two batches of unlike gain, each gave a resting and a stimulated sample.
    Stimulation raises pS6 in the B cells alone.
    """
    rng, folder = np.random.default_rng(seed), Path(folder).expanduser()
    sheet = pd.DataFrame(
        [
            (f"donor{donor}", condition, f"day{1 + (donor > 3)}")
            for donor in range(1, 7)
            for condition in ("resting", "stimulated")
        ],
        columns=["donor", "condition", "batch"],
    )
    sheet.insert(0, "file", [f"tube{number:02}.csv" for number in range(1, len(sheet) + 1)])
    positive = np.array([[name in markers for name in LINEAGE] for _, markers in CELL_TYPES])
    with simulating(folder, ["samples.csv", *("tubes/" + sheet["file"])]):
        for _, samples in sheet.groupby("donor"):
            shares = rng.dirichlet([100 * share for share, _ in CELL_TYPES])
            for sample in samples.itertuples():
                kinds = positive[rng.choice(len(CELL_TYPES), n_cells, p=shares)]
                cells = pd.DataFrame(STAINED * kinds, columns=LINEAGE)
                responding = (cells["CD19"] > 0) & (sample.condition == "stimulated")
                cells = cells.assign(pS6=20 * (1 + RESPONSE * responding), pERK=30.0)
                cells *= rng.lognormal(0, WELL_SD, cells.shape[1])
                cells *= rng.lognormal(0, CELL_SD, cells.shape)
                cells *= BATCH_GAIN if sample.batch == "day2" else 1
                cells += rng.normal(0, NOISE, cells.shape)
                cells.to_csv(folder / "tubes" / sample.file, index=False, float_format="%.2f")
        sheet.to_csv(folder / "samples.csv", index=False)
    return folder
