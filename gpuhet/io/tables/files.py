"""List a source's files, and open each with the reader of its format."""

import importlib
import os
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from gpuhet.core.columns import is_measurement
from gpuhet.core.errors import EmptyFileError, InputError
from gpuhet.core.files import naming
from gpuhet.core.names import find_roles, spelling, tidy
from gpuhet.io import sources
from gpuhet.io.outputs import OUTPUTS, own_outputs
from gpuhet.io.tables.table import Reading, Table

Paths = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


class Part(NamedTuple):
    """One table: a file, a sheet, an FCS data set, or several files about the same cells."""

    files: tuple[Path, ...]
    title: str  # the file's name without its suffix, or what the names of several share
    sheet: str  # "" unless the file has several sheets or data sets
    table: Table
    format: str  # the module that reads it

    @property
    def name(self) -> str:
        """What to call it in an error."""
        return f"{self.files[0]}, {self.sheet!r}" if self.sheet else str(self.files[0])

    @property
    def size(self) -> int:
        """The bytes of its file."""
        return self.files[0].stat().st_size

    @property
    def measurements(self) -> frozenset[str]:
        """The names of its measurements, however they are spelled."""
        return _measured(self.table.numeric)

    @property
    def names_its_samples(self) -> bool:
        """Whether it says which population or well each cell is from."""
        return bool(find_roles(self.table.columns).keys() & {"population", "well", "row"})


@lru_cache(maxsize=16)  # thousands of files have the same columns
def _measured(numeric: frozenset[str]) -> frozenset[str]:
    return frozenset(spelling(name) for name in numeric if is_measurement(name))


def stem(path: Path) -> str:
    """Return a table's name without its suffixes, of which ``.csv.gz`` is one."""
    suffixes = (s for s in sources.TABLE_SUFFIXES if path.name.lower().endswith(s))
    return tidy(path.name[: -len(next(suffixes, "")) or None])


def common_folder(files: Iterable[Path]) -> Path:
    """Return the deepest folder that holds all the files."""
    return Path(os.path.commonpath([file.absolute().parent for file in files]))


def list_files(source: Paths) -> dict[Path, str]:
    """Return the tables of a source, each once, with their formats."""
    is_list = isinstance(source, Iterable) and not isinstance(source, str)
    files: dict[Path, tuple[Path, str]] = {}
    for entry in source if is_list and not hasattr(source, "columns") else [source]:  # type: ignore[union-attr]
        if not isinstance(entry, str | os.PathLike):
            raise InputError(f"A cell table is given by its path, not a {type(entry).__name__}.")
        tables = {
            file.resolve(): (file, kind)
            for path in sources.expand(entry)
            for file in (_below(path) if path.is_dir() else [path])
            if (kind := sources.table_format(file))
            and (file == Path(entry) or not _is_output(file))
        }
        if not tables:
            raise InputError(
                f"{entry} holds no cell table. Tables may be CSV or TSV (.csv, .tsv, .txt, also "
                "compressed), Excel, Parquet, AnnData (.h5ad), FCS or CellProfiler's SQLite."
            )
        files |= tables
    if not files:
        raise InputError("No cell table was given.")
    return dict(files.values())


def open_parts(path: Path, kind: str, reading: Reading) -> list[Part]:
    """Read the headers of a file's tables. An empty file has none."""
    module = importlib.import_module(f"gpuhet.io.tables.formats.{kind}")
    with naming(path):
        try:
            if not path.stat().st_size:
                raise EmptyFileError("it is empty.")
            if hasattr(module, "open_tables"):
                tables = module.open_tables(path, reading)
            else:
                tables = {"": module.open_table(path, reading)}
        except EmptyFileError as error:
            reading.skipped[path, ""] = str(error).removesuffix(".")
            return []
    return [Part((path,), stem(path), sheet, table, kind) for sheet, table in tables.items()]


def _is_output(file: Path) -> bool:
    """Whether a run wrote this file, having been told to put its results beside the tables."""
    return file.name in OUTPUTS and file.name in own_outputs(file.parent)


def _below(folder: Path) -> Iterator[Path]:
    for prefix, names in sources.walk(folder):
        yield from (folder / prefix / name for name in names or ())
