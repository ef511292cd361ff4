"""The file list, as CellProfiler's load_data.csv has it: the explicit form for images."""

import posixpath
import re
from collections import Counter, defaultdict
from pathlib import Path
from unicodedata import normalize
from urllib.parse import unquote

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import as_name, check_unique, column_key, find_roles, fold, listed
from gpuhet.core.numbers import decimal_mark
from gpuhet.core.wells import normalise_well, well_name
from gpuhet.io.images.fields import DEFAULT_PLATE, ByWell, Placed, Plane, Well, channel_id
from gpuhet.io.images.headers import Headers
from gpuhet.io.images.layouts import stem
from gpuhet.io.sources import EXCEL_SUFFIXES, FILE_LIST_COLUMN, IMAGE_FORMATS, IMAGE_SUFFIXES
from gpuhet.io.tables import text
from gpuhet.io.tables.numbers import Style, design_numbers
from gpuhet.io.tables.rows import records

_MAX_BYTES = 1 << 28  # about 200,000 fields of eight channels
_METADATA = re.compile(r"(?:image[_ ])?metadata[_ ]+(.+)", re.IGNORECASE)
# Besides plate, well and site. As in `ROLE_NAMES`: in order of preference, without punctuation.
_MORE_ROLES = {
    "time": ("timepoint", "timepointid", "time", "t"),
    "z": ("z", "zplane", "zstep", "zindex", "zslice", "plane", "planeid", "slice"),
    "sample": ("sample",),
}
_NUMBER = re.compile(r"[a-z]{0,5}[_ ]?(\d{1,9})(?:[.,]0+)?", re.IGNORECASE)  # 2, 2.0, s2 or f02
_FILE_URL = re.compile(r"^file:(?://(?:localhost)?(?=/))?(?:/(?=[A-Za-z]:))?")  # before the path

_Row = dict[str, str]


def read_file_list(path: Path, headers: Headers) -> tuple[list[Placed], ByWell]:
    """Return a list's images, from its own folder, and what else it says about each well."""
    with naming(path.name):
        if path.suffix.lower() in EXCEL_SUFFIXES:
            raise InputError("a file list is a text file. Save it as CSV.")
        cells, delimiter = text.read_rows(path, _MAX_BYTES, headers.notes)
        starts = (n for n, row in enumerate(cells) if any(map(FILE_LIST_COLUMN.fullmatch, row)))
        if (start := next(starts, None)) is None:
            raise InputError("a file list has a column such as FileName_DNA for each marker.")
        if not (rows := list(records(cells, start))):
            raise InputError("it lists no images.")
        header = list(rows[0][1])
        check_unique(map(fold, header))
        markers, roles = _image_columns(header), _roles(header, rows)
        root = path.parent.as_posix().rstrip("/") + "/"
        placed = []
        wells: dict[Well, list[tuple[int, _Row]]] = defaultdict(list)
        lines: dict[Placed, int] = {}
        sites: Counter[Placed] = Counter()
        for line, row in rows:
            with naming(f"line {line}"):
                images = {m: i for m, kinds in markers.items() if (i := _image(row, kinds, root))}
                if not images:
                    raise InputError("it names no image")
                field = _field(row, roles, next(iter(images.values()))[0])
            if field.site is None:
                sites[field] += 1
                field = field._replace(site=sites[field])
            if (earlier := lines.setdefault(field, line)) != line:
                raise InputError(
                    f"lines {earlier} and {line} are both of well {field.well}, site {field.site}. "
                    "Tell them apart with Metadata_Plate, Metadata_Time or Metadata_Z."
                )
            wells[field.plate or DEFAULT_PLATE, field.well].append((line, row))
            for marker, (file, plane) in images.items():
                if marker.lower().startswith("illum") or file.lower().endswith((".npy", ".mat")):
                    headers.skipped[file] = "an illumination function"
                else:
                    placed.append(field._replace(path=file, channel=marker, plane=plane))
        _check_files(path.parent, placed)
        used = {*roles.values(), *filter(FILE_LIST_COLUMN.fullmatch, header)}
        others = [name for name in header if name not in used]
        mark = decimal_mark({row[name] for _, row in rows for name in others})
        return placed, _well_metadata(wells, others, Style(mark, delimiter == ";"), headers.notes)


def _image_columns(header: list[str]) -> dict[str, dict[str, str]]:
    """Return each marker's columns by their kind: filename, pathname, url, series and so on."""
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    spellings: dict[str, str] = {}
    for matched in filter(None, map(FILE_LIST_COLUMN.fullmatch, header)):
        if not (kind := column_key(matched["kind"])).startswith("objects"):
            marker = spellings.setdefault(fold(matched["marker"]), channel_id(matched["marker"]))
            columns[marker][kind] = matched[0]
    for marker, kinds in columns.items():
        if kinds.keys().isdisjoint({"filename", "url"}):
            raise InputError(f"it has {listed(kinds.values())}, but no FileName_{marker}.")
    return columns


def _roles(header: list[str], rows: list[tuple[int, _Row]]) -> dict[str, str]:
    """Return the columns that say where and when each row was imaged."""
    roles = find_roles(header)
    roles.pop("population", None)
    plain = {column_key(name): name for name in header}
    for role, names in _MORE_ROLES.items():
        if column := next((plain[name] for name in names if name in plain), None):
            roles[role] = column
    places = [roles[role] for role in ("plate", "well", "row", "column") if role in roles]
    if roles.keys() & {"well", "row"}:
        roles.pop("sample", None)
        # One time for each well is how long it was treated, and no time point of a series.
        times = {(*(row[c] for c in places), row.get(roles.get("time", ""))) for _, row in rows}
        if len(times) == len({time[:-1] for time in times}) and len({t[-1] for t in times}) > 1:
            del roles["time"]
    return roles


def _field(row: _Row, roles: dict[str, str], first_file: str) -> Placed:
    """Return a row's place, with no path or channel yet."""
    values = {role: row[column] for role, column in roles.items()}
    if "row" in values and not values.get("well"):
        values["well"] = well_name(values["row"], values["column"]) or ""
    for role, value in values.items():
        if not value and role not in ("row", "column"):
            raise InputError(f"it gives no {role}")
    well = normalise_well(values.get("well", ""))
    if "well" in values and well is None:
        advice = "Write wells as A01, or call the column Metadata_Sample"
        raise InputError(f"{values['well']!r} is not a well. {advice}")
    site, time, z = (_number(roles.get(role), row) for role in ("site", "time", "z"))
    if not well and "sample" not in values and (time, z) != (None, None):
        raise InputError("time points and z-planes need Metadata_Well or Metadata_Sample")
    name = well or values.get("sample") or stem(first_file)
    return Placed("", "", values.get("plate", ""), name, site, time, z=z)


def _number(column: str | None, row: _Row) -> int | None:
    """Return a cell's whole number. CellProfiler writes -1 for none."""
    if column is None or row[column] in ("", "-1", "-1.0"):
        return None
    if not (matched := _NUMBER.fullmatch(row[column])):
        raise InputError(f"{column} is {row[column]!r}, and must be a whole number")
    return int(matched[1])


def _image(row: _Row, columns: dict[str, str], root: str) -> tuple[str, Plane | None] | None:
    """Return one marker's file, and the part of it to read if the row says. None for a blank."""
    cells = {kind: row[column] for kind, column in columns.items()}
    name = cells.get("filename")
    if not (path := posixpath.join(cells.get("pathname", ""), name) if name else cells.get("url")):
        return None
    if path.startswith("file:"):
        path = _FILE_URL.sub("", unquote(path))
    elif "://" in path:
        raise InputError(f"{path} is not on this computer. Download the images first")
    path = posixpath.normpath(path.replace("\\", "/")).removeprefix(root)
    series, frame, channel = (_number(columns.get(k), row) for k in ("series", "frame", "channel"))
    if series is frame is channel is None:
        return path, None
    return path, Plane(path, series or 0, channel, frame=frame)


def _check_files(root: Path, placed: list[Placed]) -> None:
    """Refuse an image that is listed twice, or a list none of whose images is there."""
    if not any((root / image.path).exists() for image in placed):
        first = f", such as {root / placed[0].path}" if placed else ""
        raise InputError(
            f"none of its images exists{first}. Give their folder in PathName_ columns, whole or "
            "from the list's own folder."
        )
    uses: dict[object, Placed] = {}
    for image in placed:
        if not image.path.lower().endswith(IMAGE_SUFFIXES) and not (root / image.path).is_dir():
            raise InputError(f"{image.path} is not a {IMAGE_FORMATS} image.")
        if (other := uses.setdefault(image.plane or image.path, image)) is not image:
            raise InputError(
                f"{image.path} is listed twice: as {other.channel} of {other.well}, and as "
                f"{image.channel} of {image.well}. If it holds several images, say which in "
                "Series_, Frame_ or Channel_ columns."
            )


def _well_metadata(
    wells: dict[Well, list[tuple[int, _Row]]], columns: list[str], style: Style, notes: list[str]
) -> ByWell:
    """Return the columns that describe whole wells. One that describes fields is left out."""
    metadata: ByWell = defaultdict(dict)
    unused = []
    for column in columns:
        by_well = [_values(rows, column) for rows in wells.values()]
        mixed = [(key[1], *v) for key, v in zip(wells, by_well, strict=True) if len(v) > 1]
        matched = _METADATA.fullmatch(column)
        if not matched or 2 * len(mixed) > sum(len(rows) > 1 for rows in wells.values()):
            unused.append(column)
            continue
        for well, one, other, *_ in mixed:
            clash = ", but ".join(f"{value!r} on line {line}" for value, line in (one, other))
            raise InputError(f"well {well} has {column} {clash}.")
        texts = [values[0][0] if values else "" for values in by_well]
        if (numbers := design_numbers(column, texts, style)) is not None:  # 1.250,5 is 1250.5
            texts = ["" if number is None else as_name(number) for number in numbers.to_pylist()]
        for key, value in zip(wells, texts, strict=True):
            metadata[key][matched[1]] = value
    if unused:
        why = "they vary within wells, or lack the prefix Metadata_"
        notes.append(f"The file list's {listed(unused)} were not used: {why}.")
    return dict(metadata)


def _values(rows: list[tuple[int, _Row]], column: str) -> list[tuple[str, int]]:
    """Return a column's different values, each with a line. Case and width make no difference."""
    filled = [(row[column], line) for line, row in rows if row[column]]
    return list({fold(normalize("NFKC", cell[0])).rstrip("."): cell for cell in filled}.values())
