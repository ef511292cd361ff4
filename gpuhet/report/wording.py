"""Numbers and lists, as they stand in a sentence or on an axis."""

import re
from collections.abc import Iterable, Sized

MAX_LISTED = 8


def plural(noun: str) -> str:
    """As "cells", "batches" or "classes"."""
    return noun + ("es" if noun.endswith(("ch", "s")) else "s")


def counted(count: int, noun: str) -> str:
    """As "1 cell" or "1,200 cells"."""
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def agreeing(items: Sized, one: str, several: str) -> str:
    """The form of a word that goes with a list of `items`."""
    return one if len(items) == 1 else several


def listed(items: Iterable[object], most: int = MAX_LISTED) -> str:
    """As "a, b and c", or "a, b and 5 more"."""
    texts = [str(item) for item in items]
    if len(texts) > most + 1:
        texts[most:] = [f"{len(texts) - most:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def probability(symbol: str, value: float) -> str:
    """As "p = 0.03" or "q < 0.001"."""
    return f"{symbol} < 0.001" if value < 0.001 else f"{symbol} = {value:.2g}"


def percent(share: float) -> str:
    """As "26%". A few cells are not rounded to none."""
    return "under 1%" if 0 < share < 0.005 else f"{share:.0%}"


def shortened(text: str, most: int) -> str:
    """One line of at most `most` characters. Names often differ at their ends, so both stay."""
    text = " ".join(text.split())
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"


def rounded(value: float, digits: int = 2) -> str:
    """As "8.6", "0.0031" or "1,200"."""
    short = float(f"{value:.{digits}g}")
    return f"{short:z,g}" if abs(short) < 1e6 else f"{short:g}"


def dosage(amount: float, unit: str, digits: int = 4) -> str:
    """As "3.6 µM"."""
    return f"{rounded(amount, digits)} {dose_unit(unit)}".strip()


def dose_unit(unit: str) -> str:
    """The unit, with its micro sign."""
    return re.sub(r"^u(?=M|g/)", "\N{MICRO SIGN}", unit)
