"""A table of cells, from a file or from a results folder."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Mask
from gpuhet.core.annotated import is_anndata
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import match_column
from gpuhet.io.anndata import h5ad_bytes, read_in_memory
from gpuhet.io.tables.read import read_table
from gpuhet.pipeline.cells.base import EXCLUDED, SAMPLE, Cells
from gpuhet.pipeline.cells.stored import open_cells
from gpuhet.pipeline.source import describe_by_reason
from gpuhet.store.findings import Findings
from gpuhet.store.folder import Store

STATE_COLUMNS = ("state", "state_name")


def read_cells(
    path: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    columns: Sequence[str] | None = None,
    *,
    wells: Sequence[str] = (),
    populations: Sequence[str] = (),
    raw: bool = False,
    excluded: bool = False,
    subpopulations: bool = False,
    compensate: bool = True,
    layer: str | None = None,
) -> pd.DataFrame:
    """Read a cell table, several of them, or the cells of a results folder.

    A results folder gives the cells as they were analysed: normalised, with texture as its
    components, and without edge cells and excluded fields. Each cell has its `state` and
    `state_name`. Names are always text.

    Args:
        path: A file, a folder or a glob of cell tables, a list of these, a results folder, or
            an AnnData.
        columns: Read only these, in this order.
        wells, populations: From a results folder, only the cells of these. A well is named as
            A01 for every plate, or as P1/A01.
        raw: From a results folder, the values before normalisation, with all texture statistics.
        excluded: From a results folder, the cells that were left out too, flagged in `excluded`.
        subpopulations: From a results folder, add `<marker>_subpopulation` for each marker.
        compensate: From FCS files, apply their spillover matrix.
        layer: From AnnData, the layer or the entry of `obsm` to read in the place of X.
    """
    columns = [columns] if isinstance(columns, str) else columns
    folder = Path(path).expanduser() if isinstance(path, str | os.PathLike) else None
    if folder is None or not Store(folder).exists():
        if raw or excluded or subpopulations or len(wells) or len(populations):
            raise InputError(
                "wells, populations, raw, excluded and subpopulations need a results folder, "
                f"and {path} is none."
            )
        read = partial(read_table, columns=columns, compensate=compensate, layer=layer)
        source: Any = path
        table = read_in_memory(h5ad_bytes(source), read) if is_anndata(source) else read(source)
        table.index = source.obs_names if is_anndata(source) else table.index
        table.attrs["notes"] += tuple(describe_by_reason("Not read", table.attrs["skipped"]))
        return _with_plain_text(table)

    if layer:
        raise InputError("layer needs an AnnData or an .h5ad file, and not a results folder.")
    findings, contents = Store(folder).finished()
    stored = open_cells(Store(folder), findings, contents)
    chosen = _chosen_samples(stored, wells, populations)
    stored = replace(stored, analysed=stored.analysed & chosen)
    cells = read_labelled(
        stored, findings, columns, raw=raw, excluded=excluded, subpopulations=subpopulations
    )
    if excluded and not chosen.all():
        cells = cells[chosen[stored.read([SAMPLE], excluded=True)[SAMPLE]]].reset_index(drop=True)
    clustered = findings.features.index[findings.features["clustered"]]
    cells.attrs = {"features": [name for name in clustered if name in cells]}
    return _with_plain_text(cells)


def read_labelled(
    stored: Cells,
    findings: Findings,
    columns: Sequence[str] | None = None,
    *,
    raw: bool,
    excluded: bool,
    subpopulations: bool = True,
) -> pd.DataFrame:
    """A run's cells, or a chunk of them, with their states and subpopulations."""
    model, states = findings.model if subpopulations else None, findings.states
    available = stored.columns(raw=raw)
    state_columns = [] if states is None else [_unused(name, available) for name in STATE_COLUMNS]
    extra = [*state_columns, *[EXCLUDED] * excluded]
    wanted = [*available, *extra]
    if columns is not None:
        wanted = [match_column(name, wanted, where=str(stored.store.folder)) for name in columns]
    if set(wanted).isdisjoint(state_columns):
        states = None

    needed = [str(c) for fit in (model.fits.values() if model else ()) for c in fit.columns]
    needed += map(str, states.inputs) if states else ()
    names = [name for name in wanted if name not in extra]
    table = stored.read([*names, *(() if raw else needed)], raw=raw, excluded=excluded)
    analysed = stored.read(needed, excluded=excluded) if raw and needed else table
    parts = dict(table.items())
    if states is not None:
        numbers = states.assign(analysed)
        named = pd.Categorical.from_codes(numbers.fillna(-1).astype(int), states.names)
        parts |= dict(zip(state_columns, (numbers, named), strict=True))
    parts = {name: parts[name] for name in wanted}
    if model is not None:
        parts |= dict(model.assign(analysed, check=False).add_suffix("_subpopulation").items())
    return pd.DataFrame(parts, copy=False)


def _chosen_samples(cells: Cells, wells: Sequence[str], populations: Sequence[str]) -> Mask:
    samples = cells.samples
    if len(wells) and "well" not in samples and "well" in cells.columns():  # a table's own
        places = cells.read([SAMPLE, "well"], excluded=True).drop_duplicates(SAMPLE)
        samples = samples.assign(well=places.set_index(SAMPLE)["well"])
    chosen = np.ones(len(samples), bool)
    for kind, asked in (("well", wells), ("population", populations)):
        if not (names := [asked] if isinstance(asked, str) else list(map(str, asked))):
            continue
        plain = samples.get(kind, pd.Series("", samples.index)).astype(str)
        full = plain
        if kind == "well" and "plate" in samples:
            full = samples["plate"].astype(str) + "/" + plain
        for name in set(names) - {*plain, *full}:
            raise InputError(f"There is no {kind} {name!r}.{did_you_mean(name, plain.unique())}")
        chosen &= (plain.isin(names) | full.isin(names)).to_numpy()
    return chosen


def _unused(name: str, columns: Sequence[str]) -> str:
    """A table's own column keeps its name."""
    return _unused(f"cell_{name}", columns) if name in columns else name


def _with_plain_text(cells: pd.DataFrame) -> pd.DataFrame:
    """Categories save memory, but would surprise in `groupby`, `concat` and assignments."""
    cells = cells.copy(deep=False)
    for name, dtype in cells.dtypes.items():
        if isinstance(dtype, pd.CategoricalDtype):
            cells[name] = cells[name].astype(dtype.categories.dtype)
    return cells
