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
_FLOAT_BITS = {"F": 32, "D": 64}
_INTEGER_BITS = (8, 16, 24, 32, 64)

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
    size = path.stat().st_size
    data_sets: list[DataSet] = []
    origin = 0
    with path.open("rb") as file:
        while True:
            data_sets.append(_data_set(file, origin, size))
            step = number(data_sets[-1].keywords, "$NEXTDATA", 0)
            if step <= 0:
                return data_sets
            origin += int(step)
            if origin >= size:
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
    bits = (int(number(keywords, f"$P{channel}R", 0)) - 1).bit_length()
    narrower = number(keywords, f"$P{channel}R", 0) > 1 and bits < 8 * values.itemsize
    return values & ((1 << bits) - 1) if narrower else values


def number(keywords: Keywords, name: str, default: float | None = None) -> float:
    """Return a keyword's number. Without a default, the keyword is required."""
    if not keywords.get(name):
        if default is None:
            raise InputError(f"it lacks the keyword {name}, which every FCS file must have.")
        return default
    try:
        return float(keywords[name])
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
    events = int(number(keywords, "$TOT", -1))
    if events < 0 and len(spans) == 1:  # FCS 2.0 need not count its events
        events = (max(spans)[1] - max(spans)[0] + 1) // record.itemsize
    events = events if events >= 0 else int(number(keywords, "$TOT"))
    start = _start(spans, events, record.itemsize, size - origin) if events else 0
    return DataSet(header[3:6].decode(), keywords, record, origin + start, events)


def _keywords(text: bytes, delimiter: bytes) -> Keywords:
    """Split a TEXT segment. A doubled delimiter is part of a value; after a name, it ends none."""
    mark = re.escape(delimiter)
    pair = re.compile(b"([^%b]+)%b((?:[^%b]+|%b%b)*+)(?:%b|\\Z)" % ((mark,) * 6))
    keywords = {}
    at = len(text) - len(text.lstrip(delimiter))
    while match := pair.match(text, at):
        name, value = (_decoded(part.replace(2 * delimiter, delimiter)) for part in match.groups())
        keywords[name.upper()] = value
        at = match.end()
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
        if kind not in ("I", *_FLOAT_BITS):
            raise InputError(
                f"its values are of the type {kind!r}, and only I, F and D can be read (A is "
                "text). Export it as FCS 3.1."
            )
        bits = int(number(keywords, f"$P{channel}B", _FLOAT_BITS.get(kind)))
        if bits not in (_INTEGER_BITS if kind == "I" else [_FLOAT_BITS[kind]]):
            raise InputError(
                f"its channel {channel} has {bits} bits of the type {kind}, which cannot be read. "
                "Export it as FCS 3.1."
            )
        stored = "3u1" if bits == 24 else f"{order}{'u' if kind == 'I' else 'f'}{bits // 8}"
        fields.append((str(channel), stored))
    return np.dtype(fields)


def _start(spans: set[tuple[int, int]], events: int, width: int, size: int) -> int:
    """Return where the events start. The header and the keywords both say, and may disagree."""
    needed = events * width
    # Writers often miscount the last byte, or leave it out as 0.
    fitting = {
        first for first, last in spans if not last or -1 <= last - first + 1 - needed < width
    }
    starts = sorted(first for first in fitting if first + needed <= size)
    if len(starts) > 1:
        raise InputError(
            f"its header and its keywords disagree on where the events start, at byte "
            f"{starts[0]:,} or {starts[1]:,}, and either could be right. Export it again."
        )
    if starts:
        return starts[0]
    if not spans:
        raise InputError("neither its header nor its keywords say where its events are.")
    first, last = min(spans)
    if fitting or first + needed > size:
        present = max(0, size - first) // width
        raise InputError(f"it is cut short: it holds {present:,} of its {events:,} events.")
    raise InputError(
        f"it says that it has {events:,} events, but sets aside room for "
        f"{(last - first + 1) // width:,}. Export it again."
    )
