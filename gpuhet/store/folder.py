"""The results folder: its lock, its shards, and the step that replaces one run's results.

Shards never change once written, and `results.h5` names those it uses. So until that one file is
replaced, the earlier results stay whole, whatever a new run has added beside them.
"""

import os
import uuid
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock
import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.core.files import DRAFT_PREFIX, replacing
from gpuhet.io.outputs import MARK_FILE, OUTPUTS, RESULTS_FILE, own_outputs
from gpuhet.store.codec import NewerFormatError, open_record, record_bytes
from gpuhet.store.findings import Findings
from gpuhet.store.shards import Stamps, StoredField, read_shard

LOCK_FILE = "running.lock"
SOURCE_FILE = "source.h5"

Place = tuple[str, int]  # a shard's name, and a field's position in it


@dataclass(frozen=True)
class SourceRecord:
    """What is known of the images, kept so that later runs need not see them all again."""

    source: str
    listing: dict[str, Any]  # the Listing but for its fields
    diameters: dict[str, float] = field(default_factory=dict)  # by what they were estimated from
    flat_fields: dict[str, Any] = field(default_factory=dict)  # by channel id; None: leave as is


@dataclass(frozen=True)
class Contents:
    """Where a run's cells are."""

    # For every shard that the run saw, its fields that are still of use.
    inventory: dict[str, tuple[int, ...]]
    settings: dict[str, Any]  # as given; the results have them as resolved
    platemap: pd.DataFrame | None
    # Of images, in the rows of `Results.fields`: shard ("" if none), index, start, cells,
    # edge_cells, staining_set and control; and the plate map's other columns.
    placement: pd.DataFrame | None = None
    metadata: pd.DataFrame | None = None
    table_shards: tuple[str, ...] = ()
    table_stamps: Stamps = ()
    fingerprint: str = ""  # of all that the analyses depend on


class Store:
    """A results folder. Reading needs no lock; writing is done within `open_store`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.directory = (folder / RESULTS_FILE).parent

    def exists(self) -> bool:
        return (self.directory / MARK_FILE).is_file() or (self.folder / RESULTS_FILE).is_file()

    def own_outputs(self) -> set[str]:
        """The names beside the store that gpuhet wrote, or was about to."""
        return own_outputs(self.folder)

    def check_free(self, names: Iterable[str]) -> None:
        """Refuse names that someone else's files have."""
        if theirs := [n for n in set(names) - self.own_outputs() if (self.folder / n).exists()]:
            raise InputError(
                f"In {self.folder}, {', '.join(sorted(theirs))} would be overwritten, which gpuhet "
                "did not write. Rename that, or name another folder for the results."
            )

    def claim(self, names: Collection[str]) -> None:
        """Record outputs as ours, before they are written."""
        self.check_free(names)
        self._own(self.own_outputs().union(names))

    def _own(self, names: Iterable[str]) -> None:
        with replacing(self.directory / MARK_FILE) as draft:
            draft.write_text("\n".join(sorted(names)))

    def shard_path(self, name: str) -> Path:
        return self.directory / "shards" / f"{name}.h5"

    def _shard_names(self) -> list[str]:
        """Oldest first."""
        paths = (self.directory / "shards").glob("[0-9a-f]" * 32 + ".h5")
        return [path.stem for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns)]

    def contents(self) -> Contents | None:
        """The contents of the last finished run."""
        return self.finished() if (self.folder / RESULTS_FILE).is_file() else None

    def finished(self) -> Contents:
        """The contents of the last finished run, which there must be."""
        with open_record(results_file(self.folder), "results") as record:
            contents: Contents = record.read("contents")
        return contents

    def source(self) -> SourceRecord | None:
        if not (self.directory / SOURCE_FILE).is_file():
            return None
        with open_record(self.directory / SOURCE_FILE, "source") as record:
            found: SourceRecord = record.read("source")
        return found

    def save_source(self, source: SourceRecord) -> None:
        _write_durably(self.directory / SOURCE_FILE, record_bytes("source", source=source))

    def add_shard(self, content: bytes) -> str:
        """Save a shard, and return its name."""
        name = uuid.uuid4().hex
        with replacing(self.shard_path(name)) as draft:
            draft.write_bytes(content)
        return name

    def stored_fields(self, contents: Contents | None) -> dict[Place, StoredField]:
        """The fields of the last run and of any unfinished run since, oldest first."""
        inventory = contents.inventory if contents else {}
        found = {}
        for name in self._shard_names():
            try:
                (fields,) = read_shard(self.shard_path(name), "fields")
            except NewerFormatError:
                raise
            except (InputError, OSError, KeyError):
                continue  # a table's, or cut short by a power failure and so to be made again
            found.update({(name, i): fields[i] for i in inventory.get(name, range(len(fields)))})
        return found

    def inventory(self, places: list[Place]) -> dict[str, tuple[int, ...]]:
        """An inventory that keeps `places`, and gives up every other field now in the store."""
        kept: dict[str, tuple[int, ...]] = dict.fromkeys(self._shard_names(), ())
        for name, index in places:
            kept[name] += (index,)
        return kept

    def commit(
        self, results: Findings, contents: Contents, outputs: Mapping[str, Callable[[Path], Any]]
    ) -> None:
        """Replace the results and `outputs` together, then delete what they no longer need."""
        with ExitStack() as drafts:
            for name, write in outputs.items():
                write(drafts.enter_context(replacing(self.folder / name)))
            # The drafts are complete. A run that dies from here on leaves outputs missing, which
            # the next run writes, rather than outputs of two runs side by side.
            self.claim(outputs)
            with replacing(self.folder / RESULTS_FILE) as draft:
                _write_durably(draft, record_bytes("results", results=results, contents=contents))
                for name in self.own_outputs():
                    (self.folder / name).unlink(missing_ok=True)
        self._own(outputs)
        for name, kept in contents.inventory.items():
            if not kept:
                self.shard_path(name).unlink(missing_ok=True)
        if contents.table_shards:
            (self.directory / SOURCE_FILE).unlink(missing_ok=True)


def _write_durably(path: Path, content: bytes) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def open_store(folder: Path) -> Iterator[Store]:
    """Take a folder for writing. It is refused if it is in use, or others' files are in the way."""
    store = Store(folder)
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Name a folder for the results.")
    taken = store.directory.is_file() or any(store.directory.glob("*"))
    store.check_free([*OUTPUTS, store.directory.name] if taken and not store.exists() else OUTPUTS)
    made = [path for path in (store.directory, folder) if not path.exists()]
    store.directory.mkdir(parents=True, exist_ok=True)
    if not store.exists():
        (store.directory / MARK_FILE).touch()
    lock = filelock.FileLock(store.directory / LOCK_FILE, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"Another gpuhet run is using {folder}. Wait for it to end.") from None
    try:
        (store.directory / "shards").mkdir(exist_ok=True)
        for directory in (folder, store.directory, store.directory / "shards"):
            for draft in directory.glob(f"{DRAFT_PREFIX}*"):
                draft.unlink()
        yield store
    finally:
        lock.release()
        if made and not any(store.directory.rglob("*.h5")):  # refused input leaves nothing behind
            _remove_empty(store, made)


def _remove_empty(store: Store, made: list[Path]) -> None:
    for name in (MARK_FILE, LOCK_FILE):
        (store.directory / name).unlink(missing_ok=True)
    for directory in (store.directory / "shards", *made):
        if directory.is_dir() and not any(directory.iterdir()):
            directory.rmdir()


def results_file(folder: Path) -> Path:
    """The file that holds a folder's results, or an error that says why there is none."""
    path = folder / RESULTS_FILE
    if path.is_file():
        return path
    if path.parent.is_dir():
        raise InputError(f"The run in {folder} has not finished. Run it again to resume it.")
    raise InputError(f"{folder} is not a results folder: it has no {RESULTS_FILE}.")
