"""Find a source's tables of cells, and give a reason for each file that is left out."""

import re
from collections import Counter
from pathlib import Path

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import column_key, find_roles
from gpuhet.io.tables.files import Part, Paths, list_files, open_parts, stem
from gpuhet.io.tables.guess.exports import holds_settings, join_exports
from gpuhet.io.tables.table import Reading, distinct, key_index, length

_BY_NAME = {
    "its name says that it is a note": r"read_?me.*|licen[cs]e|notes?|log",
    "its name says that it is a plate map": r"(?:.*[-_ ])?plate[-_ ]?(?:map|layout).*",
    "it is Harmony's list of images": r"indexfile",
}
# Single stains, as FACSDiva, SpectroFlo and people name them or the folder that holds them.
_CONTROL_TUBE = re.compile(
    r"compensation|comps$|comp[-_ ](?:control|bead)s?|single[-_ ]?stains?|reference[-_ ]group", re.I
)
_PAIRS = ({"object", "neighbor"}, {"relationship", "firstobjectnumber"})  # steinbock, CellProfiler
# What a table can have one row for, besides wells, sites and populations.
_NO_CELL = re.compile(
    r"(?:sample|file|image|channel|marker|antibody|key|condition|treatment|donor|patient)"
    r"(?:name|id|number)?"
)
_CHANNEL = re.compile(r"(?:channel|ch|marker|stain)(?:name|id|number)?")
_DOSE = re.compile(r"dose|conc")
_CELL_NUMBER = re.compile(r"(?:.*object)number|(?:object|cell)(?:no|id|label|index)?|label|id")
_MAX_SIDE_BYTES = 1 << 26  # dozens of plates, with thousands of figures for each well


def find_parts(source: Paths, reading: Reading) -> list[Part]:
    """Open the headers of a source's tables of cells."""
    files = list_files(source)
    beside_binary = not {"fcs", "sqlite"}.isdisjoint(files.values())
    reasons = {file: _reason_by_name(file, kind, beside_binary) for file, kind in files.items()}
    if not all(reasons.values()):
        reading.skipped.update({(file, ""): reason for file, reason in reasons.items() if reason})
    files = {file: kind for file, kind in files.items() if (file, "") not in reading.skipped}
    parts = [part for file, kind in files.items() for part in open_parts(file, kind, reading)]
    parts = join_exports(parts, reading)

    kinds: dict[tuple[str, ...], list[Part]] = {}
    for part in parts:
        kinds.setdefault(tuple(part.table.columns), []).append(part)
    judged = list(kinds.values()) if len(kinds) > 1 else []
    uses = Counter(name for members in judged for part in members for name in part.measurements)
    for members in judged:
        # A well with a single cell looks like a plate map, so the largest file speaks for its kind.
        largest = max(members, key=lambda part: part.size)
        alone = all(uses[name] == 1 for name in largest.measurements)
        stray = alone and 2 * largest.size < max(part.size for part in parts)
        if reason := _reason_by_content(largest, stray=stray):
            reading.skipped.update({(part.files[0], part.sheet): reason for part in members})
    parts = [part for part in parts if (part.files[0], part.sheet) not in reading.skipped]
    if not parts:
        causes = [f"{file}: {reason}." for (file, _), reason in reading.skipped.items()]
        raise InputError(" ".join(["No table holds cells."] * (len(causes) > 1) + causes[:4]))
    return parts


def cell_number(columns: list[str]) -> str | None:
    """Return the column that numbers the cells."""
    return next((name for name in columns if _CELL_NUMBER.fullmatch(column_key(name))), None)


def channel_column(columns: list[str]) -> str | None:
    """Return the column that says which channel a row is about."""
    return next((name for name in columns if _CHANNEL.fullmatch(column_key(name))), None)


def sample_columns(columns: list[str]) -> list[str]:
    """Return the columns that say which sample, or which other thing, a row belongs to."""
    others = (name for name in columns if _NO_CELL.fullmatch(column_key(name)))
    return [*find_roles(columns).values(), *others]


def _reason_by_name(file: Path, kind: str, beside_binary: bool) -> str | None:
    if kind == "fcs":
        is_control = _CONTROL_TUBE.match(file.name) or _CONTROL_TUBE.fullmatch(file.parent.name)
        return "it is a compensation control" if is_control else None
    if beside_binary and kind in ("delimited", "excel"):
        return "it is a spreadsheet beside FCS files or a database"
    if holds_settings(file):
        return "it holds CellProfiler's settings"
    return next((r for r, rule in _BY_NAME.items() if re.fullmatch(rule, stem(file), re.I)), None)


def _reason_by_content(part: Part, *, stray: bool) -> str | None:
    """`stray` is for a small table whose measurements are in no other."""
    columns = part.table.columns
    if any(pair <= set(map(column_key, columns)) for pair in _PAIRS):
        return "it has a row for each pair of cells"
    if not part.measurements:
        return "it has no measurements"
    if part.format == "fcs" or len(part.files) > 1 or part.size > _MAX_SIDE_BYTES:
        return None
    if keys := sample_columns(columns):
        # A summary may also be by dose, by feature or by any other word that recurs in it.
        words = [c for c in columns if c not in part.table.numeric or _DOSE.match(column_key(c))]
        with naming(part.name):
            read = part.table.read([*keys, *words])
        words = [
            c for c in words if c not in keys and 2 * len(distinct(read[c])[1]) <= length(read)
        ]
        index = key_index(read, keys if cell_number(columns) else [*keys, *words])
        on_plate = find_roles(keys).keys() & {"well", "row"}
        if index.is_unique and (len(index) > 1 or on_plate or stray):
            return f"it has a row for each {'well' if on_plate else keys[0]}, not for each cell"
    if stray and not part.names_its_samples and not cell_number(columns):
        return "it shares no measurement with the tables of cells"
    return None
