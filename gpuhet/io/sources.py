"""Walk a source folder, and tell images from tables."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import listed

IMAGE_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".png", ".nd2")
TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".tab")
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
SQLITE_SUFFIXES = (".sqlite", ".sqlite3", ".db")
PARQUET_SUFFIXES = (".parquet", ".pq")
TABLE_SUFFIXES = (
    *TEXT_SUFFIXES,
    *(text + packed for text in TEXT_SUFFIXES for packed in COMPRESSED_SUFFIXES),
    *EXCEL_SUFFIXES,
    *SQLITE_SUFFIXES,
    *PARQUET_SUFFIXES,
    ".h5ad",
    ".fcs",
)
_ZARR_MARKS = frozenset({".zattrs", "zarr.json"})
_RESULTS_MARKS = frozenset({"store", "settings.toml"})
# Hidden files, Office's lock files, and what macOS, Windows and Synology leave in folders.
HIDDEN = (".", "~$", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")


def walk(root: Path) -> Iterator[tuple[str, list[str] | None]]:
    """Yield each folder below `root` ("" or "a/b/") with its files' names, in sorted order.

    A Zarr store is yielded with None and not entered. Hidden files and results folders are left
    out. Links are followed, each folder once.
    """
    seen: set[str] = set()

    def refuse(error: OSError) -> None:
        raise InputError(f"Cannot list {error.filename}: {error.strerror}.")

    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        relative = Path(folder).relative_to(root).as_posix()
        prefix = "" if relative == "." else f"{relative}/"
        real = os.path.realpath(folder)
        if real in seen or (prefix and _RESULTS_MARKS.issubset([*subfolders, *files])):
            subfolders.clear()
        elif not _ZARR_MARKS.isdisjoint(files):
            subfolders.clear()
            yield prefix, None
        else:
            subfolders[:] = sorted(name for name in subfolders if not name.startswith(HIDDEN))
            yield prefix, sorted(name for name in files if not name.startswith(HIDDEN))
        seen.add(real)


def existing(source: str | os.PathLike[str]) -> Path:
    """Return `source` as a path, or say that it is missing and what is near it."""
    path = Path(source).expanduser()
    if not path.exists():
        nearby = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
        raise InputError(f"{source} does not exist.{did_you_mean(path.name, nearby)}")
    return path


def expand(source: str | os.PathLike[str]) -> list[Path]:
    """Return the path itself if it exists, else those that it matches as a glob."""
    path = Path(source).expanduser()
    # Columbus puts brackets in its file names, so only * and ? are wild.
    wild = str(path).replace("[", "[[]")
    matches = [] if path.exists() else glob.glob(wild, recursive=True)  # noqa: PTH207
    return sorted(map(Path, matches)) or [existing(source)]


def source_kind(source: str | os.PathLike[str]) -> Literal["images", "tables"]:
    """Tell whether a file, folder or glob is images or cell tables.

    A folder with both is images, since its tables are then plate maps, unless the images are only
    PNG figures or outlines, no more in number than the tables, or the folder is CellProfiler's.
    """
    path = expand(source)[0]
    pictures, tables = 0, 0
    others: list[str] = []
    for prefix, names in walk(path) if path.is_dir() else [("", [path.name])]:
        if names is None:
            return "images"
        lowered = [name.lower() for name in names]
        if path.is_dir() and not prefix and any(n.endswith("image.csv") for n in lowered):
            return "tables"
        for name in lowered:
            if name.endswith(".png"):
                pictures += 1
            elif name.endswith(IMAGE_SUFFIXES):
                return "images"
            elif name.endswith(TABLE_SUFFIXES):
                tables += 1
        others += names[:3]
    if pictures or tables:
        return "images" if pictures > tables else "tables"
    found = f"It holds {listed(others[:3])}. " if others and path.is_dir() else ""
    raise InputError(
        f"{source} has no images or cell tables that gpuhet reads. {found}Images may be TIFF, PNG, "
        "ND2 or OME-Zarr; tables CSV, TSV, Excel, Parquet, AnnData, FCS or CellProfiler's SQLite."
    )
