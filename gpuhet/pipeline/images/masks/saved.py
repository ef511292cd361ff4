"""The label images in a results folder.

Each says in its description which stored cells it shows, which also tells it from other people's
files. New ones wait in the store until their cells' results are in place.
"""

import os
import re
import shutil
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.core.errors import InputError
from gpuhet.core.files import replacing
from gpuhet.core.keys import make_key
from gpuhet.core.names import listed
from gpuhet.io.images.fields import Field, Listing
from gpuhet.pipeline.images.survey import Key
from gpuhet.store.folder import Store
from gpuhet.store.records import Place

FOLDER = "labels"
KINDS = ("nuclei", "cells")
MARK = "gpuhet labels of shard {} field {} as {}"  # the last is the key of the file's name
MARK_PATTERN = re.compile(MARK.format(r"(\S+)", r"(\d+)", r"(\w+)"))
# Characters that some file system refuses or reads as a path, and the names that Windows reserves.
UNSAFE = re.compile(r"[^\w .,+=#()-]|^[ .]|[ .]$|^(?:con|prn|aux|nul|com\d|lpt\d)\b", re.IGNORECASE)
NAME_BYTES = 160  # of the 255 that a file's name may have


@dataclass(frozen=True)
class PackedLabels:
    """A label image, compressed where it was made."""

    shape: tuple[int, ...]
    dtype: str
    deflated: bytes


def pack_labels(labels: npt.NDArray[Any]) -> PackedLabels:
    """In 16 bits where the numbers fit, since Fiji reads wider ones as floats."""
    dtype = np.promote_types(np.min_scalar_type(int(labels.max())), np.uint16)
    return PackedLabels(labels.shape, dtype.name, zlib.compress(labels.astype(dtype).data, 1))


def _file_names(names: Iterable[str]) -> dict[str, str]:
    """Users' names as they are where that is safe, and otherwise cleaned and given a key."""
    names = set(names)
    spellings = Counter(name.casefold() for name in names)

    def safe(name: str) -> str:
        clean = UNSAFE.sub("_", name).encode()[:NAME_BYTES].decode(errors="ignore")
        is_fine = name and clean == name and spellings[name.casefold()] == 1
        return name if is_fine else f"{clean}-{make_key(name)[:8]}"

    return {name: safe(name) for name in names}


def _label_names(fields: Sequence[Field]) -> dict[Key, tuple[str, ...]]:
    """Each field's files below the folder, for each of the `KINDS`."""
    plates, wells = _file_names(f.plate for f in fields), _file_names(f.well for f in fields)
    time = "_t{}" if len({field.time for field in fields}) > 1 else ""
    return {
        f.key: tuple(
            f"{plates[f.plate]}/{wells[f.well]}_s{f.site}{time.format(f.time)}_{kind}.tif"
            for kind in KINDS
        )
        for f in fields
    }


def _read_marks(folder: Path) -> dict[str, Place | None]:
    """The files that gpuhet wrote under their present names, and their cells; None if cut short."""
    marks: dict[str, Place | None] = {}
    for path in folder.glob("*/*.tif"):
        import tifffile

        name = path.relative_to(folder).as_posix()
        with suppress(Exception), tifffile.TiffFile(path) as file:  # others' may be anything
            page = file.pages.first
            if (mark := MARK_PATTERN.fullmatch(page.description)) and mark[3] == make_key(name):
                is_whole = page.dataoffsets[0] + page.databytecounts[0] <= path.stat().st_size
                marks[name] = (mark[1], int(mark[2])) if is_whole else None
    return marks


class SavedLabels:
    """The labels of a store that is open for writing. `fields` are those of the source."""

    def __init__(self, store: Store, fields: Sequence[Field] = ()) -> None:
        self._names = _label_names(fields)
        self.folder, self.waiting = store.folder / FOLDER, store.directory / FOLDER
        self._published, self._waiting = _read_marks(self.folder), _read_marks(self.waiting)

    def check_free(self) -> None:
        """Refuse to save labels under names that someone else's files have."""
        names = (name for pair in self._names.values() for name in pair)
        paths = [self.folder / name for name in names if name not in self._published]
        folders = {self.folder, *(path.parent for path in paths)}
        paths += [folder for folder in folders if not folder.is_dir()]
        if theirs := sorted(
            str(p.relative_to(self.folder.parent)) for p in paths if os.path.lexists(p)
        ):
            raise InputError(
                f"In {self.folder.parent}, saving labels would overwrite {listed(theirs, 3)}, "
                "which gpuhet did not write. Move that, or name another folder for the results."
            )

    def check_unread(self, listing: Listing) -> None:
        """Refuse to measure from saved labels that the new cells would replace."""
        files = (file for field in listing.fields for file in field.files if self._published)
        ours = {self.folder / name for name in self._published}
        if any(Path(os.path.normpath(listing.root / file)) in ours for file in files):
            raise InputError(
                f"The images in {self.folder} are replaced along with these results, so they "
                "cannot be the input too. Copy them elsewhere, or name another results folder."
            )

    def has(self, field: Key, place: Place) -> bool:
        """Whether a field's files show the cells that are stored at `place`."""
        names = self._names[field]
        return all(place in (self._published.get(n), self._waiting.get(n)) for n in names)

    def add(self, field: Key, labels: Sequence[PackedLabels], place: Place) -> None:
        """Write a field's files, to wait for `publish_labels`. Safe to call from many threads."""
        for name, image in zip(self._names[field], labels, strict=True):
            self._write(name, image, place)

    def _write(self, name: str, labels: PackedLabels, place: Place) -> None:
        import tifffile

        with replacing(self.waiting / name) as draft:
            tifffile.imwrite(
                draft,
                iter([labels.deflated]),
                shape=labels.shape,
                dtype=labels.dtype,
                compression="zlib",
                rowsperstrip=labels.shape[0],
                photometric="minisblack",
                description=MARK.format(*place, make_key(name)),
                metadata=None,
            )
        self._waiting[name] = place

    def keep_only(self, places: Collection[Place]) -> None:
        """Delete our labels of all other cells."""
        for folder, marks in ((self.folder, self._published), (self.waiting, self._waiting)):
            for name in [name for name, place in marks.items() if place not in places]:
                (folder / name).unlink(missing_ok=True)
                del marks[name]
                with suppress(OSError):  # unless they hold other files
                    (folder / name).parent.rmdir()
                    folder.rmdir()


def copy_labels(origin: Store, store: Store) -> None:
    """Offer a variant the labels of the cells that it starts from."""
    there = _read_marks(store.folder / FOLDER)
    for name, place in _read_marks(origin.folder / FOLDER).items():
        if place and place != there.get(name):
            with replacing(store.directory / FOLDER / name) as draft:
                shutil.copyfile(origin.folder / FOLDER / name, draft)


def publish_labels(store: Store) -> None:
    """Move the waiting labels into the results folder, now that their cells are the results."""
    waiting, folder = store.directory / FOLDER, store.folder / FOLDER
    if not waiting.is_dir():
        return
    ours = _read_marks(folder)
    for path in waiting.glob("*/[!.]*.tif"):  # not the drafts of a killed run
        name = path.relative_to(waiting).as_posix()
        if name in ours or not os.path.lexists(folder / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, folder / name)
    shutil.rmtree(waiting)
