"""AnnData: the variables of X or of a layer, and the columns of obs, side by side."""

from collections import Counter
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gpuhet.core.annotated import check_dense_size, obs_name, only_layer
from gpuhet.core.errors import InputError, require
from gpuhet.core.names import header_name, listed
from gpuhet.io.tables.table import Columns, Reading, Table, places

_BLOCK_VALUES = 1 << 18  # of a dense X, transposed at a time within the processor's cache
_BLOCK_STORED = 1 << 21  # of a sparse X's stored values, held at a time


def open_table(path: Path, reading: Reading) -> Table:
    """Open an .h5ad file."""
    anndata = require("anndata")
    with h5py.File(path) as file:
        source = _choose_matrix(file, reading.layer)
        variables = _variables(file, source)
        obs = [*file["obs"].attrs["column-order"]]
        if (index := file["obs"].attrs["_index"]) != "_index" and index not in obs:
            obs.insert(0, index)
        others = [*file.get("layers", ()), *(["raw"] if "raw/X" in file else [])]
        if source and others and not reading.layer:
            why = f"not {', '.join(others)}" if source == "X" else "as there is no X"
            reading.note(f"The values of {{}} were read from {source}, {why}.", path.name)
    measured = _made_unique(list(map(header_name, variables)), reading)
    reading.layer_columns.extend(measured)
    in_matrix = set(measured)
    names = [obs_name(header_name(name), in_matrix) for name in obs]
    names += measured

    def read(wanted: list[str]) -> Columns:
        at = places(names, wanted)
        in_x = {name: place - len(obs) for name, place in at.items() if place >= len(obs)}
        columns = {}
        with h5py.File(path) as file:
            for name in at.keys() - in_x.keys():
                values = anndata.io.read_elem(file["obs"][obs[at[name]]])
                columns[name] = pa.chunked_array([pa.array(values, from_pandas=True)])
            if in_x:
                matrix = file[source]
                if matrix.attrs.get("encoding-type") == "dataframe":
                    dense = anndata.io.read_elem(matrix).to_numpy(float).T[list(in_x.values())]
                elif isinstance(matrix, h5py.Group):
                    dense = _from_sparse(anndata.io.sparse_dataset(matrix), list(in_x.values()))
                else:
                    dense = _from_dense(matrix, list(in_x.values()))
                columns |= {name: pa.chunked_array([dense[n]]) for n, name in enumerate(in_x)}
        return columns

    return Table(names, read, frozenset(measured))


def _choose_matrix(file: Any, layer: str | None) -> str | None:
    """Where in the file the features are."""
    if layer is None:
        only = None if "X" in file else only_layer(list(file.get("layers", ())))
        return "X" if "X" in file else only and f"layers/{only}"
    known = {name: f"{kind}/{name}" for kind in ("obsm", "layers") for name in file.get(kind, ())}
    known |= {place: place for place in (*known.values(), "X") if place in file}
    if layer not in known:
        names = listed(name for name in known if "/" not in name)
        raise InputError(f"There is no layer or entry of obsm {layer!r}. There are {names}.")
    return known[layer]


def _variables(file: Any, source: str | None) -> list[str]:
    """The names of a matrix's columns. Those of obsm's arrays are numbered: X_pca_1, X_pca_2."""
    if source is None:
        return []
    if not source.startswith("obsm/"):
        return list(require("anndata").io.read_elem(file["var"]).index)
    matrix = file[source]
    if "column-order" in matrix.attrs:
        return list(matrix.attrs["column-order"])
    shape = matrix.attrs["shape"] if isinstance(matrix, h5py.Group) else matrix.shape
    if len(shape) != 2:
        raise InputError(f"{source} must have a row of numbers for each cell.")
    return [f"{source.removeprefix('obsm/')}_{number + 1}" for number in range(shape[1])]


def _made_unique(names: list[str], reading: Reading) -> list[str]:
    """Number repeated names as AnnData does: DNA, DNA-1, DNA-2."""
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        reading.note(
            f"Several variables are named {listed(repeated)}. The first keeps its name, and the "
            "others end in -1, -2 and so on."
        )
    return list(require("anndata").utils.make_index_unique(pd.Index(names, dtype=object)))


def _from_dense(matrix: Any, variables: list[int]) -> NDArray[Any]:
    """Return the chosen columns of X, shaped (variables, cells)."""
    dense = np.empty((len(variables), matrix.shape[0]), matrix.dtype.newbyteorder("="))
    first, last = min(variables), max(variables)
    step = max(1, _BLOCK_VALUES // (last - first + 1))
    if matrix.chunks:  # whole chunks, so that none is unpacked twice
        step = max(1, step // matrix.chunks[0]) * matrix.chunks[0]
    chosen = np.array(variables) - first
    for start in range(0, matrix.shape[0], step):
        block = matrix[start : start + step, first : last + 1]
        dense[:, start : start + step] = block[:, chosen].T
    return dense


def _from_sparse(matrix: Any, variables: list[int]) -> NDArray[Any]:
    """Likewise, without ever holding the other columns."""
    cells = matrix.shape[0]
    check_dense_size(cells, len(variables))
    dense = np.empty((len(variables), cells), matrix.dtype.newbyteorder("="))
    if matrix.format == "csc":
        for row, variable in zip(dense, variables, strict=True):
            row[:] = matrix[:, variable : variable + 1].toarray()[:, 0]
        return dense
    values = len(matrix.group["data"]) + cells * len(variables)
    step = max(1, _BLOCK_STORED * cells // max(1, values))
    for start in range(0, cells, step):
        rows = slice(start, min(cells, start + step))
        dense[:, rows] = matrix[rows][:, variables].toarray().T
    return dense
