"""Tell whether a source is images or cell tables."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from gpuhet.core.columns import is_measurement
from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import column_key, find_roles, holds_names, listed
from gpuhet.core.numbers import is_number
from gpuhet.io.sources import (
    FILE_LIST_COLUMN,
    IMAGE_FORMATS,
    IMAGE_SUFFIXES,
    MASK_ENDING,
    PICTURE_FOLDER,
    expand,
    table_format,
    walk,
)
from gpuhet.io.tables import text

# What CellProfiler, steinbock and MCMICRO write, beside any images that they were given or made.
_TOOL_OUTPUT = (
    "*[Ii]mage.csv",
    "intensities/*.csv",
    "quantification/*.csv",
    "*/quantification/*.csv",
)
_HEAD_LETTERS = 1 << 16  # enough of a file list, and little of a very wide table
_FEW_IMAGES = 100  # more, other than masks and pictures, are an experiment and no illustration


def source_kind(source: str | os.PathLike[str]) -> Literal["images", "tables"]:
    """Tell whether a file, folder or glob is images or cell tables. A file list counts as images.

    A folder with both is images, since its tables are then plate maps. It is tables if a tool that
    measures cells wrote it, or if its images are masks, or few and small beside the tables.
    """
    path = expand(source)[0]
    if path.is_dir() and any(next(path.glob(pattern), None) for pattern in _TOOL_OUTPUT):
        return "tables"
    if path.is_file() and _is_file_list(path):
        return "images"
    root = path if path.is_dir() else path.parent
    images: list[str] = []
    tables: list[str] = []
    others: list[str] = []
    has_masks = False
    for prefix, names in walk(path) if path.is_dir() else [("", [path.name])]:
        if names is None:
            return "images"
        of_masks = any(re.fullmatch(PICTURE_FOLDER, part) for part in prefix.lower().split("/"))
        for name in names:
            lowered = name.lower()
            if not lowered.endswith(IMAGE_SUFFIXES):
                (tables if table_format(root / prefix / name) else others).append(prefix + name)
            elif of_masks or re.search(MASK_ENDING, lowered.partition(".")[0]):
                has_masks = True
            else:
                images.append(prefix + name)
                if len(images) > max(_FEW_IMAGES, len(tables)):
                    return "images"
    if tables and len(images) <= len(tables):
        # A PNG beside tables is a figure. Plate maps are far smaller than the images they describe.
        measured = [image for image in images if not image.lower().endswith(".png")]
        return "images" if measured and _size(root, measured) > _size(root, tables) else "tables"
    if images or has_masks:
        return "images"
    held = f"It holds {listed(others[:3])}. " if others and path.is_dir() else ""
    raise InputError(
        f"{source} has no images or cell tables that gpuhet reads. {held}Images may be "
        f"{IMAGE_FORMATS}; tables CSV, TSV, Excel, Parquet, AnnData, FCS or CellProfiler's SQLite."
    )


def _size(root: Path, files: list[str]) -> int:
    return sum(path.stat().st_size for file in files if (path := root / file).exists())


def _is_file_list(path: Path) -> bool:
    """Whether a text file names image files, and has no numbers that could be measurements."""
    if table_format(path) == "delimited":
        with suppress(InputError), naming(path):  # the reader of tables reports what is wrong
            head = text.decode(text.read_head(path), path, lambda _: None)[0][:_HEAD_LETTERS]
            rows = ([*map(str.strip, r)] for r in text.split_rows(head, text.find_delimiter(head)))
            header = next((row for row in rows if any(map(_names_files, row))), [])
            numeric = {n for row in rows for n, v in zip(header, row, strict=False) if is_number(v)}
            others = numeric - set(find_roles(header).values())
            measured = (name for name in others if is_measurement(name) and not holds_names(name))
            return bool(header) and all(map(FILE_LIST_COLUMN.fullmatch, measured))
    return False


def _names_files(column: str) -> bool:
    match = FILE_LIST_COLUMN.fullmatch(column)
    return bool(match and column_key(match["kind"]) in ("filename", "url"))
