"""Users' own patterns for the names of their images."""

import re
from datetime import datetime, timedelta

from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.wells import COLUMNS_BY_SIZE
from gpuhet.io.images.layouts import GUID, Parts

NUMBERED_WELLS = tuple(f"well{size}" for size in COLUMNS_BY_SIZE)
FIELDS = ("plate", "well", "row", "column", "sample", "site", "channel", "z", "time")
FIELDS_AND_NUMBERS = (*FIELDS, *NUMBERED_WELLS, "well_number")

_TOKEN = re.compile(r"(\*\*/|\*+|\{[^{}]*\})")
_USUAL_WELL = r"(?-i:[A-Z]{1,2})\d{2}"
_ANY_WELL = r"r\d{1,3}c\d{1,3}|[a-z]{1,2}(?: - |[-_ ])?\d{1,3}"
_PAGE_AXES = {"#{z}": "Z", "#{time}": "T", "#{site}": "P", "#{channel}": "C"}
# Incucyte writes the time since the start, 00d04h30m, or the date, 2024y01m31d_04h30m.
_TIME = r"\d{4}y\d\dm\d\dd_\d\dh\d\dm|\d+d\d\dh\d\dm|\d+"
_EPOCH = datetime(2000, 1, 1)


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
        self._readings = [
            [re.compile("".join(self._pieces(well, lazy)), re.IGNORECASE) for lazy in ("", "?")]
            for well in ((_USUAL_WELL, _ANY_WELL) if "well" in self.fields else ("",))
        ]
        self._exact = sorted(self.fields - {"plate", "sample", "channel"}) if "*" in text else []

    def match(self, path: str) -> Parts | None:
        """Return a path's parts, or None.

        A ``*`` can often be stretched in several ways. Wells written as ``A01`` are preferred to
        the likes of ``s1``, and a name that still has two readings is an error.
        """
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

    def mismatch(self, path: str) -> str:
        """Say where a path stops fitting."""
        pieces = self._pieces(_ANY_WELL, "?")
        for count in reversed(range(len(pieces) + 1)):
            if fitted := re.match("".join(pieces[:count]), path, re.IGNORECASE):
                break
        end = fitted.end() if fitted else 0
        wanted = repr(self._tokens[count]) if count < len(pieces) else "the end of the name"
        after = f"After {path[:end]!r}" if end else "At the start"
        return f"{after} it expects {wanted}, and finds {path[end:]!r}."

    def _check(self) -> None:
        for name in sorted(self.fields.difference(FIELDS_AND_NUMBERS)):
            known = (*FIELDS, *NUMBERED_WELLS)
            hint = did_you_mean(name, known) or f" The fields are {', '.join(known)}."
            raise InputError(f"The pattern {self.text!r} has an unknown field {{{name}}}.{hint}")
        if self.text.count("{") != self.text.count("}"):
            raise InputError(f"The pattern {self.text!r} has a brace without its partner.")
        if ("row" in self.fields) != ("column" in self.fields):
            raise InputError(
                f"The pattern {self.text!r} needs both {{row}} and {{column}}, or {{well}}."
            )

    def _pieces(self, well: str, lazy: str) -> list[str]:
        """Return a regular expression for each token."""
        tokens = self._tokens
        pieces: list[str] = []
        for place, token in enumerate(tokens):
            before = tokens[place - 1] if place else ""
            after = tokens[place + 1] if place + 1 < len(tokens) else ""
            if token == "**/":
                pieces.append("(?:[^/]+/)*")
            elif token[0] == "*":
                pieces.append(f"[^/]*{lazy}" if token == "*" else f".*{lazy}")
            elif token[1:-1] not in self.fields or token[0] != "{":
                pieces.append(re.escape(token))
            elif token in tokens[:place]:
                pieces.append(f"(?P={token[1:-1]})")
            else:
                pieces.append(_field_regex(token[1:-1], well, before == "*", after))
        return pieces


def time_point(text: str) -> int:
    """Return a time point's number. A duration gives minutes, and a date those since 2000."""
    if text.isdecimal():
        return int(text)
    *date, hours, minutes = map(int, re.findall(r"\d+", text))
    days = date[0] if len(date) == 1 else (datetime(date[0], date[1], date[2]) - _EPOCH).days
    return timedelta(days, hours=hours, minutes=minutes) // timedelta(minutes=1)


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
        word = rf"\d(?={GUID})|\d+|[a-z][a-z0-9]*" if name == "channel" else "[a-z0-9]+"
        body, start, end = (word if following == "*" else "[^/]+?"), r"(?<![a-z0-9])", ""
    else:
        body = _TIME if name == "time" else r"\d+"
    return f"{start if after_star else ''}(?P<{name}>{body}){end if following == '*' else ''}"
