"""From a text file, compressed or not, to rows of cells."""

import csv
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from functools import cache
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from gpuhet.core.errors import InputError
from gpuhet.core.names import as_typed, listed
from gpuhet.io.sources import HIDDEN

# In order of preference where several fit: a comma is the likeliest to be part of a value.
_DELIMITERS = "\t;|,"
HEAD_LINES = 60  # in which the delimiter and the header are sought
_HEAD_BYTES = 1 << 14  # read at a time, until there are that many lines
_MAX_HEAD_BYTES = 1 << 26  # 60 lines of 50,000 columns
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_DECLARED = re.compile(r'"?sep=(.)"?\s*[\r\n]', re.IGNORECASE)  # Excel's way to state it
_WINDOWS = "windows-1252"


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file's contents, unpacked."""
    suffix = path.suffix.lower()
    if suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = [n for n in archive.namelist() if n[-1] != "/" and not n.startswith(HIDDEN)]
            if len(names) != 1:
                raise InputError(
                    f"it holds {listed(names) or 'nothing'}, not one table. Unpack it."
                )
            with archive.open(names[0]) as stream:
                yield stream
    elif suffix == ".xz":
        with lzma.open(path) as unpacked:
            yield unpacked
    else:
        codec = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}.get(suffix)
        with pa.input_stream(str(path), compression=codec) as stream:
            yield stream


def read_head(path: Path) -> bytes:
    """Return a file's first whole lines."""
    head = b""
    with open_bytes(path) as stream:
        while more := stream.read(max(_HEAD_BYTES, len(head))):
            head += more
            lines = max(head.count(b"\n"), head.count(b"\r"))
            if lines > HEAD_LINES or (lines > 2 and len(head) > _MAX_HEAD_BYTES):
                end = max(head.rfind(b"\n"), head.rfind(b"\r"))
                return bytes(head[: end + end % 2])  # an even length, so that no character is cut
            if len(head) > _MAX_HEAD_BYTES:
                raise InputError(f"its lines are longer than {_MAX_HEAD_BYTES >> 22} MB.")
    return head


def read_rows(path: Path, max_bytes: int, notes: list[str]) -> tuple[list[list[str]], str]:
    """Return all the rows of a small file, with their cells tidied, and its delimiter."""
    with open_bytes(path) as stream:
        data = stream.read(max_bytes + 1)
    if len(data) > max_bytes:
        raise InputError(f"it is larger than the limit of {max_bytes >> 20} MB.")
    text, _ = decode(data, path, notes.append)
    delimiter, tidied = find_delimiter(text), cache(as_typed)
    return [list(map(tidied, row)) for _, row in numbered_rows(text, delimiter)], delimiter


def numbered_rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its first line's number. A quote must not swallow the rows below it."""
    reader, line, unpaired = split_rows(text, delimiter), 1, text.count('"') % 2
    with suppress(csv.Error):  # a value that has no end
        for row in reader:
            if reader.line_num > line:
                inner = (part for cell in row for part in cell.splitlines()[1:])
                is_row = (part.count(delimiter) >= max(len(row) - 1, 2) for part in inner)
                if any(is_row) or (unpaired and "\n" in row[-1]):
                    break
            yield line, row
            line = reader.line_num + 1
        else:
            return
    raise InputError(f"line {line:,} has a quote that is not closed.")


def decode(data: bytes, path: Path, note: Callable[[str], object]) -> tuple[str, str]:
    """Return a file's text and the name of its encoding, with a note if that was assumed."""
    from bs4.dammit import UnicodeDammit

    if not data:
        return "", "utf-8"
    result = UnicodeDammit(data, user_encodings=["utf-8", _WINDOWS])
    text, encoding = result.unicode_markup or "", result.original_encoding or "utf-8"
    known = encoding.startswith(("utf", _WINDOWS)) and not result.contains_replacement_characters
    if not known or "\0" in text:
        raise InputError("it is not text in an encoding that gpuhet reads. Save it as CSV UTF-8.")
    if encoding == _WINDOWS:
        note(f"{path.name} is not UTF-8, and was read as Western European text. Check its accents.")
    return text, encoding


def split_rows(text: str, delimiter: str) -> Any:
    """Return a `csv.reader` of the text."""
    lines = (match[0] for match in _LINE.finditer(text))
    if delimiter == " ":
        lines = (line.strip() for line in lines)
    if _DECLARED.match(text):
        lines = (line if number else "\n" for number, line in enumerate(lines))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def find_delimiter(text: str) -> str:
    """Return the character that parts the longest run of lines, and those most evenly."""
    if declared := _DECLARED.match(text):
        return declared[1]

    def fit(delimiter: str) -> tuple[int, int]:
        rows = islice(split_rows(text, delimiter), HEAD_LINES)
        widths = [len(row) for row in rows if len(row) > 1 or "".join(row).strip()]
        runs = [list(run) for parted, run in groupby(widths, lambda n: n > 1) if parted]
        return max(((len(run), max(Counter(run).values())) for run in runs), default=(0, 0))

    present = [delimiter for delimiter in _DELIMITERS if delimiter in text]
    if present:
        return max(present, key=fit) if len(present) > 1 else present[0]
    return " " if fit(" ")[1] > 1 else ","


def misfit(line: int, row: Sized, width: int, delimiter: str = ",") -> InputError:
    """Return the error for a row that has not as many values as the header has names."""
    cause = (
        f"Is there a {delimiter!r} inside a value that has no quotes round it?"
        if len(row) > width
        else "Is a value or a closing quote missing, or the file cut short?"
    )
    return InputError(
        f"line {line:,} has {len(row)} values, but the header has {width} names. {cause}"
    )
