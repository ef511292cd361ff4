"""Tell whether a source is images or cell tables."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import column_key, find_roles, holds_names, listed
from gpuhet.io.sources import (
    FILE_LIST_COLUMN,
    IMAGE_FORMATS,
    IMAGE_SUFFIXES,
    MASK_ENDING,
    PICTURE_FOLDER,
    TABLE_SUFFIXES,
    TEXT_SUFFIXES,
    expand,
    walk,
)
from gpuhet.io.tables import text
from gpuhet.io.tables.numbers import is_number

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
            if lowered.endswith(TABLE_SUFFIXES):
                tables.append(prefix + name)
            elif not lowered.endswith(IMAGE_SUFFIXES):
                others.append(name)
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
    if path.name.lower().endswith(TEXT_SUFFIXES):
        with suppress(InputError), naming(path):  # the reader of tables reports what is wrong
            return _lists_images(text.decode(text.read_head(path))[0][:_HEAD_LETTERS])
    return False


def _lists_images(head: str) -> bool:
    rows = (list(map(str.strip, row)) for row in text.split_rows(head, text.find_delimiter(head)))
    for header in rows:
        matches = filter(None, map(FILE_LIST_COLUMN.fullmatch, header))
        if any(column_key(match["kind"]) in ("filename", "url") for match in matches):
            cells = (pair for row in rows for pair in zip(header, row, strict=False))
            numeric = {name for name, cell in cells if is_number(cell)}
            return all(map(_describes_images, numeric - set(find_roles(header).values())))
    return False


def _describes_images(column: str) -> bool:
    """Whether a file list may have numbers in a column of this name."""
    allowed = r"(?:image_)?(?:metadata|group)[_ ].*|imagenumber|unnamed.*|index|dose|time|z|"
    is_allowed = FILE_LIST_COLUMN.fullmatch(column) or re.fullmatch(allowed, column, re.IGNORECASE)
    return bool(is_allowed) or holds_names(column)
