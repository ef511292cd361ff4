"""Find a source's files, and know which are tables."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from pathlib import Path

from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.io.outputs import MARK_FILE

IMAGE_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".png", ".nd2", ".czi", ".lif")
IMAGE_FORMATS = "TIFF, PNG, ND2, CZI, LIF or OME-Zarr"
COMPRESSED_SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zip")
TEXT_SUFFIXES = tuple(
    text + packed
    for text in (".csv", ".tsv", ".txt", ".tab")
    for packed in ("", *COMPRESSED_SUFFIXES)
)
EXCEL_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
_FORMATS = {  # the module that reads each kind of table
    **dict.fromkeys(TEXT_SUFFIXES, "delimited"),
    **dict.fromkeys(EXCEL_SUFFIXES, "excel"),
    **dict.fromkeys((".sqlite", ".sqlite3", ".db"), "sqlite"),
    **dict.fromkeys(PARQUET_SUFFIXES, "parquet"),
    **dict.fromkeys((".fcs", ".lmd"), "fcs"),
    ".h5ad": "h5ad",
}
TABLE_SUFFIXES = tuple(_FORMATS)
FILE_SUFFIXES = (*IMAGE_SUFFIXES, *TABLE_SUFFIXES, ".ome", ".zarr")
_FCS_SIGNATURE = re.compile(rb"FCS\d\.\d")  # older cytometers write tube.001, tube.002
_ZARR_MARKS = frozenset({".zattrs", "zarr.json"})
# A column of a file list, such as FileName_DNA.
FILE_LIST_COLUMN = re.compile(
    r"(?:image[_ ])?(?P<kind>(?:objects)?(?:file[_ ]?name|path[_ ]?name|url|series|frame|channel))"
    r"[_ ]+(?P<marker>.+)",
    re.IGNORECASE,
)
# How segmentation tools end the names of their output. "Cell Mask" is left out: it is a dye.
MASK_ENDING = (
    r"(?:[-_ ]|(?<=\d))(?:(?:nuc|nuclei|nuclear|nucleus|cyto|cells|cp)[-_ ]?)?(?:masks?|labels?"
    r"|seg|(?:simple )?segmentation|segmented|(?:cell[-_ ]?)?outlines?|overlay|flows"
    r"|probabilities)$"
)
PICTURE_FOLDER = (
    r"(?:\w+[-_ ](?=masks))?(?:masks?|labels|segmentations?|outlines|overlays"
    r"|probabilit(?:ies|y-maps)|previews?|figures|plots)"
)
# Hidden files, Office's lock files, and what macOS, Windows and Synology leave in folders.
HIDDEN = (".", "~$", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "Thumbs.db", "desktop.ini")


def table_format(path: Path) -> str | None:
    """Return the kind of table that a file is, if any. FCS is known by its first bytes."""
    with suppress(OSError), path.open("rb") if path.is_file() else BytesIO() as file:
        if _FCS_SIGNATURE.match(file.read(6)):
            return "fcs"
    return _FORMATS.get("".join(path.suffixes[-2:]).lower()) or _FORMATS.get(path.suffix.lower())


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
        is_results = "store" in subfolders and (
            "settings.toml" in files or Path(folder, "store", MARK_FILE).exists()
        )
        if is_results:
            subfolders[:] = [name for name in subfolders if name not in ("store", "labels")]
        if real in seen or (prefix and is_results):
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
