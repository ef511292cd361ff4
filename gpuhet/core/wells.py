"""The many spellings of a well, brought to one: ``A01``."""

import re
from collections.abc import Collection
from string import ascii_uppercase

# A 1,536-well plate has rows A to AF and 48 columns.
ROWS = (*ascii_uppercase, *(f"A{letter}" for letter in "ABCDEF"))
MAX_COLUMN = 48
COLUMNS_BY_SIZE = {6: 3, 12: 4, 24: 6, 48: 8, 96: 12, 384: 24, 1536: 48}

_NUMBERED = re.compile(r"(?:r|row)[-_ ]?(\d{1,3})[-_ ,]*(?:c|col|column)[-_ ]?(\d{1,3})", re.I)
_LETTERED = re.compile(r"(?:well[-_ ]?)?([a-z]{1,2}) ?[-_/:.]? ?(\d{1,3})", re.I)
_PAIR = re.compile(r"\(?(\d{1,2}) ?[-_,/: ] ?(\d{1,2})\)?")


def well_name(row: str, column: str) -> str | None:
    """The well at a row (letters, or a number from 1) and column, or None if off any plate."""
    row, column = row.strip().upper(), column.strip()
    if row.isdecimal() and 1 <= int(row) <= len(ROWS):
        row = ROWS[int(row) - 1]
    if row in ROWS and column.isdecimal() and 1 <= int(column) <= MAX_COLUMN:
        return f"{row}{int(column):02d}"
    return None


def numbered_well(number: int, columns: int) -> str | None:
    """The well that has this number, counted from 1 along the rows of a plate so many wide."""
    row, column = divmod(number - 1, columns)
    return well_name(str(row + 1), str(column + 1))


def normalise_well(text: str) -> str | None:
    """Return ``A01`` for ``A1``, ``a01``, ``A - 1``, ``r01c01`` or ``1,1``; None for other text."""
    text = text.strip()
    match = _NUMBERED.fullmatch(text) or _LETTERED.fullmatch(text) or _PAIR.fullmatch(text)
    return well_name(*match.groups()) if match else None


def are_wells(header: str, texts: Collection[str]) -> bool:
    """Whether a column holds wells. Donors ``D1`` to ``D8``, or ``C1`` beside ``P1``, are none."""
    if not len(texts) or not all(map(_LETTERED.fullmatch, texts)):
        return False
    rows = sorted({ROWS.index(well[:-2]) if (well := normalise_well(t)) else -1 for t in texts})
    together = rows[-1] - rows[0] < len(rows) and (len(rows) > 1 or rows[0] < 2)
    return rows[0] >= 0 and ("well" in header.casefold() or (together and len(set(texts)) > 2))
