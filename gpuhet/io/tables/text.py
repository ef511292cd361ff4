"""From a text file, compressed or not, to rows of cells."""

import csv
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
from bs4.dammit import UnicodeDammit

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.io.sources import HIDDEN
from gpuhet.io.tables.table import EmptyFileError

# In order of preference where several fit: a comma is the likeliest to be part of a value.
_DELIMITERS = "\t;|,"
_SNIFFED_LINES = 60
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


def decode(data: bytes) -> tuple[str, str]:
    """Return the text and the name of its encoding."""
    if not data:
        raise EmptyFileError("it is empty.")
    result = UnicodeDammit(data, user_encodings=["utf-8", _WINDOWS])
    text, encoding = result.unicode_markup or "", result.original_encoding or "utf-8"
    known = encoding.startswith(("utf", _WINDOWS)) and not result.contains_replacement_characters
    if not known or "\0" in text:
        raise InputError("it is not text in an encoding that gpuhet reads. Save it as CSV UTF-8.")
    return text, encoding


def encoding_notes(path: Path, encoding: str) -> list[str]:
    """Say so if the encoding was assumed: other code pages would give wrong letters."""
    note = f"{path.name} is not UTF-8, and was read as Western European text. Check its accents."
    return [note] if encoding == _WINDOWS else []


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
        rows = islice(split_rows(text, delimiter), _SNIFFED_LINES)
        widths = [len(row) for row in rows if len(row) > 1 or "".join(row).strip()]
        runs = [list(run) for parted, run in groupby(widths, lambda n: n > 1) if parted]
        return max(((len(run), max(Counter(run).values())) for run in runs), default=(0, 0))

    present = [delimiter for delimiter in _DELIMITERS if delimiter in text]
    if present:
        return max(present, key=fit) if len(present) > 1 else present[0]
    return " " if fit(" ")[1] > 1 else ","
