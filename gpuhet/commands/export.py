"""Save a results folder's cells as one table, for other tools."""

import os
import warnings
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.commands.read_cells import read_labelled
from gpuhet.core.errors import InputError, require
from gpuhet.core.files import file_stamp
from gpuhet.core.names import header_name
from gpuhet.io.export import as_obs, write_cells, write_chunks
from gpuhet.io.outputs import OUTPUTS
from gpuhet.pipeline.cells.base import EXCLUDED, SAMPLE, Cells
from gpuhet.pipeline.cells.stored import open_cells
from gpuhet.pipeline.cells.tables import TableCells
from gpuhet.store.findings import Findings
from gpuhet.store.folder import Store
from gpuhet.store.records import Contents
from gpuhet.store.shards import read_anndata_shard

NORMALISED = "normalised"  # in obsm


def export_cells(
    results: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    raw: bool = False,
    excluded: bool = False,
) -> Path:
    """Save a results folder's cells, with their states and subpopulations, as one table.

    The suffix of `path` chooses Parquet, CSV or AnnData, and the options are those of `read_cells`.
    Nothing that the run read or wrote is overwritten. Parquet and CSV are written in chunks.
    AnnData is held whole, and cells that came as one go back into it, with its `obsm` and layers.
    """
    folder, path = Path(results).expanduser(), Path(path).expanduser()
    findings, contents = Store(folder).finished()
    _refuse_to_harm(folder.resolve(), contents, path.resolve())
    stored = open_cells(Store(folder), findings, contents)
    columns, families = stored.columns(raw=raw), findings.features["family"]
    measured = families.index[~families.isin(["identifier", "position"])]
    features = [name for name in measured if name in columns]
    read = partial(read_labelled, findings=findings, raw=raw, excluded=excluded)
    if path.suffix.lower() != ".h5ad":
        chunks = stored.chunks(len(columns))
        filled = (chunk for chunk in chunks if len(chunk.read([SAMPLE], excluded=excluded)))
        in_files = isinstance(stored, TableCells) and stored.table.row_shards
        common = _common_types(chunks, columns, raw) if in_files else {}
        write_chunks((read(chunk).astype(common) for chunk in filled), path, features)
        return path
    if (original := _original_anndata(folder, contents)) is not None:
        cells = read(stored, excluded=True)
        if len(cells) == len(original):  # unless files of the same cells were joined
            _annotate(original, cells, findings, raw=raw, excluded=excluded)
            write_cells(original if excluded else original[~cells[EXCLUDED].to_numpy()], path)
            return path
    write_cells(read(stored), path, features=features)
    return path


def _common_types(chunks: list[Cells], columns: list[str], raw: bool) -> dict[str, Any]:
    """A column may hold whole numbers in one file, and fractions in the next."""
    heads = [replace(chunk, only=np.empty(0, np.intp)).read(columns, raw=raw) for chunk in chunks]
    types = {
        name: {head[name].dtype for head in heads} for name in heads[0].select_dtypes("number")
    }
    return {name: np.result_type(*found) for name, found in types.items() if len(found) > 1}


def _original_anndata(folder: Path, contents: Contents) -> Any:
    """The AnnData that the cells came from, or None."""
    stamps = contents.table_stamps
    if contents.table_shards and not stamps:
        content = read_anndata_shard(Store(folder).shard_path(contents.table_shards[-1]))
        return None if content is None else require("anndata").read_h5ad(BytesIO(content))
    if not stamps or not all(name.lower().endswith(".h5ad") for name, _, _ in stamps):
        return None
    anndata, parts = require("anndata"), []
    for name, *stamp in stamps:
        places = (Path(name), contents.moved(name, folder))
        if not (same := [place for place in places if file_stamp(place) == tuple(stamp)]):
            message = f"{name} has changed or gone, so its names, obsm and layers are not exported."
            warnings.warn(message, stacklevel=3)
            return None
        parts.append(anndata.read_h5ad(same[0]))
    if len(parts) == 1:
        return parts[0]
    return anndata.concat(parts, join="outer", merge="same", uns_merge="same", pairwise=True)


def _annotate(
    data: Any, cells: pd.DataFrame, findings: Findings, *, raw: bool, excluded: bool
) -> None:
    """Add a run's columns to `obs`, and its normalised values beside the measured ones."""
    given = {*map(header_name, (*data.obs, *data.var_names)), *findings.features.index}
    ours = [name for name in cells if name.removesuffix(" (obs)") not in given]
    added = cells[ours] if excluded else cells[ours].drop(columns=EXCLUDED, errors="ignore")
    data.obs = data.obs.assign(**as_obs(added))
    if findings.gains is not None and not raw:
        data.obsm[NORMALISED] = cells[list(findings.features.index)].set_axis(data.obs_names)


def _refuse_to_harm(folder: Path, contents: Contents, path: Path) -> None:
    def places(*stored: str | None) -> list[Path]:
        return [p for one in stored if one for p in (Path(one), contents.moved(one, folder))]

    given = contents.settings.get("source", [])
    sources = places(*([given] if isinstance(given, str) else given))
    tables = (stamp[0] for stamp in contents.table_stamps)
    taken = [*sources, *places(contents.settings.get("platemap"), *tables)]
    taken += [folder / name for name in OUTPUTS]
    if any(path == p or (path.exists() and p.exists() and path.samefile(p)) for p in taken) or (
        file_stamp(path) in {stamp[1:] for stamp in contents.table_stamps}  # one that was moved
    ):
        raise InputError(f"{path} is one of the run's own files. Name another for the cells.")
    is_apart = path.is_relative_to(folder) and folder not in sources  # readers skip such a folder
    is_read = any(path.is_relative_to(p) or fnmatch(str(path), str(p)) for p in sources)
    if contents.table_shards and is_read and not is_apart:
        raise InputError(
            f"{path} is in the run's source, whose next run would count its cells twice. Name a "
            "file elsewhere."
        )
