"""The one sample of cells that models are fitted to: all of them, if they fit in memory.

Which cells are drawn, and their order, follow from their samples and their values. So neither
depends on the order of a table's rows, or on how those are cut into files and shards.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Mask, Rows
from gpuhet.analysis.table import numeric_column, rows_by_code
from gpuhet.backend.threads import parallel_map
from gpuhet.pipeline.cells.base import EXCLUDED, SAMPLE, Cells, held_cells, stack
from gpuhet.pipeline.cells.images import ImageCells

HASHED_COLUMNS = 12  # tell cells apart; a cell that is zero in most of them is told by all
# Where not all cells fit, the shares of memory for a plain draw, and for the favoured samples and
# the others in a draw that favours some. The rest is for the chunks of the stream.
DRAWN, FAVOURED, UNFAVOURED = 1 / 4, 1 / 2, 1 / 16
_SCRAMBLE = np.uint32(2_654_435_761)  # 2^32 over the golden ratio, which spreads any bits evenly


@dataclass(frozen=True)
class Draw:
    parts: list[Cells]
    order: Rows | None  # of their cells end to end, if there are several
    sizes: NDArray[np.intp]  # by sample: all its analysed cells, drawn or not
    is_whole: bool  # whether all were drawn

    def read(self, columns: Sequence[str], *, raw: bool = False) -> pd.DataFrame:
        """As `Cells.read`."""
        cells = self.parts[0]
        own = list(dict.fromkeys([SAMPLE, *(c for c in columns if c not in cells.samples)]))
        arrays = stack(parallel_map(lambda part: part.arrays(own, raw=raw), self.parts), self.order)
        arrays |= {c: cells.per_cell(c, arrays[SAMPLE]) for c in columns if c not in arrays}
        return pd.DataFrame({name: arrays[name] for name in columns}, copy=False)


def draw_cells(
    cells: Cells, columns: Sequence[str], favoured: Mask | None = None, room: float = 0
) -> Draw:
    """All the cells if they fit in `room`, or else equally many from each sample.

    The room is by default what memory has for `columns`. Any `favoured` samples get the most.
    """
    chunks, count = cells.chunks(len(columns)), len(cells.samples)
    sizes = np.zeros(count, np.intp)
    for chunk in chunks:
        sizes += np.bincount(chunk.read([SAMPLE])[SAMPLE], minlength=count)
    room = room or held_cells(len(columns))
    is_whole = bool(sizes.sum() <= room)
    if len(chunks) == 1 and is_whole and isinstance(cells, ImageCells):
        return Draw(chunks, None, sizes, is_whole)  # these come in the order of their fields
    chances = _chances(sizes, room if is_whole else DRAWN * room)
    if favoured is not None and not is_whole:
        others = _chances(sizes * ~favoured, UNFAVOURED * room)
        chances = np.where(favoured, _chances(sizes * favoured, FAVOURED * room), others)
    limits, hashed = chances * 2.0**32, columns[:: math.ceil(len(columns) / HASHED_COLUMNS)]

    def chosen(sample: NDArray[Any], keys: NDArray[np.uint32]) -> Mask:
        """Those below their sample's limit, and always its lowest, so that each has a cell."""
        lowest = np.full(count, 2**32 - 1, np.uint32)
        np.minimum.at(lowest, sample, keys)
        return np.asarray(keys <= np.maximum(limits, lowest)[sample])

    def candidates(number: int) -> list[NDArray[Any]]:
        table = chunks[number].read([SAMPLE, *hashed], raw=True, excluded=True)
        rows = np.flatnonzero(~table[EXCLUDED].to_numpy())
        sample, keys = table[SAMPLE].to_numpy(), _hash_rows(table, hashed)
        zeros = sum(numeric_column(table, name)[rows] == 0 for name in hashed)
        if len(hashed) < len(columns) and len(sparse := rows[2 * zeros > len(hashed)]):
            keys[sparse] = _hash_rows(
                replace(chunks[number], only=sparse).read(columns, raw=True), columns
            )
        rows = rows[chosen(sample[rows], keys[rows])]
        first = _bits(numeric_column(table, hashed[0])[rows])  # tells apart equal keys
        return [np.full(len(rows), number, np.int32), rows, sample[rows], keys[rows], first]

    found = parallel_map(candidates, range(len(chunks)))
    chunk_of, rows, sample, keys, first = map(np.concatenate, zip(*found, strict=True))
    drawn = np.flatnonzero(chosen(sample, keys))
    order = np.argsort(first[drawn].astype(np.uint64) << 32 | keys[drawn])
    order = order[np.concatenate(rows_by_code(sample[drawn[order]], count))]
    if len(chunks) == 1:
        return Draw([replace(chunks[0], only=rows[drawn[order]])], None, sizes, is_whole)
    places = np.split(rows[drawn], np.searchsorted(chunk_of[drawn], np.arange(1, len(chunks))))
    parts = [replace(chunk, only=only) for chunk, only in zip(chunks, places, strict=True)]
    return Draw(parts, order, sizes, is_whole)


def _chances(sizes: NDArray[np.intp], room: float) -> Floats:
    """Small samples give all that they have, and the others share the rest of `room` equally."""
    if sizes.sum() <= room:
        return np.ones(len(sizes))
    ordered = np.sort(sizes)
    most = ((room - ordered.cumsum() + ordered) / np.arange(len(sizes), 0, -1)).max()
    return np.asarray(most / sizes.clip(1))


def _bits(values: NDArray[Any]) -> NDArray[np.uint32]:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False).view(np.uint32)


def _hash_rows(table: pd.DataFrame, columns: Sequence[str]) -> NDArray[np.uint32]:
    keys = np.full(len(table), _SCRAMBLE)  # from zero, an empty cell would always be drawn
    for name in columns:
        keys ^= _bits(numeric_column(table, name))
        keys ^= keys >> 15  # whole numbers differ only in their high bits
        keys *= _SCRAMBLE
    return keys
