"""Tell numbers from names in columns of text, and refuse what could be either."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuhet.core.columns import MAX_LEVELS, is_measurement
from gpuhet.core.errors import InputError
from gpuhet.core.names import column_key, holds_names
from gpuhet.core.numbers import MISSING, NUMBER, PLAIN_INTEGER, is_number, matches, read_numbers
from gpuhet.io.tables.table import ArrowColumn, Reading, coded, distinct, is_text, picked

_MISSING = pa.array(sorted({text.lower() for text in MISSING}))


class Style(NamedTuple):
    """What the rest of a file says about how its numbers are written."""

    mark: str | None = None  # the decimal mark, if some value shows it
    semicolons: bool = False  # between columns, as in countries with a decimal comma


def numbers_or_names(name: str, column: ArrowColumn, style: Style, reading: Reading) -> ArrowColumn:
    """Return a column of text as numbers if it holds numbers, and as it is if it holds names.

    A measurement with stray text in it, or whose decimal mark cannot be told, is an error.
    """
    codes, written = distinct(column)
    texts = pc.utf8_trim_whitespace(written)
    if (wide := matches(texts, "[\uff10-\uff19]")).any():  # as East Asian keyboards type digits
        texts = pc.if_else(wide, pc.utf8_normalize(texts, "NFKC"), texts)
    if matches(texts, PLAIN_INTEGER).all() and len(texts):
        return picked(texts.cast(pa.int64()), codes)
    counts = np.bincount(codes + 1, minlength=len(texts) + 1)[1:]
    present = (counts > 0) & ~pc.is_in(pc.utf8_lower(texts), _MISSING).to_numpy(False)
    fits = {mark: matches(texts, regex) & present for mark, regex in NUMBER.items()}
    numeric = fits["."] | fits[","]

    def example(among: NDArray[np.bool_]) -> str:
        row = int(np.argmax(np.append(among, False)[codes]))
        return f"{texts[codes[row]].as_py()!r} (data row {row + 1:,})"

    if (stray := present & ~numeric).any():
        levels, rows = int(numeric.sum()), int(counts[numeric].sum())
        words = counts[stray & matches(texts, r"\pL")].sum()  # (1.5) and 1.5- are no names
        if is_measurement(name) and (levels > MAX_LEVELS or rows >= max(words, 1)):
            needed = reading.measured is None or column_key(name) in reading.measured
            if needed and levels > min(MAX_LEVELS, rows / 2):
                on_top = codes[0] >= 0 and stray[codes[0]]
                hint = " If that row is the header, remove the title above it." if on_top else ""
                raise InputError(
                    f"column {name!r} holds numbers, but also {example(stray)}. Correct it, or "
                    f"leave the cell empty.{hint}"
                )
            reading.note(f"Column {name!r} was read as text, because of {example(stray)}.")
        return coded(codes, written)
    if not present.any() and matches(texts, r"^[-+]$").any():
        return coded(codes, written)  # a column of + and - that has only one of them
    integers = matches(texts, r"^[-+]?\d+$")[present].all()
    if integers and (padded := matches(texts, r"^0\d|^\d{19}") & present).any():
        if is_measurement(name):
            reading.note(f"Column {name!r} was read as text, because of {example(padded)}.")
        return coded(codes, written)

    shown = [mark for mark, other in (".,", ",.") if (fits[mark] & ~fits[other]).any()]
    if len(shown) > 1:
        raise InputError(
            f"column {name!r} has both a decimal point, in {example(fits['.'] & ~fits[','])}, and "
            f"a decimal comma, in {example(fits[','] & ~fits['.'])}. Use one of them."
        )
    mark = shown[0] if shown else style.mark
    if mark is None:
        commas, points = (matches(texts, f"[{sign}]") & present for sign in ",.")
        mark = "," if commas.any() else "."
        marked = commas | points
        # Semicolons go with decimal commas, and other delimiters with decimal points.
        unusual = points if style.semicolons else commas
        # Fixed decimals give every value the mark. Thousands leave the small values without.
        mixed = marked.any() and (present & ~marked).any()
        fixed = style.semicolons or matches(texts, r"\.\d*0$").any()
        if unusual.any() or (mixed and fixed):
            delimiter = "commas between its columns, " if style.semicolons else ""
            raise InputError(
                f"in column {name!r}, {example(marked)} could have a decimal mark or a thousands "
                f"separator. Save the table with {delimiter}decimal points and no thousands "
                "separators."
            )
    percent = matches(texts, "%$") & present
    if percent.any() and (present & ~percent).any():
        raise InputError(f"column {name!r} has plain numbers and percentages: {example(percent)}.")
    return picked(read_numbers(texts, mark), codes)


def design_numbers(name: str, values: list[str], style: Style) -> ArrowColumn | None:
    """Return a column of a design as numbers; None if it holds names, or a name would be lost."""
    written = {unicodedata.normalize("NFKC", value) for value in values} - {""}
    if holds_names(name) or not written or any("%" in v or not is_number(v) for v in written):
        return None
    column = numbers_or_names(name, pa.chunked_array([values]), style, Reading())
    return None if is_text(column) or len(column.drop_null().unique()) < len(written) else column
