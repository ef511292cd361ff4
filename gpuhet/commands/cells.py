"""A table of cells, from a file or from a results folder."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.core.names import match_column
from gpuhet.io.export import write_cells
from gpuhet.io.tables.read import read_table
from gpuhet.results import Results, open_results
from gpuhet.store.folder import Contents, Store
from gpuhet.store.shards import read_table_shards


def read_cells(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    columns: Sequence[str] | None = None,
    *,
    raw: bool = False,
    excluded: bool = False,
    subpopulations: bool = False,
) -> pd.DataFrame:
    """Read a cell table, several of them, or the cells of a results folder.

    A results folder gives the cells as they were analysed: normalised, with texture as its
    components, and without edge cells and excluded fields. Names are always text.

    Args:
        path: A file, a folder or a glob of cell tables, a list of these, or a results folder.
        columns: Read only these, in this order.
        raw: From a results folder, the values before normalisation, with all texture statistics.
        excluded: From a results folder, the cells that were left out too, flagged in `excluded`.
        subpopulations: From a results folder, add `<marker>_subpopulation` for each marker.
    """
    columns = [columns] if isinstance(columns, str) else columns
    folder = Path(path).expanduser() if isinstance(path, str | os.PathLike) else None
    if folder is None or not Store(folder).exists():
        if raw or excluded or subpopulations:
            raise InputError(
                f"raw, excluded and subpopulations need a results folder, and {path} is none."
            )
        return _with_plain_text(read_table(path, columns))

    results, store = open_results(folder), Store(folder)
    contents = store.finished()
    read = _table_cells if contents.table_shards else _image_cells
    cells = read(results, store, contents, columns, raw=raw, excluded=excluded)
    if columns is not None:
        cells = cells[[match_column(name, cells.columns, where=str(folder)) for name in columns]]
    cells = _with_plain_text(cells)
    if subpopulations and results.model is not None:
        modelled = [str(c) for fit in results.model.fits.values() for c in fit.columns]
        analysed = read(results, store, contents, modelled, raw=False, excluded=excluded)
        assigned = results.model.assign(analysed).add_suffix("_subpopulation")
        cells = pd.DataFrame(dict(cells.items()) | dict(assigned.items()), copy=False)
    clustered = results.features.index[results.features["clustered"]]
    cells.attrs = {"features": [name for name in clustered if name in cells]}
    return cells


def _with_plain_text(cells: pd.DataFrame) -> pd.DataFrame:
    """Categories save memory, but would surprise in `groupby`, `concat` and assignments."""
    cells = cells.copy(deep=False)
    for name, dtype in cells.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            cells[name] = cells[name].astype(dtype.categories.dtype)
    return cells


def _table_cells(
    results: Results,
    store: Store,
    contents: Contents,
    columns: Sequence[str] | None,
    *,
    raw: bool,
    excluded: bool,
) -> pd.DataFrame:
    from gpuhet.pipeline.table_cells import normalise, with_populations

    source = results.provenance["inputs"]["population column"]
    wanted = None if columns is None else [*columns, source, "plate", "well", "control"]
    table = read_table_shards([store.shard_path(name) for name in contents.table_shards], wanted)
    cells, _, _ = with_populations(table, contents.platemap, source, results.settings["controls"])
    normalise(cells, None if raw else results.gains)
    if excluded:
        cells["excluded"] = False
    return cells


def _image_cells(
    results: Results,
    store: Store,
    contents: Contents,
    columns: Sequence[str] | None,
    *,
    raw: bool,
    excluded: bool,
) -> pd.DataFrame:
    from gpuhet.pipeline.image_cells import ImageCells

    features, edge_cells = results.features, results.settings["edge_cells"]
    cells = ImageCells(
        store,
        results.fields,
        contents.placement,
        contents.metadata,
        features,
        edge_cells,
        results.settings.get("pixel_size"),
        results.gains,
        results.texture,
    )
    hidden = ["identifier", "texture component" if raw else "texture"]
    measured = list(features.index[~features["family"].isin(hidden)])
    if columns is not None:
        every = [*cells.names(), "label", "on_edge", "excluded", *measured]
        named = {match_column(name, every, where=str(store.folder)) for name in columns}
        measured = [name for name in measured if name in named]
    rows = cells.rows(measured, raw=raw, excluded=excluded)
    table = cells.table(rows)
    if excluded:
        left_out = ~cells.analysed[rows.field] | (rows.on_edge & (not edge_cells))
        table = pd.DataFrame(dict(table.items()) | {"excluded": left_out}, copy=False)
    return table


def export_cells(
    results: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    raw: bool = False,
    excluded: bool = False,
) -> Path:
    """Save a results folder's cells, with their subpopulations, as Parquet, CSV or AnnData.

    The suffix of `path` chooses the format, and the options are those of `read_cells`.
    """
    folder, path = Path(results).expanduser(), Path(path).expanduser()
    features = open_results(folder).features
    cells = read_cells(folder, raw=raw, excluded=excluded, subpopulations=True)
    measured = features.index[~features["family"].isin(["identifier", "position"])]
    write_cells(cells, path, features=[name for name in measured if name in cells])
    return path
