"""Renumbering and expanding label images."""

import numpy as np

from gpuhet_kernels.compiler.dialect import Array, lane, lanes, sync, tail, team_kernel

# A pixel's path to a label is one int32, squared length << 16 | dy << 8 | dx, each offset being
# counted from -MAX_REACH. The least is the nearest, and ties do not depend on the numbering.
MAX_REACH = 127
NO_PATH = 1 << 30


@team_kernel
def map_labels(item: int, labels: Array, offsets: Array, table: Array, out: Array) -> None:
    """Replace label l of field f by `table[offsets[f] + l]`, and the background by `table[0]`."""
    field, y = item // labels.shape[1], item % labels.shape[1]
    row, mapped = labels[field, y], out[field, y]
    entries, background = tail(table, offsets[field]), table[0]
    for x in range(lane(), labels.shape[2], lanes()):
        entry = entries[np.uint32(row[x])]
        mapped[x] = entry if row[x] != 0 else background


@team_kernel
def expand_rows(
    item: int, labels: Array, reach: int, limit: int, out: Array, columns: Array, paths: Array
) -> None:
    """Give each pixel of a row the nearest label whose squared distance is at most `limit`.

    `columns` (width + 2 reach) takes each column's nearest label, and `paths` the nearest of those.
    """
    height, width = labels.shape[1], labels.shape[2]
    field, y = item // height, item % height
    none = np.int32(NO_PATH)
    for x in range(lane(), width + 2 * reach, lanes()):
        columns[x] = none
    sync()
    inner = tail(columns, reach)
    for dy in range(max(-reach, -y), min(reach + 1, height - y)):
        row = labels[field, y + dy]
        path = np.int32((dy * dy << 16) + (dy + MAX_REACH << 8))
        for x in range(lane(), width, lanes()):
            inner[x] = min(inner[x], path if row[x] != 0 else none)
    for x in range(lane(), width, lanes()):
        paths[x] = none
    sync()
    for dx in range(-reach, reach + 1):
        shifted = tail(columns, reach + dx)
        step = np.int32((dx * dx << 16) + dx + MAX_REACH)
        for x in range(lane(), width, lanes()):
            paths[x] = min(paths[x], np.int32(shifted[x] + step))
    given, grown = labels[field, y], out[field, y]
    for x in range(lane(), width, lanes()):
        grown[x] = given[x]
    for x in range(lane(), width, lanes()):
        if np.uint32((paths[x] >> 16) - 1) < limit:  # near a label, but not on one
            nearest = paths[x]
            grown[x] = labels[
                field, y + (nearest >> 8 & 255) - MAX_REACH, x + (nearest & 255) - MAX_REACH
            ]
