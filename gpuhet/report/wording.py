"""Numbers and lists, as they stand in a sentence or on an axis."""

from collections.abc import Iterable

MAX_LISTED = 8


def counted(count: int, noun: str) -> str:
    """As "1 cell" or "1,200 cells"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(items: Iterable[object], most: int = MAX_LISTED) -> str:
    """As "a, b and c", or "a, b and 5 more"."""
    texts = [str(item) for item in items]
    if len(texts) > most + 1:
        texts[most:] = [f"{len(texts) - most:,} more"]
    return " and ".join(filter(None, [", ".join(texts[:-1]), *texts[-1:]]))


def chance(symbol: str, value: float) -> str:
    """As "p = 0.03" or "q < 0.001"."""
    return f"{symbol} < 0.001" if value < 0.001 else f"{symbol} = {value:.2g}"


def shortened(text: str, most: int) -> str:
    """One line of at most `most` characters. Names often differ at their ends, so both stay."""
    text = " ".join(text.split())
    half = (most - 1) // 2
    return text if len(text) <= most else f"{text[:half]}…{text[-half:]}"
