"""Doses as people type them: "10 nM", "1,5", "0.3uM", or a number beside a column of units."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gpuhet.analysis.arrays import Floats
from gpuhet.core.names import listed
from gpuhet.core.numbers import MISSING, decimal_mark, read_numbers

_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_SPELLINGS = {
    "\u03bc": "u", "mcg": "ug", "milli": "m", "micro": "u", "nano": "n", "pico": "p",
    "molar": "m", "moles": "mol", "per": "/", "liter": "l", "litre": "l", "_": "", " ": "",
}  # fmt: skip
# Each unit's kind and size. Units of one kind can be converted.
_UNITS = (
    {f"{prefix}m": ("molar", size) for prefix, size in _PREFIXES.items()}
    | {
        f"{prefix}{amount}/{volume}l": (kind, size / _PREFIXES[volume])
        for amount, kind in (("mol", "molar"), ("g", "mass"))
        for prefix, size in _PREFIXES.items()
        for volume in ("", "m", "u")
    }
    | {"gy": ("radiation", 1.0), "cgy": ("radiation", 1e-2), "mgy": ("radiation", 1e-3)}
)
_DOSE = re.compile(r"([-+]?[\d.,]+(?:[ ']\d{3}[\d.,]*)*(?:[eE][-+]?\d+)?)\s*([^\d+]*)")
VEHICLES = {"dmso", "vehicle", "untreated", "control", "ctrl", "mock", "pbs"}
DIGITS = 6  # doses that agree this far are one dose, as 0.1 uM and 100 nM must be


class Dose(NamedTuple):
    """One dose as read. `amount` is NaN where it is blank or has a `problem`."""

    amount: float
    unit: str = ""
    problem: str = ""


def unit_size(unit: str) -> tuple[str, float]:
    """A unit's kind and size. An unknown unit is a kind of its own."""
    text = unicodedata.normalize("NFKC", unit).casefold()
    for spelling, short in _SPELLINGS.items():
        text = text.replace(spelling, short)
    return _UNITS.get(text, (text, 1.0))


def unit_in_name(column: str) -> str:
    """The unit in a column's name, such as "Dose (nM)" or "conc_ug_per_ml"; "" if it has none."""
    if bracketed := re.search(r"[(\[](.+)[)\]]", column):
        return bracketed[1].strip()
    endings = (column[gap.end() :] for gap in re.finditer(r"[_ .]", column))
    return next((end for end in endings if unit_size(end)[0] in ("molar", "mass", "radiation")), "")


def read_doses(texts: Sequence[str], units: Sequence[str]) -> list[Dose]:
    """Read a column of doses. `units` holds each one's unit, for those that name none."""
    texts = [" ".join(text.split()) for text in texts]
    matches = list(map(_DOSE.fullmatch, texts))
    numbers = [match[1] if match else "" for match in matches]
    mark = decimal_mark(numbers)  # 2,5 and 0.125 show it, but 1,250 could be either
    clear = [n if mark or "," not in n.removesuffix(",000") else "" for n in numbers]
    amounts = read_numbers(pa.array(clear, pa.string()), mark or ".").to_pylist()
    doses = []
    for text, match, amount, unit in zip(texts, matches, amounts, units, strict=True):
        if text.casefold() in map(str.casefold, MISSING):
            doses.append(Dose(math.nan))
        elif text.casefold() in VEHICLES:
            doses.append(Dose(0.0))
        elif match and amount is not None and 0 <= amount < math.inf:
            doses.append(Dose(float(amount), match[2].strip() or unit.strip()))
        else:
            doses.append(Dose(math.nan, problem=f"the dose {text!r} is not one clear amount"))
    return doses


def in_one_unit(doses: Sequence[Dose]) -> tuple[Floats, str, str]:
    """Convert a series' doses to its commonest unit: (amounts, unit, why that cannot be done)."""
    units = Counter(dose.unit for dose in doses if dose.amount > 0)
    unit = max(sorted(units), key=units.__getitem__, default="")
    problem = next((dose.problem for dose in doses if dose.problem), "")
    if len({unit_size(name)[0] for name in units}) > 1:
        names = listed(name or "no unit" for name in sorted(units))
        problem = f"its doses are in units that cannot be converted: {names}"
    amounts = [dose.amount * unit_size(dose.unit)[1] / unit_size(unit)[1] for dose in doses]
    return np.array([float(f"{amount:.{DIGITS}g}") for amount in amounts]), unit, problem
