"""Rows and columns that were badly dispensed."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Mask
from gpuhet.analysis.design.structure import first_of_each
from gpuhet.analysis.effects.screen.plates import Plates
from gpuhet.analysis.effects.screen.whitening import InactiveDistances
from gpuhet.core.wells import ROWS

TOXIC = -1.0  # the log2 of the share of its cells that is left
FAULTY = 1e-5  # the p-value that a line's offset would have as one well's
MIN_WELLS = 5  # of the library in a line, for most of them being active to be a fault


def find_faulty_lines(
    plates: Plates,
    names: NDArray[Any],
    taken_out: Floats,
    null: InactiveDistances,
    library: Mask,
    inactive: Mask,
) -> tuple[list[str], Mask]:
    """Name the faulty lines, and mark the wells of those that no offset has mended.

    `names` has each well's plate. `taken_out` is what position gave each well: its whitened
    features, and last the log2 of its cells.
    """
    faults, spoilt = [], np.zeros(len(names), bool)
    for axis, codes in enumerate(plates.lines):
        offsets, wells = _offsets(taken_out, plates, axis), np.bincount(codes, library)
        shifted = null.p_values(np.square(offsets[:, :-1]).sum(axis=1)) < FAULTY
        of_hits = (2 * np.bincount(codes, library & ~inactive) > wells) & (wells >= MIN_WELLS)
        spoilt |= of_hits[codes]
        for well in first_of_each(codes)[shifted | of_hits | (offsets[:, -1] < TOXIC)]:
            row, column = plates.places[well]
            line = f"column {column + 1}" if axis else f"row {ROWS[row]}"
            faults.append(f"{line} of {names[well]}" if names[well] else line)
    return faults, spoilt


def _offsets(taken_out: Floats, plates: Plates, axis: int) -> Floats:
    """Each row's or column's, beyond its neighbours' and its like on the other plates."""
    codes = plates.lines[axis]
    first = first_of_each(codes)
    offsets = pd.DataFrame(taken_out).groupby(codes).mean()
    plate, place = plates.codes[first], plates.places[first, axis]
    offsets -= offsets.groupby(plate).transform("median")
    several = plate.max() > 1
    if several:
        offsets -= offsets.groupby(place).transform("median")
    # A gradient over the plate is no fault: a line must stand out from both of its neighbours.
    order = np.lexsort((place, plate))
    ranked = offsets.iloc[order].groupby(plate[order])
    before, after = ranked.diff(1), ranked.diff(-1)
    before, after = before.fillna(after).sort_index(), after.fillna(before).sort_index()
    steps = np.where(before.abs() < after.abs(), before, after) * (before * after > 0)
    judged = several | ((place > place.min()) & (place < place.max()))  # one plate's edge is usual
    return np.asarray(np.nan_to_num(steps) * judged[:, None])
