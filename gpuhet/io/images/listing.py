"""Find the fields in a folder of images, or in a file list."""

import os
from dataclasses import replace

from gpuhet.io.images.assembly import assemble
from gpuhet.io.images.fields import Listing, Well
from gpuhet.io.images.guess.folder import guess_folder
from gpuhet.io.images.guess.positions import open_positions
from gpuhet.io.images.headers import Headers
from gpuhet.io.sources import TABLE_SUFFIXES, existing, walk


def find_images(source: str | os.PathLike[str], *, pattern: str | None = None) -> Listing:
    """List the fields in a folder, an OME-Zarr store, one image file or a file list.

    Without `pattern`, file names must follow a known instrument's layout, or each file must hold
    all of its field's channels. A pattern matches the path below `source`, with ``*``, ``**/`` and
    the fields ``{plate}``, ``{well}`` (or ``{row}`` and ``{column}``, ``{well96}`` and the like for
    numbered wells, or ``{sample}``), ``{site}``, ``{channel}``, ``{z}`` and ``{time}``.

    Every file and series is in a field, or in `skipped` with the reason. Where names give the
    channel, only a few files a plate are opened. A damaged file does not stop the listing: its
    field fails when it is read.
    """
    path = existing(source).absolute()
    root = path if path.is_dir() else path.parent
    folders: dict[str, list[str] | None] = dict(walk(root)) if path.is_dir() else {"": [path.name]}
    notes: list[str] = []
    headers = Headers(root, folders, notes)
    metadata: dict[Well, dict[str, str]] = {}
    if path.is_file() and path.name.lower().endswith(TABLE_SUFFIXES):
        from gpuhet.io.images.file_list import read_file_list  # loads pandas and pyarrow

        if pattern is not None:
            notes.append("The pattern was not used: a file list says what each image is.")
        layout, (placed, skipped, metadata) = "file list", read_file_list(path, notes)
    else:
        layout, placed, skipped = guess_folder(headers, pattern, notes, alone=path.is_file())
    placed = open_positions(placed, headers, skipped, notes)
    return replace(
        assemble(headers, layout, placed, notes),
        skipped=tuple(sorted(skipped)),
        well_metadata=metadata,
    )
