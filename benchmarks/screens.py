"""A simulated primary screen, with the faults that real ones have."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gpuhet.core.wells import ROWS

DESIGN = ["plate", "well", "compound"]


class Screen(NamedTuple):
    cells: pd.DataFrame
    truth: pd.DataFrame  # by compound: mechanism (-1 for none), and the share of its cells left


def simulate(seed: int, **sizes) -> Screen:
    plates, truth = simulate_plates(seed, **sizes)
    return Screen(pd.concat(plates, ignore_index=True), truth)


def simulate_plates(
    seed: int,
    *,
    plates: int = 6,
    features: int = 120,
    cells: int = 100,
    hits: int = 40,
    toxic: int = 38,
    bad_row: bool = True,
) -> tuple[Iterator[pd.DataFrame], pd.DataFrame]:
    """Plates of 384 wells, with DMSO in the two outer columns of each side and a well a compound.

    Hits have one of six mechanisms, and three in ten act on 15% of the cells. Features are
    correlated, and follow position, density and the loss of cells. One row is badly dispensed.
    """
    rng = np.random.default_rng(seed)
    plate, row, column = np.indices((plates, 16, 24)).reshape(3, -1)
    library = np.flatnonzero((column > 1) & (column < 22))
    count, names = len(plate), np.full(len(plate), "DMSO", object)
    names[library] = [f"c{i:05}" for i in range(len(library))]
    loadings = rng.normal(size=(12, features)) / np.sqrt(12)

    def direction(*shape: int) -> np.ndarray:
        return 0.8 * rng.normal(size=(*shape, 12)) @ loadings + 0.6 * rng.normal(
            size=(*shape, features)
        )

    chosen = rng.permutation(library)
    mechanism, share, left = np.full(count, -1), np.zeros(count), np.ones(count)
    mechanism[chosen[:hits]] = np.arange(hits) % 6
    share[chosen[:hits]] = np.where(rng.random(hits) < 0.3, 0.15, 1)
    strength = np.where(share == 1, rng.uniform(0.6, 1.5, count), 3)
    phenotypes = rng.normal(size=(6, features)) * (rng.random((6, features)) < 0.2) * 1.3
    left[chosen[hits : hits + toxic]] = rng.uniform(0.05, 0.7, toxic)
    edge = (row % 15 == 0) | (column % 23 == 0)
    density = left * rng.lognormal(-0.15 * edge, 0.12)

    means = (
        0.1 * direction(count) + 0.3 * direction(plates)[plate] + np.outer(edge, 0.25 * direction())
    )
    means += 0.15 * direction(plates)[plate] * (row[:, None] / 7.5 - 1)
    means += 0.15 * direction(plates)[plate] * (column[:, None] / 11.5 - 1)
    means += np.outer(np.log2(density), 0.25 * direction()) + np.outer(1 - left, 0.8 * direction())
    means += np.outer(bad_row * (plate == plates // 2) * (row == 5), 0.6 * direction())
    wells = [f"{ROWS[r]}{c + 1:02}" for r, c in zip(row, column, strict=True)]
    design = pd.DataFrame({"plate": [f"P{p + 1}" for p in plate], "well": wells, "compound": names})
    design, sizes = design.astype("category"), rng.poisson(cells * density)

    def cells_of(one: int) -> pd.DataFrame:
        well = np.repeat(np.arange(count), sizes * (plate == one))
        values = 0.6 * rng.standard_normal((len(well), features), np.float32)
        values += rng.standard_normal((len(well), 12), np.float32) @ np.float32(0.8 * loadings)
        values += means.astype(np.float32)[well] + 10
        moved = np.flatnonzero(rng.random(len(well)) < share[well])
        values[moved] += strength[well[moved], None] * phenotypes[mechanism[well[moved]]]
        table = pd.DataFrame(values, copy=False).add_prefix("f")
        return table.join(design.iloc[well].reset_index(drop=True))

    truth = pd.DataFrame({"mechanism": mechanism, "left": left}, names).iloc[library]
    return map(cells_of, range(plates)), truth


def write_screen(path: Path, seed: int, **sizes) -> pd.DataFrame:
    """Write the cells as Parquet, a plate at a time, and return the truth."""
    plates, truth = simulate_plates(seed, **sizes)
    tables = (pa.Table.from_pandas(p.astype(dict.fromkeys(DESIGN, str))) for p in plates)
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, use_dictionary=DESIGN) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
    return truth


def judge(called: pd.Series, truth: pd.DataFrame) -> tuple[float, float]:
    """The precision and the recall of calls, without the wells that lost over half their cells."""
    alive = truth[truth["left"] > 0.5]
    called, active = called.reindex(alive.index, fill_value=False), alive["mechanism"] >= 0
    return (called & active).sum() / max(called.sum(), 1), (called & active).sum() / active.sum()
