"""Read numbers however they are written: 1,5 and 1.5, or 1 200 and 1'200."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

# What stands for a missing number. In a column of names, only a blank does.
MISSING = (
    *("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "-nan", "<NA>", "NULL", "null", "None"),
    *("-", "--", "\u2013", "\u2014", ".", "?", "ND", "n.d.", "n.a.", "missing"),
    *("#N/A", "#NV", "#DIV/0!", "#VALUE!", "#NUM!"),
)

_SPACERS = "[ '\u2019\u00a0\u202f\u2009]"  # these only ever part thousands
_MINUS = "\N{MINUS SIGN}"
_THOUSANDS = r"[1-9]\d{0,2}"
_TAIL = r"(?:[eE][-+]?\d+)?(?: ?%)?"


def _written_with(mark: str, other: str) -> str:
    whole = rf"(?:\d+|{_THOUSANDS}(?:(?:[{other}]|{_SPACERS})\d{{3}})+)"
    return rf"^[-+{_MINUS}]?(?:(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+){_TAIL}|(?i:inf(?:inity)?))$"


# By decimal mark. A value that matches both, such as 12 or 1,234, does not tell the mark.
NUMBER = {mark: _written_with(mark, other) for mark, other in (".,", ",.")}
_MATCH = {mark: re.compile(regex, re.ASCII).match for mark, regex in NUMBER.items()}
PLAIN_INTEGER = r"^-?(?:0|[1-9]\d{0,17})$"


def is_number(text: str) -> bool:
    """Whether text is a number, with either decimal mark."""
    return bool(_MATCH["."](text) or _MATCH[","](text))


def decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark that most of `texts` that can tell are written with."""
    votes = sum(bool(_MATCH["."](text)) - bool(_MATCH[","](text)) for text in texts)
    return "." if votes > 0 else "," if votes < 0 else None


def matches(texts: Any, regex: str) -> NDArray[np.bool_]:
    """Which of an Arrow array of texts match."""
    return np.asarray(pc.match_substring_regex(texts, regex).to_numpy(zero_copy_only=False))


def read_numbers(texts: Any, mark: str) -> Any:
    """Return an Arrow array of texts as numbers, and as missing where they are none.

    `mark` is the decimal mark of those that do not show their own, such as 1,234.
    """
    point, comma = (matches(texts, NUMBER[sign]) for sign in ".,")
    digits = pc.replace_substring_regex(texts, rf"{_SPACERS}|%|^\+", "")
    digits = pc.replace_substring(pc.if_else(point | comma, digits, None), _MINUS, "-")
    digits = pc.if_else(
        comma if mark == "," else comma & ~point,
        pc.replace_substring(pc.replace_substring(digits, ".", ""), ",", "."),
        pc.replace_substring(digits, ",", ""),
    )
    whole = (point | comma).any() and matches(digits.fill_null("0"), PLAIN_INTEGER).all()
    return digits.cast(pa.int64() if whole else pa.float64())
