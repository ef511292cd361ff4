"""Write tables for spreadsheets, pycytominer and scanpy."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import tomli_w
from pyarrow.parquet import ParquetWriter

from gpuhet.analysis.table import require_columns
from gpuhet.backend.threads import parallel_map
from gpuhet.core.annotated import as_frame, is_anndata
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError, require
from gpuhet.core.files import replacing
from gpuhet.core.names import FORMULA
from gpuhet.io.anndata import write_h5ad
from gpuhet.io.sources import PARQUET_SUFFIXES
from gpuhet.io.tables.roles import EXPORTED_GROUP
from gpuhet.io.tables.table import ArrowColumn, distinct, from_pandas, is_text, picked

_HAS_COMPARTMENT = re.compile(r"(?:Cells|Nuclei|Cytoplasm)_")
_COMPARTMENTS = {"Nuclei": r"(?:^|_)nucleus_", "Cytoplasm": r"(?:^|_)cytoplasm_", "Cells": ""}
# pycytominer groups by these unless told otherwise.
_METADATA = {"plate": "Metadata_Plate", "well": "Metadata_Well", "site": "Metadata_Site"}
_TEXT_VALUES = 1 << 20  # turned into text at a time


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Write a table of results as UTF-8 that Excel opens, with no text that it would run."""
    with replacing(path) as draft:
        _write_text([_arrow(frame, map(str, frame.columns))], draft)


def write_toml(values: dict[str, Any], path: Path) -> None:
    path.write_text(tomli_w.dumps(values), encoding="utf-8")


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
    if target.suffix.lower() != ".h5ad":
        return write_chunks([cells], target, chosen)
    with _writing(target) as draft:
        _write_anndata(cells, chosen, draft)


def write_chunks(chunks: Iterable[pd.DataFrame], path: Path, features: list[str]) -> None:
    """Write frames of the same columns end to end, as Parquet or CSV, holding one at a time."""

    def for_pycytominer(cells: pd.DataFrame) -> Any:
        names = pycytominer_names(cells.columns, features)
        return _arrow(pd.DataFrame({c: cells[c] for c in names.values()}, copy=False), names)

    name = path.name.lower()
    if not name.endswith((*PARQUET_SUFFIXES, ".csv", ".csv.gz")):
        raise InputError(f"{path} must end in .parquet, .csv, .csv.gz or .h5ad.")
    write = _write_parquet if name.endswith(PARQUET_SUFFIXES) else _write_text
    with _writing(path) as draft:
        write(map(for_pycytominer, chunks), draft)


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    try:
        with replacing(path) as draft:
            yield draft
    except OSError as error:
        raise InputError(f"{path} cannot be written: {error.strerror or error}") from error


def _arrow(frame: pd.DataFrame, names: Iterable[str]) -> Any:
    return pa.table([from_pandas(values) for _, values in frame.items()], list(names))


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


def _write_parquet(tables: Iterable[Any], path: Path) -> None:
    """Names are stored as plain text: grouping by categoricals gives every unused combination."""
    with ExitStack() as files:
        writer = None
        for table in tables:
            if writer is None:
                schema = pa.schema((name, _plain_type(table[name])) for name in table.column_names)
                coded = [field.name for field in schema if not pa.types.is_floating(field.type)]
                writer = files.enter_context(ParquetWriter(path, schema, use_dictionary=coded))
            writer.write_table(table.cast(schema))


def _plain_type(column: ArrowColumn) -> Any:
    """A column of names may be empty throughout its first chunk."""
    kind = getattr(column.type, "value_type", column.type)
    return pa.string() if is_text(column) or kind == pa.null() else kind


def _write_text(tables: Iterable[Any], path: Path) -> None:
    """pyarrow's own writer would put quotes round every name, and pandas' is far slower."""
    codec = "gzip" if path.suffix.lower() == ".gz" else None
    with pa.output_stream(str(path), compression=codec) as stream:
        for number, table in enumerate(tables):
            if number == 0:
                header = _as_text(pa.chunked_array([table.column_names], pa.string())).to_pylist()
                stream.write(f"{','.join(header)}\n".encode("utf-8-sig"))
            step = _TEXT_VALUES // max(table.num_columns, 1)
            for start in range(0, len(table), step):
                columns = parallel_map(_as_text, table.slice(start, step).columns)
                lines = pc.binary_join_element_wise(*columns, ",", null_handling="replace")
                stream.write("\n".join([*lines.to_pylist(), ""]).encode())


def _as_text(column: ArrowColumn) -> ArrowColumn:
    """Spreadsheets run text that starts like a formula, unless an apostrophe comes first."""
    if not is_text(column) and column.type != pa.bool_():
        return column.cast(pa.string())  # the shortest digits that give the number back
    codes, texts = distinct(column)
    texts = pc.replace_substring_regex(texts, f"^({FORMULA})", r"'\1")
    texts = pc.replace_substring(texts, '"', '""')
    return picked(pc.replace_substring_regex(texts, r'(?s)^(.*[",\r\n].*)$', r'"\1"'), codes)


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
            codes, texts = distinct(from_pandas(values))
            stored = pd.Categorical.from_codes(codes, pd.Index(texts.to_pylist(), dtype=object))
        obs[str(column).replace("/", "\u2215")] = stored  # a slash would start an HDF5 group
    return obs
