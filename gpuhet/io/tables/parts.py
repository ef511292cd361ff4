"""Find the tables of cells that a source holds, and leave out what lies beside them."""

import importlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpuhet.core.columns import is_measurement
from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import find_roles, listed, squash, tidy
from gpuhet.io import sources
from gpuhet.io.outputs import OUTPUTS, own_outputs
from gpuhet.io.tables import cellprofiler
from gpuhet.io.tables.table import Reading, Table, distinct, is_text, length

Source = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]

_MODULES = {
    **dict.fromkeys(sources.EXCEL_SUFFIXES, "excel"),
    **dict.fromkeys(sources.SQLITE_SUFFIXES, "sqlite"),
    **dict.fromkeys(sources.PARQUET_SUFFIXES, "parquet"),
    ".h5ad": "h5ad",
    ".fcs": "fcs",
}
TYPED_BY_PEOPLE = ("delimited", "excel")
_NEVER_CELLS = re.compile(
    r"read_?me.*|licen[cs]e|notes?|log|(?:.*[-_ ])?plate[-_ ]?(?:map|layout).*|indexfile", re.I
)
_IMAGE_TABLE = re.compile(r"(.*?)(?:per_)?image", re.IGNORECASE)
_MAX_PLATEMAP_BYTES = 1 << 22  # dozens of 1,536-well plates


class Part(NamedTuple):
    """One table: a file, a sheet, or CellProfiler's files for one set of images."""

    files: tuple[Path, ...]
    sheet: str  # "" unless the workbook has several
    table: Table

    @property
    def name(self) -> str:
        """What to call it in a message."""
        return f"{self.files[0]}, sheet {self.sheet!r}" if self.sheet else str(self.files[0])


def format_of(path: Path) -> str:
    """Return the module that reads a file."""
    return _MODULES.get(path.suffix.lower(), "delimited")


def stem(path: Path) -> str:
    """Return a table's name without its suffixes, of which ``.csv.gz`` is one."""
    packed = path.suffix.lower() in sources.COMPRESSED_SUFFIXES
    return tidy(Path(path.stem).stem if packed else path.stem)


def find_parts(source: Source, reading: Reading) -> list[Part]:
    """Open the headers of a source's tables of cells."""
    files = _files(source)
    skipped: list[str] = []
    if len(files) > 1:
        # Beside a cytometer's files or a database, spreadsheets describe the samples.
        binary = any(format_of(file) in ("fcs", "sqlite") for file in files)
        kept = [
            file
            for file in files
            if not _NEVER_CELLS.fullmatch(stem(file))
            and not (binary and format_of(file) in TYPED_BY_PEOPLE)
        ] or files
        skipped = [file.name for file in sorted(set(files).difference(kept))]
        files = kept
    parts = [part for file in files for part in _open(file, reading)]
    parts = _with_cellprofiler_joined(parts, reading)
    if len(parts) > 1:
        cells = _tables_of_cells(parts) or parts
        names = {part.name for part in cells}
        skipped += [Path(part.name).name for part in parts if part.name not in names]
        parts = cells
    reading.skipped.update(dict.fromkeys(skipped, "it is not a table of cells"))
    if skipped:
        reading.note(f"Not read, as they are not tables of cells: {listed(skipped)}.")
    if len(sheets := [part.sheet for part in parts if part.sheet]) > 1:
        reading.note(f"The cells of the sheets {listed(dict.fromkeys(sheets))} were put together.")
    twins = Counter((part.files[0].parent, stem(part.files[0]), part.sheet) for part in parts)
    for (folder, name, _), count in twins.items():
        if count > 1:
            raise InputError(
                f"{folder} has {name} in several formats, which would count its cells twice. "
                "Name the file to read."
            )
    return parts


def _files(source: Source) -> list[Path]:
    given = [source] if isinstance(source, str | os.PathLike) else source
    if not isinstance(given, Iterable) or hasattr(given, "columns"):
        raise InputError(f"A cell table is given by its path, not a {type(source).__name__}.")
    files: dict[Path, Path] = {}
    for entry in given:
        if not isinstance(entry, str | os.PathLike):
            raise InputError(f"A cell table is given by its path, not a {type(entry).__name__}.")
        paths = sources.expand(entry)
        found = [
            file
            for path in paths
            for file in (_below(path) if path.is_dir() else [path])
            if file.name.lower().endswith(sources.TABLE_SUFFIXES)
            and (file == Path(entry) or not _is_output(file))
        ]
        if not found:
            raise InputError(
                f"{entry} holds no cell table. Tables may be CSV or TSV (.csv, .tsv, .txt, also "
                "compressed), Excel, Parquet, AnnData (.h5ad), FCS or CellProfiler's SQLite."
            )
        files |= {file.resolve(): file for file in found}
    if not files:
        raise InputError("No cell table was given.")
    return list(files.values())


def _is_output(file: Path) -> bool:
    """Whether a run wrote this file, having been told to put its results beside the tables."""
    return file.name in OUTPUTS and file.name in own_outputs(file.parent)


def _below(folder: Path) -> Iterator[Path]:
    for prefix, names in sources.walk(folder):
        yield from (folder / prefix / name for name in names or ())


def _open(path: Path, reading: Reading) -> list[Part]:
    module = importlib.import_module(f"gpuhet.io.tables.formats.{format_of(path)}")
    with naming(path):
        if format_of(path) != "excel":
            return [Part((path,), "", module.open_table(path, reading))]
        sheets = module.read_sheets(path, merged_across=False)
        parts = []
        for name, rows in sheets.items():
            try:
                table = module.open_sheet(rows, reading)
            except InputError as error:
                if len(sheets) == 1:
                    raise
                reading.note(f"Sheet {name!r} of {path.name} was not read: {error}")
            else:
                parts.append(Part((path,), name if len(sheets) > 1 else "", table))
        if not parts:
            raise InputError("none of its sheets has a header row.")
        return parts


def _with_cellprofiler_joined(parts: list[Part], reading: Reading) -> list[Part]:
    """Make one part of the object tables that share a folder, and of their table of images."""
    folders: dict[Path, list[Part]] = {}
    for part in parts:
        if format_of(part.files[0]) == "delimited" and "ImageNumber" in part.table.columns:
            folders.setdefault(part.files[0].parent, []).append(part)
    joined: dict[str, Part | None] = {}
    for folder, members in folders.items():
        objects = [part for part in members if cellprofiler.holds_objects(part.table)]
        if not objects:
            if len(parts) == 1 and any(n.startswith("Count_") for n in parts[0].table.columns):
                raise InputError(
                    f"{parts[0].name} has a row per image, not per cell. Give its folder."
                )
            continue
        images = {
            match[1]: file
            for file in sorted(folder.iterdir())
            if file.name.lower().endswith(sources.TABLE_SUFFIXES)
            and format_of(file) == "delimited"
            and (match := _IMAGE_TABLE.fullmatch(stem(file)))
        }
        # Each export puts its own prefix before Image, Cells and Experiment.
        exports: dict[str | None, list[Part]] = {}
        for part in objects:
            prefixes = (p for p in images if stem(part.files[0]).startswith(p))
            exports.setdefault(max(prefixes, key=len, default=None), []).append(part)
        for prefix, export in exports.items():
            if prefix is None and not _related(export):
                continue  # one file for each population or well
            image = None if prefix is None else images[prefix]
            joined |= dict.fromkeys([str(image), *(part.name for part in export)])
            joined[export[0].name] = _export(export, prefix, image, reading)
    kept = [joined.get(part.name, part) for part in parts]
    return [part for part in kept if part is not None]


def _related(parts: list[Part]) -> bool:
    """Whether some table is named for the parent of another."""
    parents = {c[7:] for part in parts for c in part.table.columns if c.startswith("Parent_")}
    return len(parts) > 1 and any(stem(part.files[0]).endswith(tuple(parents)) for part in parts)


def _export(parts: list[Part], prefix: str | None, image: Path | None, reading: Reading) -> Part:
    files = [part.files[0] for part in parts]
    table = parts[0].table
    if len(parts) > 1:
        if prefix is None:
            shared = os.path.commonprefix(list(map(stem, files)))  # noqa: RUF071 (names, not paths)
            prefix = "".join(shared.rpartition("_")[:2])
        objects = {stem(part.files[0]).removeprefix(prefix): part.table for part in parts}
        table = cellprofiler.join_objects(objects, reading)
    if image is not None:
        images = _open(image, replace(reading, rows=None))[0].table
        if "ImageNumber" in images.columns:
            table = cellprofiler.with_images(table, images)
            files.append(image)
    return Part(tuple(files), "", table)


def _tables_of_cells(parts: list[Part]) -> list[Part]:
    """Leave out plate maps, summaries by well and sample sheets."""
    verdicts: dict[tuple[str, ...], bool] = {}
    # A well with a single cell looks like a plate map, so the largest file speaks for its kind.
    for part in sorted(parts, key=lambda part: -part.files[0].stat().st_size):
        if not verdicts.get(columns := tuple(part.table.columns)):
            verdicts[columns] = _holds_cells(part)
    measured = {
        columns: {squash(name) for name in columns if is_measurement(name)}
        for columns, holds in verdicts.items()
        if holds
    }
    parts = [part for part in parts if tuple(part.table.columns) in measured]
    uses = Counter(name for part in parts for name in measured[tuple(part.table.columns)])
    alike = [p for p in parts if any(uses[n] > 1 for n in measured[tuple(p.table.columns)])]
    names = {part.name for part in alike}
    # Staining sets may share no marker, but then they name their populations or wells.
    return [
        part
        for part in parts
        if not alike
        or part.name in names
        or find_roles(part.table.columns).keys() & {"population", "well"}
    ]


def _holds_cells(part: Part) -> bool:
    path, table = part.files[0], part.table
    small = part.sheet or path.stat().st_size < _MAX_PLATEMAP_BYTES
    if format_of(path) not in TYPED_BY_PEOPLE or len(part.files) > 1 or not small:
        return True
    measured = [name for name in table.columns if is_measurement(name)]
    roles = find_roles(table.columns)
    keys = [roles[role] for role in ("plate", "well", "row", "column", "site") if role in roles]
    with naming(part.name):
        columns = table.read([*keys, *measured]) if measured else {}
    if all(is_text(columns[name]) for name in measured) or not length(columns):
        return False
    if "well" not in roles and not {"row", "column"} <= roles.keys():
        return True
    wells = set(zip(*(distinct(columns[key])[0].tolist() for key in keys), strict=True))
    return len(wells) < length(columns)
