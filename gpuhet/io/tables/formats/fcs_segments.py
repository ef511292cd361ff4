"""The bytes of an FCS file, versions 2.0 to 3.2: its data sets, their keywords and their events.

A data set is a header of 58 bytes, a TEXT segment of keywords, perhaps a supplemental one, and a
DATA segment with one record for each event. Offsets count from the header, and include their end.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhet.core.errors import InputError

_HEADER_BYTES = 58
_BLOCK_BYTES = 1 << 19  # of events at a time, so that they are transposed within the cache
_BITS = {"F": (32,), "D": (64,), "I": (16, 8, 24, 32, 64)}  # of a value, by its type
# The standard's keywords, then BD's, Guava's and Beckman Coulter's.
WELL = ("$WELLID", "$LOCATIONID", "WELL ID", "WELL_ID", "WELLID", "BDPM$WELL", "GTI$WELL")
PLATE = ("$PLATENAME", "PLATE NAME", "PLATENAME", "$PLATEID", "$CARRIERID", "PLATE ID", "PLATEID")
SPILLOVER = ("$SPILLOVER", "SPILL", "$SPILL", "SPILLOVER")
_KEYWORD = re.compile(
    "|".join([r"\$[A-Z]\w+|TRANSFORMATION", *map(re.escape, (*WELL, *PLATE, *SPILLOVER))])
)

Keywords = dict[str, str]  # by their names in upper case, with the $ of the standard's own


class DataSet(NamedTuple):
    """One acquisition. Most files hold one."""

    version: str
    keywords: Keywords
    record: np.dtype[np.void]  # of one event; its fields are the channels, named "1", "2"...
    start: int  # of the events, in the file
    events: int


def read_data_sets(path: Path) -> list[DataSet]:
    """Read the headers and keywords of a file's data sets."""
    data_sets: list[DataSet] = []
    origin, size = 0, path.stat().st_size
    with path.open("rb") as file:
        while origin < size:
            data_sets.append(_data_set(file, origin, size))
            if (step := int(number(data_sets[-1].keywords, "$NEXTDATA", 0))) <= 0:
                return data_sets
            origin += step
    raise InputError(f"it is cut short: its data set {len(data_sets) + 1} is missing.")


def read_events(path: Path, data_set: DataSet) -> Iterator[NDArray[np.void]]:
    """Yield the records of a data set's events, a block at a time."""
    step = max(1, _BLOCK_BYTES // data_set.record.itemsize)
    with path.open("rb") as file:
        file.seek(data_set.start)
        for first in range(0, data_set.events, step):
            count = min(step, data_set.events - first)
            yield np.frombuffer(file.read(count * data_set.record.itemsize), data_set.record, count)


def stored_values(records: NDArray[np.void], channel: int, keywords: Keywords) -> NDArray[Any]:
    """Return one channel as it is stored. An integer's bits above its range are not its value."""
    values: NDArray[Any] = records[str(channel)]
    if values.dtype.kind == "f":
        return values
    if values.ndim == 2:  # three bytes, for which NumPy has no type
        weights = np.array([1, 1 << 8, 1 << 16], np.uint32)
        values = values @ (weights if _byte_order(keywords) == "<" else weights[::-1])
    bits = (int(number(keywords, f"$P{channel}R", 1) or 1) - 1).bit_length()
    return values & ((1 << bits) - 1) if 0 < bits < 8 * values.itemsize else values


def number(keywords: Keywords, name: str, default: float | None = None) -> float:
    """Return a keyword's number. Without a default, the keyword is required."""
    if default is None and not keywords.get(name):
        raise InputError(f"it lacks the keyword {name}, which every FCS file must have.")
    try:
        return float(keywords.get(name) or default or 0)
    except ValueError:
        raise InputError(f"its keyword {name} is {keywords[name]!r}, not a number.") from None


def _data_set(file: BinaryIO, origin: int, size: int) -> DataSet:
    def segment(first: int, last: int) -> bytes:
        if origin + last > size:  # one byte over is a common miscount
            raise InputError("it is cut short, within its keywords.")
        file.seek(origin + first)
        return file.read(last - first + 1)

    file.seek(origin)
    header = file.read(_HEADER_BYTES)
    offsets = [header[at : at + 8].strip() or b"0" for at in range(10, 42, 8)]
    if not (re.match(rb"FCS\d\.\d", header) and all(map(bytes.isdigit, offsets))):
        where = f"at byte {origin:,}, where $NEXTDATA points" if origin else "at its start"
        raise InputError(f"it has no FCS header {where}.")
    text_first, text_last, data_first, data_last = map(int, offsets)
    text = segment(text_first, max(text_first, text_last))
    keywords = _keywords(text, text[:1])
    first, last = (int(number(keywords, name, 0)) for name in ("$BEGINSTEXT", "$ENDSTEXT"))
    if 0 < first < last:
        keywords = _keywords(segment(first, last), text[:1]) | keywords

    record = _record(keywords)
    stated = [int(number(keywords, name, 0)) for name in ("$BEGINDATA", "$ENDDATA")]
    spans = {span for span in ((data_first, data_last), (stated[0], stated[1])) if span[0]}
    if not keywords.get("$TOT") and len(spans) == 1:  # FCS 2.0 need not count its events
        keywords["$TOT"] = str((max(spans)[1] - max(spans)[0] + 1) // record.itemsize)
    events = max(0, int(number(keywords, "$TOT")))
    start, *later = _starts(spans, events, record.itemsize, size - origin) if events else [0]
    if later:
        # Of two spans of the right length, the wrong one takes in keywords or padding.
        padded_before, padded_after = (
            not segment(start + shift, later[0] + shift - 1).strip(b" \0")
            for shift in (0, events * record.itemsize)
        )
        if start <= text_last or first <= start <= last or (padded_before and not padded_after):
            start = later[0]
        elif padded_before:
            raise InputError(
                f"its header and its keywords disagree on where the events start, at byte "
                f"{start:,} or {later[0]:,}, and either could be right. Export it again."
            )
    return DataSet(header[3:6].decode(), keywords, record, origin + start, events)


def _keywords(text: bytes, delimiter: bytes) -> Keywords:
    """Split a TEXT segment. A doubled delimiter is part of a value; after a name, it ends none.

    Some writers do not double it. That shows when a keyword's name stands in a value's place.
    """
    mark = re.escape(delimiter)
    pair = re.compile(b"([^%b]+)%b((?:[^%b]+|%b%b)*+)(?:%b|\\Z)" % ((mark,) * 6))
    keywords: Keywords = {}
    at = len(text) - len(text.lstrip(delimiter))
    while match := pair.match(text, at):
        name, value = (_decoded(part.replace(2 * delimiter, delimiter)) for part in match.groups())
        shifted = _KEYWORD.fullmatch(value.upper())
        if not shifted:
            keywords[name.upper()] = value
        elif keywords and not _KEYWORD.fullmatch(name.upper()):
            keywords[next(reversed(keywords))] += delimiter.decode("latin-1") + name
        at = match.start(2) if shifted else match.end()
    return keywords


def _decoded(text: bytes) -> str:
    try:
        return text.decode().strip(" \t\r\n\0")
    except UnicodeDecodeError:  # UTF-8 came with FCS 3.1; older writers use Latin-1
        return text.decode("latin-1").strip(" \t\r\n\0")


def _byte_order(keywords: Keywords) -> str:
    order = keywords.get("$BYTEORD", "").replace(" ", "").split(",")
    if order != [""] and order in (sorted(order), sorted(order, reverse=True)):
        return "<" if order == sorted(order) else ">"
    raise InputError(f"its byte order ($BYTEORD) is {','.join(order)!r}, not 1,2,3,4 or 4,3,2,1.")


def _record(keywords: Keywords) -> np.dtype[np.void]:
    if keywords.get("$MODE", "L").upper() != "L":
        raise InputError("it holds histograms and not single events. Export it in list mode.")
    order = _byte_order(keywords)
    channels = int(number(keywords, "$PAR"))
    if not 0 < channels < len(keywords):
        raise InputError(f"its keywords do not describe the {channels:,} channels that it states.")
    fields: list[Any] = []
    for channel in range(1, channels + 1):
        kind = (keywords.get(f"$P{channel}DATATYPE") or keywords.get("$DATATYPE", "")).upper()
        bits = int(number(keywords, f"$P{channel}B", _BITS[kind][0])) if kind in _BITS else 0
        if bits not in _BITS.get(kind, ()):
            raise InputError(
                f"its channel {channel} is of the type {kind!r} with {bits} bits. Only whole "
                "bytes of the types I, F and D can be read (A is text). Export it as FCS 3.1."
            )
        stored = "3u1" if bits == 24 else f"{order}{'u' if kind == 'I' else 'f'}{bits // 8}"
        fields.append((str(channel), stored))
    return np.dtype(fields)


def _starts(spans: set[tuple[int, int]], events: int, width: int, size: int) -> list[int]:
    """Return where the events may start. The header and the keywords both say, and may disagree."""
    needed = events * width
    # Writers often miscount the last byte, or leave it out as 0.
    fitting = {
        first for first, last in spans if not last or -1 <= last - first + 1 - needed < width
    }
    if starts := sorted(first for first in fitting if first + needed <= size):
        return starts
    first, last = min(spans, default=(0, 0))
    if spans and (fitting or first + needed > size):
        present = max(0, size - first) // width
        raise InputError(f"it is cut short: it holds {present:,} of its {events:,} events.")
    raise InputError(
        f"it says that it has {events:,} events, but sets aside room for "
        f"{(last - first + 1) // width:,}. Export it again."
    )
