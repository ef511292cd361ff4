"""Users' own patterns for the names of their images."""

import itertools
import math
import re
from collections import Counter
from datetime import date

from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.files import naming
from gpuhet.core.names import tidy
from gpuhet.core.wells import COLUMNS_BY_SIZE
from gpuhet.io.images.layouts import GUID, Parts

WELL_FIELDS = ("well", "row", "column", *(f"well{size}" for size in COLUMNS_BY_SIZE))
_TEXTS = ("plate", "sample", "channel")
_FIELDS = (*WELL_FIELDS, *_TEXTS, "site", "z", "time")

_MAX_LETTERS = 1000
_MAX_WAYS = 10**7  # to stretch a pattern over one name; trying them takes a tenth of a second
_TOKEN = re.compile(r"(\*\*/|\*+|\{[^{}]*\})")
_USUAL_WELL = r"(?-i:[A-Z]{1,2})\d{2}"
_ANY_WELL = r"r\d{1,3}c\d{1,3}|[a-z]{1,2}(?: - |[-_ ])?\d{1,3}"
_PAGE_AXES = {"#{z}": "Z", "#{time}": "T", "#{site}": "P", "#{channel}": "C"}
# Incucyte writes the time since the start, 00d04h30m, or the date, 2024y01m31d_04h30m.
_TIME = r"\d{4}y\d\dm\d\dd_\d\dh\d\dm|\d{1,9}d\d\dh\d\dm|\d{1,18}"


class Pattern:
    """A pattern such as ``*_{well}_s{site}_{channel}.tif``, checked and compiled."""

    def __init__(self, text: str) -> None:
        self.text = text
        ending = next((ending for ending in _PAGE_AXES if text.endswith(ending)), "")
        self.pages = _PAGE_AXES.get(ending, "")  # the axis that unlabelled pages are
        path = text.removesuffix(ending).replace("\\", "/").removeprefix("./")
        self._tokens = [token for token in _TOKEN.split(path) if token]
        self.fields = {t[1:-1] for t in self._tokens if t[0] == "{" and t[-1] == "}"}
        self._check()
        wells = (_USUAL_WELL, _ANY_WELL) if "well" in self.fields else ("",)
        self._readings = [(self._compiled(well, ""), self._compiled(well, "?")) for well in wells]
        self._exact = sorted(self.fields.difference(_TEXTS)) if "*" in text else []
        # What follows each part that can stretch: some letters, or "" for another such part.
        self._stops = Counter(
            "" if _TOKEN.fullmatch(after) else re.escape(after)
            for token, after in itertools.pairwise(self._tokens)
            if token[0] == "*" or token[1:-1] in _TEXTS or token[-1] + after[0] == "}{"
        )

    def match(self, path: str) -> Parts | None:
        """Return a path's parts, or None.

        A ``*`` can often be stretched in several ways. Wells written as ``A01`` are preferred to
        the likes of ``s1``, and a name that still has two readings is an error.
        """
        path = tidy(path)
        if math.comb(len(path) + self._stops.total(), len(path)) > _MAX_WAYS:
            stops = ((re.findall(f"(?i)(?={stop})", path), n) for stop, n in self._stops.items())
            if math.prod(math.comb(len(found) + n, n) for found, n in stops) > _MAX_WAYS:
                raise InputError(f"The pattern {self.text!r} is too loose for {path}. Use fewer *.")
        for longest, shortest in self._readings:
            if not (matched := longest.fullmatch(path)):
                continue
            other = (shortest.fullmatch(path) if self._exact else None) or matched
            for name in self._exact:
                if matched[name] != other[name]:
                    raise InputError(
                        f"The pattern {self.text!r} reads {path} in two ways: {{{name}}} could be "
                        f"{other[name]!r} or {matched[name]!r}. Spell out more of the name."
                    )
            return matched.groupdict()
        return None

    def _check(self) -> None:
        if len(self.text) > _MAX_LETTERS:
            raise InputError(f"The pattern is longer than {_MAX_LETTERS:,} letters.")
        for name in sorted(self.fields.difference(_FIELDS, ["well_number"])):
            hint = did_you_mean(name, _FIELDS) or f" The fields are {', '.join(_FIELDS)}."
            raise InputError(f"The pattern {self.text!r} has an unknown field {{{name}}}.{hint}")
        if self.text.count("{") != self.text.count("}"):
            raise InputError(f"The pattern {self.text!r} has a brace without its partner.")
        if ("row" in self.fields) != ("column" in self.fields):
            raise InputError(f"The pattern {self.text!r} needs both {{row}} and {{column}}.")

    def _compiled(self, well: str, lazy: str) -> re.Pattern[str]:
        tokens, pieces = ["", *self._tokens, ""], []
        for place, token in enumerate(self._tokens, 1):
            if token == "**/":
                pieces.append("(?:[^/]+/)*")
            elif token[0] == "*":
                pieces.append(f"[^/]*{lazy}" if token == "*" else f".*{lazy}")
            elif token[1:-1] not in self.fields or token[0] != "{":
                pieces.append(re.escape(token))
            elif token in tokens[:place]:
                pieces.append(f"(?P={token[1:-1]})")
            else:
                pieces.append(_field_regex(token[1:-1], well, tokens[place - 1], tokens[place + 1]))
        return re.compile("".join(pieces), re.IGNORECASE)


def time_point(text: str) -> int:
    """Return a time point's number. A duration gives minutes, and a date those since 2000."""
    if text.isdecimal():
        return int(text)
    *day, hours, minutes = map(int, re.findall(r"\d+", text))
    with naming(f"The time {text}"):
        days = day[0] if len(day) == 1 else (date(*day) - date(2000, 1, 1)).days
    return (24 * days + hours) * 60 + minutes


def _field_regex(name: str, well: str, before: str, following: str) -> str:
    """Return one field's group. A ``*`` beside it never takes part of its number or word."""
    start, end = r"(?<!\d)", r"(?!\d)"
    if name == "well":
        body, start = well, r"(?<![a-z])"
    elif name == "row":
        body = r"[a-z]{1,2}|0\d\d(?=\d{3}|\D)|\d{1,2}"  # {row}{column} is 002003 or 0203
        start, end = r"(?:(?<![a-z])(?=[a-z])|(?<!\d)(?=\d))", ""
    elif name in _TEXTS:
        # ImageXpress runs a channel's digit straight into a GUID.
        word = rf"\d(?={GUID})|\d+|[a-z][a-z0-9]*" if name == "channel" else "[a-z0-9]+"
        body, start, end = (word if following == "*" else "[^/]+?"), r"(?<![a-z0-9])", ""
    else:
        body = _TIME if name == "time" else r"\d{1,18}"
    return f"{start if before == '*' else ''}(?P<{name}>{body}){end if following == '*' else ''}"
