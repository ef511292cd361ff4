"""What the files' paths say: each table's label, and its plate, well or population."""

import re
from collections import Counter
from urllib.parse import unquote

from gpuhet.core.errors import InputError
from gpuhet.core.names import find_column
from gpuhet.core.wells import normalise_well
from gpuhet.io.tables.files import Part, common_folder
from gpuhet.io.tables.roles import with_roles
from gpuhet.io.tables.table import Columns, Reading, constant, key_index, length

_WELL = re.compile(
    r"(?:(?<![^\W_])|(?<=[Ww]ell))(?:[A-P][1-9]|[A-Pa-p][0-2]\d|r\d\dc\d\d)(?![^\W_])"
)
_MIN_SHARE = 0.75  # of the files must name a well; the others are tubes, such as an unstained one
_PLATE = re.compile(r"plate[-_ ]?\d+", re.IGNORECASE)


def label_parts(parts: list[Part]) -> list[str]:
    """Name each part by as little of its path as tells it from the others."""
    several = len({part.files[0] for part in parts}) > 1
    names = [
        "/".join(filter(None, (part.title * several, part.sheet))) or part.title for part in parts
    ]
    folders = _folders(parts)
    for labels in (names, folders):
        if len(set(labels)) == len(parts):
            return labels
    return [f"{folder}/{name}" for folder, name in zip(folders, names, strict=True)]


def add_roles_and_labels(
    parts: list[Part], labels: list[str], reading: Reading
) -> tuple[list[Part], bool]:
    """Add the roles and what the paths say. Also return whether populations are only labels."""
    tables = [with_roles(part.table.with_constants(_partitions(part)), reading) for part in parts]
    named = [p.name for p, t in zip(parts, tables, strict=True) if "population" in t.columns]
    unplaced = not named and not any("well" in table.columns for table in tables)
    by_sample = len(parts) > 1 or parts[0].format == "fcs"
    places = _places(parts, labels) if unplaced and by_sample else {}
    if places:
        reading.note("Wells were taken from the files' names.")
    described, by_label = [], False
    for number, (part, table, label) in enumerate(zip(parts, tables, labels, strict=True)):
        constants = places.get(number, {})
        if "population" not in table.columns:
            if part.format == "fcs" or (by_sample and not named and "well" not in table.columns):
                constants["population"], by_label = label, not named
            elif named and "well" not in table.columns:
                raise InputError(
                    f"{named[0]} has a column of populations, but {part.name} has none. Add it, "
                    "or name only the tables of cells."
                )
        if len(parts) > 1 and find_column("file", table.columns) is None:
            constants["file"] = label
        constants = {role: name for role, name in constants.items() if role not in table.columns}
        described.append(part._replace(table=table.with_constants(constants)))
    return described, by_label


def add_plates(parts: list[Part], labels: list[str], read: list[Columns], reading: Reading) -> None:
    """Wells that recur from file to file are on other plates: one for each folder or file."""
    fields = []
    for columns in read:
        keys: list[str] = [role for role in ("plate", "well", "site", "time") if role in columns]
        fields.append(set(key_index(columns, keys).unique()) if "well" in keys else set())
    for kind, plates in (("", [""] * len(parts)), ("folder", _folders(parts)), ("file", labels)):
        uses = Counter((p, field) for p, held in zip(plates, fields, strict=True) for field in held)
        if kind == "file" or max(uses.values(), default=1) == 1:
            break
    if kind == "file" and any("plate" in columns for columns in read):
        reading.note("Some wells are in several files, and hold the cells of all of them.")
    elif kind:
        reading.note(f"The same wells are in several files, so each {kind} was taken for a plate.")
        for columns, plate in zip(read, plates, strict=True):
            columns["plate"] = constant(plate, length(columns))


def _folders(parts: list[Part]) -> list[str]:
    root = common_folder(part.files[0] for part in parts)
    return [part.files[0].absolute().parent.relative_to(root).as_posix() for part in parts]


def _partitions(part: Part) -> dict[str, str]:
    """A partitioned Parquet data set keeps some columns in its folders' names."""
    folders = part.files[0].parent.parts if part.format == "parquet" else ()
    pairs = [unquote(folder).split("=", 1) for folder in folders if "=" in folder]
    return {key: value for key, value in pairs if key not in part.table.columns}


def _places(parts: list[Part], labels: list[str]) -> dict[int, dict[str, str]]:
    """Return the well and plate of the parts whose names give one, unless any name is in doubt."""
    words = {
        n: candidates for n, label in enumerate(labels) if (candidates := set(_WELL.findall(label)))
    }
    if len(words) < _MIN_SHARE * len(parts):
        return {}
    everywhere = set.intersection(*words.values()) if len(words) > 1 else set()
    wells, before = {}, {}
    for n, candidates in words.items():
        # Of P1_A01 and P1_A02, or P1_A01 and P2_A01, the wells are the words with two digits.
        padded = {word for word in candidates if len(word) > 2}
        candidates = words[n] = padded - everywhere or padded or candidates - everywhere
        if len(meant := set(map(normalise_well, candidates))) != 1 or not (well := meant.pop()):
            return {}
        wells[n], before[n] = well, labels[n][: labels[n].find(min(candidates))].strip("-_ ./")
    rows = {well[0] for well in wells.values()}
    if len(rows) == 1 and rows.isdisjoint("ABC") and min(len(min(w)) for w in words.values()) < 3:
        return {}  # D1, D2, D3 are as likely donors or days
    folders = dict(enumerate(_folders(parts)))
    named = {n: ["", *_PLATE.findall(f"{folders[n]}/{parts[n].title}")][-1] for n in wells}
    # A prefix such as P1_ names a plate only if it comes with several wells, from several rows.
    before = before if len(rows) > 1 and 2 * len(set(before.values())) <= len(wells) else named
    for plates in (named, dict.fromkeys(wells, ""), folders, before):
        places = {(plates[n], well) for n, well in wells.items()}
        if len({bool(plate) for plate, _ in places}) == 1 and len(places) == len(wells):
            return {n: {"plate": plates[n], "well": well} for n, well in wells.items()}
    return {}
