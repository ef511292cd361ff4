"""Column names as people type them, and the names that tools give to plate, well and site."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from gpuhet.core.errors import InputError, did_you_mean

# What a column is called, in order of preference, as `column_key` spells it.
ROLE_NAMES = {
    "plate": ("plate", "platename", "platebarcode", "assayplatebarcode", "barcode", "plateid"),
    "well": ("well", "wellname", "wellposition", "wellid"),
    "row": ("wellrow", "row"),
    "column": ("wellcolumn", "wellcol", "column", "col"),
    "site": ("site", "field", "fieldid", "fov"),
    "time": ("timepoint", "timepointid", "timeindex"),
    "population": ("population", "cellline"),
}
# Columns that hold names even where every name looks like a number.
_NAME_COLUMN = re.compile(
    r"(?:population|plate|well|(?:cell)?line|celltype|clone|patient|donor|subject|sample|strain"
    r"|genotype|condition|treatment|compound|drug|group|class|batch|mouse|animal|tissue|file"
    r"|(?:assay)?(?:plate)?barcode)(?:name|id)?|name"
)
# Text that a spreadsheet would run as a formula, or that looks as if it had been guarded already.
FORMULA = r"'*[=+\-@\t\r]"
# What Excel makes of OCT4, SEPT2 or 1-2 (4-Oct, Sep-02), and of 2310009E13 or a long barcode.
_MONTH = "(?:jan|feb|m[aä]r|mrz|apr|ma[yi]|jun|jul|aug|sep|o[ck]t|nov|de[cz])"
_MANGLED = re.compile(
    rf"\d\d?(?:-|\. ?){_MONTH}(?:-\d{{2,4}})?|{_MONTH}[- ]\d\d|\d(?:[.,]\d+)?e\+\d\d+", re.I
)
# A whole date, or its number of days since 1900. These are suspect only among other names.
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?: 00:00:00)?|\d\d?[./]\d\d?[./]\d{4}|(?:3[6-9]|4[0-9])\d{3}")
_GREEK = str.maketrans("αβγδκ", "abgdk")
_LISTED_NAMES = 8  # more than this in a message hides the point


def tidy(text: str) -> str:
    """Drop outer spaces, and write accents one way: macOS stores them apart from their letter."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip().strip("\ufeff\u200b")


def fold(name: object) -> str:
    """Return what is left of a name when case and spacing are ignored."""
    return " ".join(tidy(str(name)).casefold().split())


def squash(name: str) -> str:
    """Like `fold`, and without any spaces or underscores."""
    return fold(name).replace(" ", "").replace("_", "")


def spelling(name: str) -> str:
    """Return what the spellings of a marker share: ``HLA-DR`` and ``hla.dr``, but not ``CD4-``."""
    name = fold(name).translate(_GREEK)
    return re.sub(r"(?<=[a-z])[-_. ]+(?=[a-z\d])|(?<=\d)[-_. ]+(?=[a-z])", "", name)


def as_typed(text: str) -> str:
    """Tidy a spreadsheet's cell, and undo the guards ``'=1+1`` and ``="001"``."""
    text = tidy(text)
    if text.startswith("'") and re.match(FORMULA, text):
        return text[1:]
    return text[2:-1] if text.startswith('="') and text.endswith('"') else text


def header_name(text: object) -> str:
    """Return a header without stray spaces or line breaks."""
    return " ".join(as_typed(str(text)).split())


def check_unique(names: Iterable[str]) -> None:
    """Refuse a header in which a name stands twice."""
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"several columns are named {twice[0]!r}. Rename or remove one.")


@lru_cache(maxsize=1 << 16)  # many files have the same thousands of columns
def column_key(name: str) -> str:
    """Return a column's name without case, punctuation or a Metadata_ prefix."""
    return re.sub(r"^(?:image)?metadata", "", re.sub(r"[\W_]", "", name.casefold()))


def holds_names(column: str) -> bool:
    """Whether a column's name says that its values are names, not numbers."""
    return _NAME_COLUMN.fullmatch(column_key(column)) is not None


def find_roles(columns: Iterable[str]) -> dict[str, str]:
    """Return, for each of `ROLE_NAMES` that some column plays, that column.

    A row and a column are given only together.
    """
    present: dict[str, str] = {}
    for column in sorted(columns, key=len):  # "well" before "Metadata_Well"
        present.setdefault(re.sub(r"^(plate|row|column)s$", r"\1", column_key(column)), column)
    roles = {
        role: played_by
        for role, names in ROLE_NAMES.items()
        if (played_by := next((present[name] for name in names if name in present), None))
    }
    # Without wells, a barcode is a cell's or a sample's, not a plate's.
    if column_key(roles.get("plate", "")) == "barcode" and not roles.keys() & {"well", "row"}:
        del roles["plate"]
    if not {"row", "column"} <= roles.keys():
        roles = {role: name for role, name in roles.items() if role not in ("row", "column")}
    return roles


def find_column(name: str, columns: Sequence[str]) -> str | None:
    """Return the column that `name` means: itself, else the only one that differs in form alone."""
    if name in columns:
        return name
    for form in (fold, squash):
        wanted = form(name)
        matches = [column for column in columns if form(column) == wanted]
        if len(matches) > 1:
            raise InputError(f"{name!r} could be any of {listed(matches)}. Spell it exactly.")
        if matches:
            return matches[0]
    return None


def match_column(name: str, columns: Iterable[str], *, where: str = "the table") -> str:
    """Like `find_column`, but a missing column is an `InputError` that gives the nearest one."""
    columns = list(columns)
    column = find_column(name, columns)
    if column is None:
        hint = did_you_mean(name, columns) or f" It has {listed(columns)}."
        raise InputError(f"There is no column {name!r} in {where}.{hint}")
    return column


def listed(names: Iterable[object], limit: int = _LISTED_NAMES) -> str:
    """Quote the first few names for a message, and count the rest."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest


def as_name(value: object) -> str:
    """The text of a name. Whole floats lose their ".0": one blank turns 1, 2 into 1.0, 2.0."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def doubts_about(names: Iterable[str], where: str) -> list[str]:
    """Point out names that Excel may have changed, and names that differ only in letter case."""
    names = list(dict.fromkeys(names))
    among_words = any(name[:1].isalpha() for name in names)
    notes = []
    if changed := [
        n for n in names if _MANGLED.fullmatch(n) or (among_words and _DATE.fullmatch(n))
    ]:
        notes.append(
            f"In {where}, Excel may have turned names into dates or numbers, as it turns OCT4 "
            f"into 4-Oct: {listed(changed)}. They were kept as they stand."
        )
    plain = {name: fold(unicodedata.normalize("NFKC", name)).removesuffix(".") for name in names}
    uses = Counter(plain.values())
    if twins := sorted((name for name in names if uses[plain[name]] > 1), key=plain.__getitem__):
        notes.append(
            f"In {where}, {listed(twins)} differ only in case, spacing or a full stop, and were "
            "kept apart."
        )
    return notes


def natural_key(name: str) -> tuple[list[str], str]:
    """A sort key that puts line2 before line10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name)], name
