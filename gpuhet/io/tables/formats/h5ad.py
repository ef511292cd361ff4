"""AnnData: the variables of X and the columns of obs, side by side."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gpuhet.core.errors import InputError
from gpuhet.core.extras import require
from gpuhet.io.tables.table import Columns, Reading, Table, from_numpy, header_name, places

_BLOCK_VALUES = 1 << 18  # transposed at a time, within the processor's cache
# A sparse X is made dense. This is 16 GB: far above any panel of markers, but not a transcriptome.
_MAX_SPARSE_VALUES = 4_000_000_000


def open_table(path: Path, reading: Reading) -> Table:
    """Open an .h5ad file."""
    anndata = require("anndata")
    with h5py.File(path) as file:
        variables = anndata.io.read_elem(file["var"]).index if "X" in file else ()
        notes = [*file["obs"].attrs["column-order"]]
        if (index := file["obs"].attrs["_index"]) != "_index" and index not in notes:
            notes.insert(0, index)
        if others := [*file.get("layers", ()), *(["raw"] if "raw/X" in file else [])]:
            reading.note(f"The values of {path.name} were read from X, not {', '.join(others)}.")
    names = [header_name(name) for name in (*notes, *variables)]

    def read(wanted: list[str]) -> Columns:
        at = places(names, wanted)
        measured = {name: place - len(notes) for name, place in at.items() if place >= len(notes)}
        columns = {}
        with h5py.File(path) as file:
            for name in at.keys() - measured.keys():
                values = anndata.io.read_elem(file["obs"][notes[at[name]]])[: reading.rows]
                columns[name] = pa.chunked_array([pa.array(values, from_pandas=True)])
            if measured:
                matrix = file["X"]
                if isinstance(matrix, h5py.Group):
                    matrix = anndata.io.read_elem(matrix).tocsr()
                dense = _transposed(matrix, list(measured.values()), reading.rows)
                columns |= dict(zip(measured, map(from_numpy, dense), strict=True))
        return columns

    return Table(names, read, frozenset(names[len(notes) :]))


def _transposed(matrix: Any, variables: list[int], limit: int | None) -> NDArray[Any]:
    """Return the chosen columns of X, shaped (variables, cells)."""
    rows = min(matrix.shape[0], limit or matrix.shape[0])
    sparse = not isinstance(matrix, h5py.Dataset)
    if sparse and rows * len(variables) > _MAX_SPARSE_VALUES:
        raise InputError(
            f"{rows:,} cells by {len(variables):,} variables are too many. Name the markers."
        )
    dense = np.empty((len(variables), rows), matrix.dtype.newbyteorder("="))
    step = max(1, _BLOCK_VALUES // (len(variables) if sparse else matrix.shape[1]))
    for start in range(0, rows, step):
        block = matrix[start : min(rows, start + step)][:, variables]
        dense[:, start : start + step] = (block.toarray() if sparse else block).T
    return dense
