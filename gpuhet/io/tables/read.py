"""Read tables of cells, from one file or many, in any of the formats that people have."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

import pandas as pd

from gpuhet.core.columns import is_measurement, may_be_design
from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import column_key, find_roles, listed, match_column, spelling
from gpuhet.io.tables.files import Part, Paths, common_folder
from gpuhet.io.tables.frames import finish_frame, to_frame
from gpuhet.io.tables.guess.file_names import add_plates, add_roles_and_labels, label_parts
from gpuhet.io.tables.guess.repeats import refuse_repeats, refuse_rows_by_channel, sum_cell_numbers
from gpuhet.io.tables.guess.same_cells import join_same_cells
from gpuhet.io.tables.guess.side_tables import find_parts
from gpuhet.io.tables.roles import ROLES, settle_time, settle_wells
from gpuhet.io.tables.table import Columns, Reading, length

LARGE_VALUES = 1 << 27  # rows x columns, above which Parquet files are read in batches


class Excerpt(Protocol):
    rows: int  # that it has been given

    def __call__(self, files: list[Iterator[Columns]], total: int) -> list[Columns]:
        """The rows kept of each file, given its batches and the number of rows in all."""


def read_table(
    source: Paths,
    columns: Iterable[str] | None = None,
    *,
    text: Iterable[str] = (),
    measured: Iterable[str] | None = None,
    spare: int | None = None,
    compensate: bool = True,
    layer: str | None = None,
    excerpt: Excerpt | None = None,
) -> pd.DataFrame:
    """Read the cells in a file, a folder, a glob or a list of those.

    Whatever a table calls them, its plates, wells (as ``A01``), sites, time points and populations
    are given as ``plate``, ``well``, ``site``, ``time`` and ``population``. Names are categoricals
    of text, as are the columns in `text`. Only `columns` are read, if given; their case and spacing
    need not be exact. Stray text is an error in the `measured` columns: by default, in any
    measurement. If there are more than `spare` others, none of them is read. `compensate` applies
    an FCS file's spillover matrix, and `layer` takes the place of AnnData's X. Of large Parquet
    files, only what `excerpt` keeps is returned.

    In ``attrs``, ``notes`` says what was assumed, ``skipped`` pairs each file that was left out
    with the reason, ``files`` gives the path of each label in the column ``file``, and
    ``population_from_files`` says whether the populations are only those labels.
    """
    strict = None if measured is None else frozenset(map(column_key, _as_list(measured)))
    reading = Reading(frozenset(map(column_key, _as_list(text))), strict, compensate, layer)
    parts = _spelled_alike(find_parts(source, reading))
    if layer and not reading.layer_columns:
        raise InputError("layer needs an AnnData or an .h5ad file as the source.")
    if len(parts) > 1:
        parts = join_same_cells(parts, reading)
    if len(sheets := [part.sheet for part in parts if part.sheet and part.format == "excel"]) > 1:
        reading.note(f"The cells of the sheets {listed(dict.fromkeys(sheets))} were put together.")
    labels = label_parts(parts)
    described, by_label = add_roles_and_labels(parts, labels, reading)
    cells, rows = _stack(described, labels, columns, spare, excerpt, reading)
    if len(parts) > 1:
        filled = [set(p.table.columns) for p, count in zip(described, rows, strict=True) if count]
        shared = {name: cells[name] for name in cells if all(name in names for names in filled)}
        total = max(len(cells), excerpt.rows if excerpt else 0)
        refuse_repeats(pd.DataFrame(shared, cells.index, copy=False), parts, rows, total)
    if columns is None:
        refuse_rows_by_channel(sum_cell_numbers(cells))
        settle_wells(cells, reading)
        settle_time(cells, reading, cytometer=parts[0].format == "fcs")
    skipped = _skipped(parts, reading)
    files = {label: str(part.files[0]) for label, part in zip(labels, parts, strict=True)}
    return finish_frame(cells, reading, skipped, files, population_from_files=by_label)


def table_files(source: Paths) -> list[Path]:
    """Return the files that `read_table` takes cells or their metadata from."""
    parts = find_parts(source, Reading(measured=frozenset()))
    return list(dict.fromkeys(file for part in parts for file in part.files))


def _as_list(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(map(str, names)))


def _stack(
    parts: list[Part],
    labels: list[str],
    columns: Iterable[str] | None,
    spare: int | None,
    excerpt: Excerpt | None,
    reading: Reading,
) -> tuple[pd.DataFrame, list[int]]:
    """Return the wanted columns of the parts, end to end, and each part's number of rows."""
    present = dict.fromkeys(name for part in parts for name in part.table.columns)
    # Whether the files are of different plates shows only once their wells are read.
    # A cytometer gives every plate the same name, unless it is told another.
    named = "plate" in present and parts[0].format != "fcs"
    unnamed_plates = len(parts) > 1 and "well" in present and not named
    roles = [role for role in ROLES if role in present or (role == "plate" and unnamed_plates)]
    available = list(dict.fromkeys([*roles, *present]))
    where = parts[0].name if len(parts) == 1 else f"{parts[0].name} or the other tables"
    if columns is None:
        if unneeded := _unneeded(parts, spare, reading):
            reading.note(f"The {len(unneeded):,} measurements that were not named were not read.")
        asked = {name: name for name in available if name not in unneeded}
    else:
        asked = {name: match_column(name, available, where=where) for name in _as_list(columns)}
        if len(set(asked.values())) < len(asked) or not asked:
            raise InputError(f"columns must name each column once, not [{listed(asked)}].")
    unnamed_plates = unnamed_plates and "plate" in asked.values()
    needed = {*asked.values(), *(("well", "site", "time") if unnamed_plates else ())}

    read = _read_excerpts(parts, needed, excerpt, reading) if excerpt else {}
    for part in () if read else parts:
        with naming(part.name):
            wanted = [name for name in part.table.columns if name in needed]
            read[part.name] = part.table.read(wanted or part.table.columns[-1:])
    rows = [length(table) for table in read.values()]
    if not sum(rows):
        raise InputError(f"{parts[0].name} has a header, but no rows.")
    if unnamed_plates:
        add_plates(parts, labels, list(read.values()), reading)

    kept = {name for table in read.values() for name in table} - reading.dropped
    for name in asked if columns is not None else ():
        match_column(name, kept, where=where)
    asked = {name: column for name, column in asked.items() if column in kept}
    partial = [c for c in asked.values() if any(c not in table for table in read.values())]
    if lacking := [name for name in partial if is_measurement(name) or name == "population"]:
        reading.note(f"Only some of the tables have {listed(lacking)}.")
    cells = to_frame(list(asked.values()), read, rows, reading)
    cells.columns = list(asked)
    return cells, rows


def _read_excerpts(
    parts: list[Part], needed: set[str], excerpt: Excerpt, reading: Reading
) -> dict[str, Columns]:
    """What is kept of each part; nothing unless they are Parquet files, and together large."""
    if any(part.format != "parquet" or len(part.files) > 1 for part in parts):
        return {}
    from gpuhet.io.tables.formats import parquet

    rows = [parquet.count_rows(part.files[0]) for part in parts]
    if sum(rows) * len(needed) <= LARGE_VALUES:
        return {}
    batches = [parquet.read_in_batches(p.files[0], p.table, needed, reading) for p in parts]
    return dict(zip((part.name for part in parts), excerpt(batches, sum(rows)), strict=True))


def _unneeded(parts: list[Part], spare: int | None, reading: Reading) -> set[str]:
    """Return the measurements that were not named. A misspelt name keeps its nearest column."""
    if reading.measured is None or spare is None:
        return set()
    present = {name: column_key(name) for part in parts for name in part.table.columns}
    named = set(reading.measured)
    for name in named.difference(present.values()):
        named.update(difflib.get_close_matches(name, present.values(), n=1))
    unneeded = {
        name
        for name in frozenset().union(*(part.table.numeric for part in parts))
        if present.get(name) not in named
        and is_measurement(name)
        and not (reading.keeps_text(name) or may_be_design(name))
    } - set(find_roles(present).values())
    return unneeded if len(unneeded) > spare else set()


def _spelled_alike(parts: list[Part]) -> list[Part]:
    """Give a column one spelling in all tables, and a detector one name in all tubes of a panel."""
    if len({tuple(part.table.columns) for part in parts}) == 1:
        return parts
    panel, first = _panel(parts), dict[str, str]()
    alike = []
    for part in parts:
        stains = {name: panel.get(detector, name) for detector, name in part.table.detectors}
        spellings = {name: spelling(stains.get(name, name)) for name in part.table.columns}
        uses = Counter(spellings.values())
        names = {
            first.setdefault(key, stains.get(name, name)) if uses[key] == 1 else name: name
            for name, key in spellings.items()
        }
        alike.append(part._replace(table=part.table.renamed(names)))
    return alike


def _panel(parts: list[Part]) -> dict[str, str]:
    """Return each detector's stain, unless some tubes have different stains in one detector."""
    stains: dict[str, dict[str, str]] = {}
    for detector, name in (pair for part in parts for pair in part.table.detectors):
        # A stain may be written with its dye or metal, or be left out: CD3 FITC, 141Pr_CD3.
        dye = set(re.findall(r"[a-z]{2,}|\d+", detector.lower().removesuffix("di")))
        words = re.split(r"[\s_():]+", name.lower())
        antibody = [word for word in words if not set(re.findall(r"[a-z]+|\d+", word)) <= dye]
        if name != detector:
            stains.setdefault(detector, {}).setdefault(spelling(" ".join(antibody)), name)
    panel = [(detector, name) for detector, names in stains.items() for name in names.values()]
    return dict(panel) if len(panel) == len(stains) else {}


def _skipped(parts: list[Part], reading: Reading) -> list[tuple[str, str]]:
    """Name what was left out. Reports are mailed, so a folder is given only to tell two apart."""
    files = {file for file, _ in reading.skipped} | {f for part in parts for f in part.files}
    root, uses = common_folder(files), Counter(file.name for file in files)
    skipped = []
    for (file, sheet), reason in reading.skipped.items():
        name = file.absolute().relative_to(root).as_posix() if uses[file.name] > 1 else file.name
        skipped.append((f"{name}, {sheet!r}" if sheet else name, reason))
    return sorted(skipped)
