"""Write tables for spreadsheets, pycytominer and scanpy."""

import codecs
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from gpuhet.analysis.table import require_columns
from gpuhet.core.annotated import as_frame, is_anndata
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError
from gpuhet.core.extras import require
from gpuhet.core.files import replacing
from gpuhet.core.names import FORMULA
from gpuhet.io.anndata import write_h5ad
from gpuhet.io.sources import PARQUET_SUFFIXES
from gpuhet.io.tables.roles import EXPORTED_GROUP
from gpuhet.io.tables.table import coded, distinct, is_text

_FORMULA = re.compile(FORMULA)
_HAS_COMPARTMENT = re.compile(r"(?:Cells|Nuclei|Cytoplasm)_")
_COMPARTMENTS = {"Nuclei": r"(?:^|_)nucleus_", "Cytoplasm": r"(?:^|_)cytoplasm_", "Cells": ""}
# pycytominer groups by these unless told otherwise.
_METADATA = {"plate": "Metadata_Plate", "well": "Metadata_Well", "site": "Metadata_Site"}


def _guarded(value: Any) -> Any:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and _FORMULA.match(value) else value


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str], *, index: bool = False) -> None:
    """Write a table of results as UTF-8 that Excel opens, with no text that it would run."""
    safe = frame.rename(index=_guarded, columns=_guarded).rename_axis(
        index=list(map(_guarded, frame.index.names)),
        columns=list(map(_guarded, frame.columns.names)),
    )
    for place, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufc":
            values = [_guarded(value) for value in frame.iloc[:, place]]
            safe.isetitem(place, np.array([*values, None], object)[:-1])
    with replacing(path) as draft:
        safe.to_csv(draft, index=index, encoding="utf-8-sig", lineterminator="\n")


def write_cells(
    cells: pd.DataFrame, path: str | os.PathLike[str], *, features: Iterable[str] | None = None
) -> None:
    """Write cells as Parquet, CSV (also ``.csv.gz``) or AnnData (``.h5ad``), by the path's suffix.

    `features` are the measured columns; by default, every numeric one that is not an identifier, a
    position or a subpopulation. In AnnData they are ``X``, and the rest is ``obs``. Parquet and CSV
    follow pycytominer: features are named like ``Cells_gpuhet_pAkt``, and the rest like
    ``Metadata_population``. `read_cells` gives the original names back. An AnnData that is written
    as one keeps all its parts.
    """
    target = Path(path).expanduser()
    if is_anndata(cells) and features is None and target.suffix.lower() == ".h5ad":
        with _writing(target) as draft:
            write_h5ad(cells, draft)
        return
    cells = as_frame(cells) if is_anndata(cells) else cells
    chosen = [features] if isinstance(features, str) else list(features or ())
    require_columns(cells, chosen, "feature")
    require_columns(cells, cells.columns, "")  # no name may stand twice
    if features is None:
        chosen = measurement_columns(cells)
    for name in chosen:
        if cells[name].dtype.kind not in "fiu":
            raise InputError(f"The feature {name!r} does not hold numbers.")
    name = target.name.lower()
    if not name.endswith((*PARQUET_SUFFIXES, ".csv", ".csv.gz", ".h5ad")):
        raise InputError(f"{path} must end in .parquet, .csv, .csv.gz or .h5ad.")
    with _writing(target) as draft:
        if name.endswith(".h5ad"):
            _write_anndata(cells, chosen, draft)
        elif name.endswith(PARQUET_SUFFIXES):
            _write_parquet(_for_pycytominer(cells, chosen), draft)
        else:
            _write_text(_for_pycytominer(cells, chosen), draft)


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    try:
        with replacing(path) as draft:
            yield draft
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from error


def _arrow(values: pd.Series) -> Any:
    # Text and numbers may be mixed in a column of objects.
    return pa.array(values.astype("string") if values.dtype == object else values)


def pycytominer_names(columns: Iterable[str], features: Iterable[str]) -> dict[str, str]:
    """The column for each of pycytominer's names: the metadata, and then `features`."""
    measured = dict.fromkeys(features)
    names: dict[str, str] = {}
    # A table that was read has plate and well beside the columns that they came from.
    for column in (column for column in columns if column not in measured):
        name = str(column)
        name = _METADATA.get(name, name if name.startswith("Metadata_") else f"Metadata_{name}")
        names.setdefault(name, column)
    for column in measured:
        name = str(column)
        if not _HAS_COMPARTMENT.match(name):
            compartment = next(c for c, words in _COMPARTMENTS.items() if re.search(words, name))
            name = f"{compartment}_{EXPORTED_GROUP}_{name}"
        names[name] = column
    return names


def _for_pycytominer(cells: pd.DataFrame, features: list[str]) -> Any:
    names = pycytominer_names(cells.columns, features)
    return pa.table({name: _arrow(cells[column]) for name, column in names.items()})


def _write_parquet(table: Any, path: Path) -> None:
    """Names are stored as plain text: grouping by categoricals gives every unused combination."""
    repeated = [f.name for f in table.schema if not pa.types.is_floating(f.type)]
    pyarrow.parquet.write_table(table, path, use_dictionary=repeated, store_schema=False)


def _write_text(table: Any, path: Path) -> None:
    for place, column in enumerate(table.columns):
        if is_text(column):
            codes, texts = distinct(column)
            guarded = pc.replace_substring_regex(texts, f"^({FORMULA})", r"'\1")
            table = table.set_column(place, table.column_names[place], coded(codes, guarded))
    codec = "gzip" if path.suffix.lower() == ".gz" else None
    with pa.output_stream(str(path), compression=codec) as stream:
        stream.write(codecs.BOM_UTF8)
        pyarrow.csv.write_csv(table, stream)


def _write_anndata(cells: pd.DataFrame, features: list[str], path: Path) -> None:
    anndata = require("anndata")
    single = all(cells[name].dtype == np.float32 for name in features)
    matrix = cells[features].to_numpy(np.float32 if single else np.float64, na_value=np.nan)
    # Cells keep their names, where the table's index holds some.
    named = cells.index.inferred_type == "string"
    index = pd.Index(cells.index if named else np.arange(len(cells)).astype(str), dtype=object)
    variables = pd.DataFrame(index=pd.Index(map(str, features), dtype=object))
    obs = pd.DataFrame(as_obs(cells.drop(columns=features)), index=index.rename(None))
    anndata.AnnData(matrix, obs, variables).write_h5ad(path)


def as_obs(cells: pd.DataFrame) -> dict[str, Any]:
    """A table's columns, in the types and under the names that AnnData can save."""
    obs = {}
    for column, values in cells.items():
        if values.dtype.kind in "biuf":
            stored = values.array if hasattr(values.dtype, "na_value") else values.to_numpy()
        else:
            codes, texts = distinct(pa.chunked_array(_arrow(values)))
            stored = pd.Categorical.from_codes(codes, pd.Index(texts.to_pylist(), dtype=object))
        obs[str(column).replace("/", "\u2215")] = stored  # a slash would start an HDF5 group
    return obs
