"""Experiments as they are laid out on plates, with eight features and a known average effect."""

import numpy as np
import pandas as pd

FEATURES = [f"f{i}" for i in range(8)]
WELLS = [f"{row}{column:02}" for row in "ABCDEFGH" for column in range(1, 13)]
NOISE = 0.12  # between wells, in standard deviations of the cells


def with_cells(wells, means, rng, cells=60):
    """Cells of unit spread about the (wells, features) `means`."""
    rows = np.repeat(np.arange(len(wells)), cells)
    values = means[rows] + rng.normal(size=(len(rows), means.shape[1]))
    table = wells.astype("category").iloc[rows].reset_index(drop=True)
    return table.join(pd.DataFrame(values, columns=FEATURES[: means.shape[1]]))


def noise(wells, rng, sd=NOISE):
    return rng.normal(0, sd, (len(wells), len(FEATURES)))


def shared(wells, columns, rng, sd):
    """Noise that the wells of each level share."""
    codes = wells.groupby(columns).ngroup().to_numpy()
    return rng.normal(0, sd, (codes.max() + 1, len(FEATURES)))[codes]


def treated(wells):
    return (wells["compound"] != "DMSO").to_numpy()[:, None]


def triplicates(rng, treatments=20, controls=12):
    names = ["DMSO"] * controls + [f"c{i}" for i in range(treatments)] * 3
    return pd.DataFrame({"well": rng.permutation(WELLS)[: len(names)], "compound": names})


def plain(rng):
    wells = triplicates(rng)
    return wells, noise(wells, rng)


def in_blocks(rng, column, blocks, repeats, sd, treatments):
    names = ["DMSO", *(f"c{i}" for i in range(treatments))] * repeats
    wells = pd.DataFrame([(f"{column}{b}", n) for b in range(blocks) for n in names])
    wells.columns = [column, "compound"]
    wells["well"] = WELLS[: len(names)] * blocks if column == "plate" else WELLS[: len(wells)]
    response = treated(wells) * shared(wells, [column, "compound"], rng, sd)
    return wells, noise(wells, rng) + shared(wells, [column], rng, 0.5) + response


def rats(rng):
    wells = pd.DataFrame({"well": WELLS[:24], "rat": np.repeat(list("abcdef"), 4)})
    wells["compound"] = np.repeat(["DMSO", "c0"] * 3, 4)
    return wells, noise(wells, rng) + shared(wells, ["rat"], rng, 0.3)


def controls_at_the_sides(rng, along_rows):
    wells = pd.DataFrame({"well": WELLS, "compound": "DMSO"})
    row, column = np.divmod(np.arange(96), 12)
    inner = np.flatnonzero(column % 11 > 0)
    if along_rows:
        wells.loc[inner, "compound"] = [f"c{i // 5}" for i in range(80)]
        return wells, noise(wells, rng) + 0.4 * row[:, None] / 7
    wells.loc[inner[np.argsort(column[inner], kind="stable")], "compound"] = [
        f"c{i // 4}" for i in range(80)
    ]
    return wells, noise(wells, rng) + 0.3 * ((row % 7 == 0) | (column % 11 == 0))[:, None]


def one_bad_well(rng, features):
    wells, means = plain(rng)
    means[12, :features] += 2
    return wells, means


def heavy_tails(rng):
    wells = triplicates(rng)
    return wells, NOISE * rng.standard_t(3, (len(wells), len(FEATURES)))


def more_variable(rng, which):
    wells, means = plain(rng)
    noisy = wells["compound"].str.match(which).to_numpy()[:, None]
    # Three times the whole spread between wells, of which the cells give a part.
    return wells, means + noisy * noise(wells, rng, np.sqrt(8 * (NOISE**2 + 1 / 60)))


NULL_DESIGNS = {
    "triplicates": plain,
    "donors": lambda rng: in_blocks(rng, "donor", 6, 3, 0.3, 2),
    "plates": lambda rng: in_blocks(rng, "plate", 3, 4, 0.2, 4),
    "plates, one treatment": lambda rng: in_blocks(rng, "plate", 3, 4, 0.2, 1),
    "two plates": lambda rng: in_blocks(rng, "plate", 2, 4, 0.2, 4),
    "rats": rats,
    "edge": lambda rng: controls_at_the_sides(rng, False),
    "gradient": lambda rng: controls_at_the_sides(rng, True),
    "bad well": lambda rng: one_bad_well(rng, 8),
    "bad value": lambda rng: one_bad_well(rng, 1),
    "heavy tails": heavy_tails,
    "one varies more": lambda rng: more_variable(rng, "c0$"),
    "all vary more": lambda rng: more_variable(rng, "c"),
}
