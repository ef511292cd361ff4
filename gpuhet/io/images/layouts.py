"""How plate imagers name their files, and users' own patterns.

Both come down to a regular expression whose groups are named like a pattern's fields.
"""

import re
from collections.abc import Callable

from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.wells import normalise_well, well_name

Parts = dict[str, str | None]

_GUID = r"[0-9A-F]{8}(?:-[0-9A-F]{4}){3}-[0-9A-F]{12}"
_PLATE = r"(?:(?P<plate>.*?)_)?"
_WELL = r"(?P<well>[A-Z]{1,2}\d{2})"

# Each matches a file's name without its suffix.
LAYOUTS = {
    "Opera Phenix or Operetta": r"r(?P<row>\d+)c(?P<column>\d+)f(?P<site>\d+)p(?P<z>\d+)(?:rc\d+)?"
    r"-ch(?P<channel>\d+)(?:(?:sk|t)(?P<time>\d+)(?:fk\d+fl\d+)?)?",
    "Yokogawa": rf"{_PLATE}{_WELL}_T(?P<time>\d+)F(?P<site>\d+)L\d+A\d+Z(?P<z>\d+)"
    r"C(?P<channel>\d+)",
    "ImageXpress": rf"{_PLATE}(?:t(?P<time>\d+)_)?{_WELL}(?:_s(?P<site>\d+))?(?=_w|{_GUID})"
    rf"(?:_w(?P<channel>\d))?(?:_z(?P<z>\d+))?(?:_?{_GUID})?",
    "ArrayScan": rf"{_PLATE}(?:.*i\d+t(?P<time>\d+))?{_WELL}f(?P<site>\d+)d(?P<channel>\d+)",
    "IN Cell": rf"{_PLATE}(?P<row>[A-Z]{{1,2}}) - (?P<column>\d+) ?\((?:fld (?P<site>\d+))?"
    r"(?: ?wv (?P<channel>.+?))?(?:-? z (?P<z>\d+))?(?:-? time (?P<time>\d+)(?: - \d+ ?ms)?)?\)",
    "IN Cell, renamed": rf"{_PLATE}(?P<row>[A-Z]{{1,2}})_(?P<column>\d+)_fld_(?P<site>\d+)"
    r"_wv_(?P<channel>.+?)(?:_z_(?P<z>\d+))?(?:_time_(?P<time>\d+))?",
    "ScanR": r"(?P<well>[A-Z]{1,2}\d+)--W\d+--P(?P<site>\d+)--Z(?P<z>\d+)--T(?P<time>\d+)"
    r"--(?P<channel>.+)",
}
# Multi-channel files that are named after their well, as NIS-Elements and most exports do.
WELL_FILE = (
    r"(?:(?P<plate>.*?)[-_ ])??(?:Well(?=.*(?:_Channel|_Point|_Seq|$)))?(?P<well>[A-P]\d{2})"
    r"(?:[-_](?:[sfSF]|site|field|Point[A-P]\d+_)(?P<site>\d+))?(?:_Channel.*|_Seq\d+)?"
)
# Images that an instrument saves beside the fields.
NOT_FIELDS = {
    "thumbnail": rf"_[Tt]humb(?:{_GUID})?\.\w+$|(?:^|/)[Tt]humb(?:s|nails?)?/",
    "calibration image": r"(?:^|/)(?:DC_[^/]*CAM\d|SC_[^/]*_CH\d+|[^/]*_CMOS#\d[^/]*)\.\w+$",
}
# Folders that part one plate, not several.
TIME_FOLDER = r"TimePoint_(\d+)"
Z_FOLDER = r"ZStep_(\d+)"
PLAIN_FOLDER = r"images?|data|tiffs?|tifs?|raw|w\d"

FIELDS = ("plate", "well", "row", "column", "sample", "site", "channel", "z", "time")
_TOKEN = re.compile(r"(\*\*/|\*+|\{[^{}]*\})")
_USUAL_WELL = r"(?-i:[A-Z]{1,2})\d{2}"
_ANY_WELL = r"r\d{1,3}c\d{1,3}|[a-z]{1,2}(?: - |[-_ ])?\d{1,3}"


def stem(path: str) -> str:
    """Return a path without its image suffix, of which ``.ome.tif`` is one."""
    return path.rpartition(".")[0].removesuffix(".ome").removesuffix(".OME") or path


def well_of(parts: Parts) -> str | None:
    """Return the well that a name's parts give, or None."""
    row, column, well = parts.get("row"), parts.get("column"), parts.get("well")
    if row and column:
        return well_name(row, column)
    return normalise_well(well) if well else None


def layout_matcher() -> Callable[[str], tuple[str, Parts] | None]:
    """Return a function from a file's name to its layout and parts, or None."""
    layouts = [(name, re.compile(regex)) for name, regex in LAYOUTS.items()]

    def match(name: str) -> tuple[str, Parts] | None:
        name = stem(name)
        for place, (layout, regex) in enumerate(layouts):
            if found := regex.fullmatch(name):
                layouts.insert(0, layouts.pop(place))  # the next file is very likely the same
                return layout, found.groupdict()
        return None

    return match


def pattern_matcher(pattern: str) -> Callable[[str], Parts | None]:
    """Return a function from a path to its parts under a user's pattern, or None.

    A ``*`` can often be stretched in several ways. Wells written as ``A01`` are preferred to the
    likes of ``s1``, and a name that still has two readings is an error.
    """
    tokens = [t for t in _TOKEN.split(pattern.replace("\\", "/").removeprefix("./")) if t]
    _check(pattern, tokens)
    readings = [
        [re.compile(_regex(tokens, well, lazy), re.IGNORECASE) for lazy in ("", "?")]
        for well in (_USUAL_WELL, _ANY_WELL)
    ]
    placed = [n for n in ("well", "row", "column", "site", "z", "time") if f"{{{n}}}" in tokens]

    def match(path: str) -> Parts | None:
        for longest, shortest in readings:
            if not (found := longest.fullmatch(path)):
                continue
            other = (shortest.fullmatch(path) if "*" in pattern else None) or found
            for name in placed:
                if found[name] != other[name]:
                    raise InputError(
                        f"The pattern {pattern!r} reads {path} in two ways: {{{name}}} could be "
                        f"{other[name]!r} or {found[name]!r}. Spell out more of the name."
                    )
            return found.groupdict()
        return None

    return match


def _check(pattern: str, tokens: list[str]) -> None:
    names = {token[1:-1] for token in tokens if token[0] == "{" and token[-1] == "}"}
    for name in sorted(names.difference(FIELDS)):
        hint = did_you_mean(name, FIELDS) or f" The fields are {', '.join(FIELDS)}."
        raise InputError(f"The pattern {pattern!r} has an unknown field {{{name}}}.{hint}")
    if pattern.count("{") != pattern.count("}"):
        raise InputError(f"The pattern {pattern!r} has a brace without its partner.")
    if ("row" in names) != ("column" in names):
        raise InputError(f"The pattern {pattern!r} needs both {{row}} and {{column}}, or {{well}}.")


def _regex(tokens: list[str], well: str, lazy: str) -> str:
    pieces: list[str] = []
    for place, token in enumerate(tokens):
        before = tokens[place - 1] if place else ""
        after = tokens[place + 1] if place + 1 < len(tokens) else ""
        if token == "**/":
            pieces.append("(?:[^/]+/)*")
        elif token[0] == "*":
            pieces.append(f"[^/]*{lazy}" if token == "*" else f".*{lazy}")
        elif token[1:-1] not in FIELDS or token[0] != "{":
            pieces.append(re.escape(token))
        elif token in tokens[:place]:
            pieces.append(f"(?P={token[1:-1]})")
        else:
            pieces.append(_field_regex(token[1:-1], well, before == "*", after))
    return "".join(pieces)


def _field_regex(name: str, well: str, after_star: bool, following: str) -> str:
    """Return one field's group. A ``*`` beside it never takes part of its number or word."""
    start, end = r"(?<!\d)", r"(?!\d)"
    if name == "well":
        body, start = well, r"(?<![a-z])"
    elif name == "row":
        body = r"[a-z]{1,2}|0\d\d(?=\d{3}|\D)|\d{1,2}"  # {row}{column} is 002003 or 0203
        start, end = r"(?:(?<![a-z])(?=[a-z])|(?<!\d)(?=\d))", ""
    elif name in ("plate", "sample", "channel"):
        # ImageXpress runs a channel's digit straight into a GUID.
        word = rf"\d(?={_GUID})|\d+|[a-z][a-z0-9]*" if name == "channel" else "[a-z0-9]+"
        body, start, end = (word if following == "*" else "[^/]+?"), r"(?<![a-z0-9])", ""
    else:
        body = r"\d+"
    return f"{start if after_star else ''}(?P<{name}>{body}){end if following == '*' else ''}"
