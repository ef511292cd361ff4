"""Plate maps that are drawn as the plate: numbers along the top, letters down the side."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpuhet.core.errors import InputError
from gpuhet.core.names import column_key, holds_names
from gpuhet.core.wells import ROWS, well_name

Rows = list[list[str]]
Sheets = dict[str, Rows]  # by name; "" if there is only one
Entry = dict[str, str]

_PLATE = re.compile(r"plate ?[:=] ?(.+)|((?:plate|p)[-_ #]*\d\w*)", re.IGNORECASE)
_VARIABLE = re.compile(r"channel.+|controls?|dose.*|conc.*|time.*|role|replicate")
_CORNER = re.compile(r"(?:rows?|wells?)?(?:col(?:umn)?s?)?")  # such as "Row/Col" or "<>"
_MAX_SKIP = 12  # from one numbered column to the next, where unused ones are left out
_TITLE_ROWS = 2  # above a grid


class DrawnPlate(NamedTuple):
    """One drawing of a plate."""

    sheet: str
    labels: list[str]  # its corner and titles, nearest first
    values: dict[str, str]  # by well


def find_grids(sheet: str, rows: Rows) -> Iterator[DrawnPlate]:
    """Yield the grids of a sheet, whether they lie one below the other or side by side."""
    taken: set[int] = set()
    for top, row in enumerate(rows):
        if top in taken:
            continue
        for left, right in _counted_runs(row):
            lines = _grid_rows(rows, top, left - 1)
            if not lines:
                continue
            values = {}
            for line in lines:
                cells = rows[line]
                beyond = len(cells) > max(right, len(row)) and not any(row[right : right + 2])
                if beyond and cells[right] not in ("", cells[left - 1]):
                    raise InputError(f"row {cells[left - 1]} has more values than columns.")
                for column, value in zip(row[left:right], cells[left:right], strict=False):
                    if (well := well_name(cells[left - 1], column)) is None:
                        raise InputError(f"column {column} is off any plate: the last is 48.")
                    values[well] = value
            above = (n for n in range(top - 1, top - 1 - _TITLE_ROWS, -1) if n >= 0)
            titles = [_title(rows[line][left - 1 : right]) for line in above if line not in taken]
            corner = "" if _CORNER.fullmatch(column_key(row[left - 1])) else row[left - 1]
            yield DrawnPlate(sheet, list(filter(None, [corner, *titles])), values)
            taken.update(lines)


def _title(cells: list[str]) -> str:
    texts = list(dict.fromkeys(filter(None, cells)))
    named = len(texts) == 2 and column_key(texts[0]) == "plate"
    return f"plate: {texts[1]}" if named else " ".join(texts)


def _counted_runs(row: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of cells that counts up, with room for row labels."""
    start = 1
    while start < len(row):
        end = start
        while end < len(row) and row[end].isdecimal():
            if end > start and not 0 < int(row[end]) - int(row[end - 1]) <= _MAX_SKIP:
                break
            end += 1
        if end - start > 1:
            yield start, end
        start = max(end, start + 1)


def _grid_rows(rows: Rows, top: int, side: int) -> list[int]:
    """Return the lines below `top` whose labels go down the plate."""
    lines: list[int] = []
    between: list[list[str]] = []
    last = -1
    for line in range(top + 1, len(rows)):
        if not any(rows[line]):
            continue
        label = rows[line][side] if side < len(rows[line]) else ""
        well = well_name(label, "1")
        # Numbered rows must start at 1, or any table of numbers would pass for a plate.
        if well is None or (label.isdecimal() and int(label) != last + 2):
            if not lines or any(_counted_runs(rows[line])):
                break
            between.append(list(filter(None, rows[line])))
            continue
        place = ROWS.index(well[:-2])
        if between and place != last + 1:
            break
        if any(len(texts) > 1 for texts in between):  # one text is a remark
            raise InputError(f"above row {label} of the plate, a line of values has no row.")
        if place <= last:
            raise InputError(f"row {label} of the plate is given twice, or out of order.")
        between.clear()
        lines.append(line)
        last = place
    return lines


def _is_variable(label: str) -> bool:
    return column_key(label) != "plate" and (
        holds_names(label) or bool(_VARIABLE.fullmatch(column_key(label)))
    )


def grid_entries(grids: list[DrawnPlate]) -> list[Entry]:
    """Return an entry for each well. Several grids are several columns, several plates, or both."""
    labelled = [[*grid.labels, grid.sheet] if grid.sheet else grid.labels for grid in grids]
    by_variable = any(_is_variable(label) for labels in labelled for label in labels)
    placed: dict[tuple[str, str], DrawnPlate] = {}
    plate, sheet = "", ""
    for grid, labels in zip(grids, labelled, strict=True):
        plates = [match[1] or match[2] for label in labels if (match := _PLATE.fullmatch(label))]
        others = [label.removesuffix(":") for label in labels if not _PLATE.fullmatch(label)]
        variable = next(filter(_is_variable, others), others[0] if others else "")
        if not by_variable:
            variable, plates = "", plates or others
        elif grid.sheet != sheet:
            plate = ""
        plate, sheet = plates[0] if plates else plate, grid.sheet
        repeated = sum(variable in labels for labels in labelled) > 1
        key = (plate or (sheet if repeated else ""), variable or "population")
        if placed.setdefault(key, grid) is not grid:
            raise InputError(
                "it has several grids that cannot be told apart. Above each, or in its corner, "
                "write what it shows (population, channel_2) or which plate (Plate 1)."
            )
    several = len({plate for plate, _ in placed} - {""}) > 1
    plates = list(dict.fromkeys(plate for plate, _ in placed if plate)) if several else [""]
    entries: dict[tuple[str, str], Entry] = {}
    for (plate, variable), grid in placed.items():
        for name in [plate] if several and plate else plates:
            for well, value in grid.values.items():
                if value:
                    start = {"plate": name, "well": well} if several else {"well": well}
                    entries.setdefault((name, well), start)[variable] = value
    return list(entries.values())
