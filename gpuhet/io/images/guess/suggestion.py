"""For images that are refused, a pattern that fits their names."""

import re
import shlex
from contextlib import suppress
from pathlib import Path

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.io.images.guess.patterns import Pattern
from gpuhet.io.images.guess.placing import by_pattern

_NUMBERS = {  # what a number is, by the letters before it
    "site": r"s|site|f|fld|field|fov|p|pos|position|xy|m|tile",
    "channel": r"c|ch|channel|w|d",
    "z": r"z|plane|slice",
    "time": r"t|tp|time",
}
_MIN_COMPLETE = 0.8  # of the fields' channels; a pattern that leaves more out has the wrong fields


class NoPatternError(InputError):
    """No pattern was found for `images`, so that they need a file list."""

    images: list[Path]


def layout_error(why: str, root: Path, paths: list[str]) -> InputError:
    """Return the error for images that cannot be placed, with what would place them."""
    message = f"{why} They are named like {listed(paths, 3)}. Give a pattern"
    names = [re.findall(r"\b[A-P]-\d\d\b|[^\W_]+|.", path) for path in paths]
    length = min(map(len, names))
    # Where names differ in length, each of their words is tried as the one that has several parts.
    for n in range(length if length < max(map(len, names)) else 1):
        rows = ([*w[:n], "".join(w[n : (end := len(w) - length + n + 1)]), *w[end:]] for w in names)
        pattern = _pattern([set(words) for words in zip(*rows, strict=True)])
        with suppress(InputError):
            places = {image._replace(path="") for image in by_pattern(paths, Pattern(pattern))}
            fields = {place._replace(channel=None) for place in places}
            expected = len(fields) * len({place.channel for place in places})
            if len(paths) == len(places) >= _MIN_COMPLETE * expected:
                return InputError(f"{message}. This fits them: --pattern {shlex.quote(pattern)}")
    error = NoPatternError(f"{message}, or the file list that gpuhet init starts.")
    error.images = [root / path for path in paths]
    return error


def _pattern(columns: list[set[str]]) -> str:
    """Give a field to each word that varies. `columns` holds each word's values."""
    pieces = list(map(_piece, columns))
    unnamed = [n for n, piece in enumerate(pieces) if piece == "{}"]
    numbers = [n for n in unnamed if all(map(str.isdecimal, columns[n]))]
    # The channel is the word that names a nuclear stain, else the one with the fewest values.
    stains = [n for n in unnamed if re.search("(?i)dapi|hoechst|dna", " ".join(columns[n]))]
    spare = unnamed if "{well}" in "".join(pieces) else unnamed[1:]
    choices = stains or [n for n in spare if n not in numbers] or spare[len(spare) > 1 :]
    if choices and "{channel}" not in "".join(pieces):
        pieces[min(choices, key=lambda n: len(columns[n]))] = "{channel}"
    if (left := [n for n in numbers if pieces[n] == "{}"]) and "{site}" not in "".join(pieces):
        pieces[left[-1]] = "{site}"
    # The others, with what lies between them, name the plate of a well, or else the sample.
    others = "{plate}" if "{well}" in "".join(pieces) else "{sample}"
    return re.sub(r"\{\}(?:[^{/]*\{\})*", others, "".join(pieces))


def _piece(words: set[str]) -> str:
    """Spell one word of the names, with {} if it varies and does not show what it is."""
    if len(words) == 1:
        return min(words)
    is_count = all(re.fullmatch(rf"{re.escape(min(words)[0])}\d", word) for word in words)
    well = r"^(?:[A-P]-?\d\d?|r\d+c\d+)(?!\d)" if not is_count else r"^[AB]\d"
    shapes = {re.sub(r"\d+", "0", re.sub(well, "{well}", word)) for word in words}
    shape = min(shapes)
    for field, letters in _NUMBERS.items():
        shape = re.sub(rf"(?i)(?<![a-z])({letters})0", rf"\1{{{field}}}", shape, count=1)
    return shape if len(shapes) == 1 and "0" not in shape else "{}"
