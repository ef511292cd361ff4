"""The results folder: its lock, its shards, and the step that replaces one run's results.

Shards never change once written, and `results.h5` names those it uses. So until that one file is
replaced, the earlier results stay whole, whatever a new run has added beside them.
"""

import os
import re
import shutil
import uuid
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import filelock

from gpuhet.core.errors import InputError
from gpuhet.core.files import DRAFT_PREFIX, replacing
from gpuhet.core.keys import content_key
from gpuhet.io.outputs import MARK_FILE, OUTPUTS, RESULTS_FILE, own_outputs
from gpuhet.store.codec import UnreadableError, open_record, record_bytes
from gpuhet.store.findings import Findings
from gpuhet.store.records import Contents, Place, SourceRecord, TableRecord
from gpuhet.store.shards import OF_ROWS, StoredField, read_row_shard, read_shard, write_row_shard

LOCK_FILE = "running.lock"
SOURCE_FILE = "source.h5"
PROVISIONAL = "provisional-"  # starts the name of an empty file that marks such a shard

SHARD_NAME = re.compile(r"[0-9a-f]{32}(?:-[0-9a-f]{8}|-rows)?")
OUTPUT_BLOCKS = 1 << 12  # 64 MB: all of any report or table of results


@dataclass(frozen=True)
class Inspection:
    """What a store's shards were found to hold."""

    # Of the last run and of any unfinished one since, oldest first.
    fields: dict[Place, StoredField]
    readable: tuple[str, ...]  # the shards of images that are whole
    unreadable: tuple[str, ...]  # those that the last run used, and that are damaged or gone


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
        return self.directory / "shards" / (name + (".arrow" if name.endswith(OF_ROWS) else ".h5"))

    def shard_names(self) -> list[str]:
        """Oldest first."""
        paths = (p for p in self.directory.glob("shards/*") if SHARD_NAME.fullmatch(p.stem))
        return [path.stem for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns)]

    def finished(self) -> tuple[Findings, Contents]:
        """The last finished run, which there must be."""
        with open_record(results_file(self.folder), "results") as record:
            return record.read("results"), record.read("contents")

    def contents(self) -> Contents:
        """The contents of the last finished run, without reading its findings."""
        with open_record(results_file(self.folder), "results") as record:
            contents: Contents = record.read("contents")
        return contents

    def source(self) -> SourceRecord | TableRecord | None:
        """What is known of the source; None if that is nothing, or cannot be read."""
        with suppress(UnreadableError), open_record(self.directory / SOURCE_FILE, "source") as file:
            source: SourceRecord | TableRecord = file.read("source")
            return source
        return None

    def save_source(self, source: SourceRecord | TableRecord) -> None:
        _write_durably(self.directory / SOURCE_FILE, record_bytes("source", source=source))

    def add_shard(self, content: bytes, *, provisional: bool = False) -> str:
        """Save a shard, and return its name, which ends in its checksum.

        One that is `provisional`, as the copy of a table is, stays only if the run is committed.
        """
        name = f"{uuid.uuid4().hex}-{zlib.crc32(content):08x}"
        with self._new_shard(name, provisional) as draft:
            draft.write_bytes(content)
        return name

    def add_row_shard(self, like: Any, numbers: Mapping[str, Any]) -> str:
        """As `write_row_shard`. It is provisional, so a crash cannot leave a part of it in use."""
        with self._new_shard(name := uuid.uuid4().hex + OF_ROWS, provisional=True) as draft:
            write_row_shard(draft, like, numbers)
        return name

    def _new_shard(self, name: str, provisional: bool) -> AbstractContextManager[Path]:
        if provisional:
            self.shard_path(name).with_name(PROVISIONAL + name).touch()
        return replacing(self.shard_path(name))

    def settle_provisional(self, *, keep: bool) -> None:
        for mark in self.directory.glob(f"shards/{PROVISIONAL}*"):
            if not keep:
                self.shard_path(mark.name.removeprefix(PROVISIONAL)).unlink(missing_ok=True)
            mark.unlink()

    def copy_cells_of(self, other: "Store") -> None:
        """Take another store's shards and source, to analyse them in another way."""
        for name in set(other.shard_names()).difference(self.shard_names()):
            with replacing(self.shard_path(name)) as draft:
                shutil.copy2(other.shard_path(name), draft)
        if source := other.source():
            self.save_source(source)

    def is_whole(self, name: str) -> bool:
        """Whether a shard opens, and has its checksum if it was written since the last run."""
        path, results = self.shard_path(name), self.folder / RESULTS_FILE
        checksum = name.partition("-")[2]
        with suppress(OSError, UnreadableError):
            if name.endswith(OF_ROWS):
                return bool(read_row_shard(path, (), slice(0)))
            with open_record(path, None):
                vouched = results.exists() and path.stat().st_mtime_ns < results.stat().st_mtime_ns
                return vouched or not checksum or zlib.crc32(path.read_bytes()) == int(checksum, 16)
        return False

    def inspect(self, contents: Contents | None) -> Inspection:
        """Read which fields the shards of images hold."""
        inventory = contents.inventory if contents else {}
        stored: dict[Place, StoredField] = {}
        readable = []
        for name in filter(self.is_whole, self.shard_names()):
            with suppress(UnreadableError):  # a table's shard, for one
                (fields,) = read_shard(self.shard_path(name), "fields")
                stored |= {(name, i): fields[i] for i in inventory.get(name, range(len(fields)))}
                readable.append(name)
        used = {name for name, kept in inventory.items() if kept}
        lost = used.difference(readable, contents.table_shards if contents else ())
        return Inspection(stored, tuple(readable), tuple(sorted(lost)))

    def has_outputs(self, contents: Contents, names: Iterable[str]) -> bool:
        """Whether these files are as the last run wrote them."""
        return all(
            content_key(self.folder / name, OUTPUT_BLOCKS) == contents.outputs.get(name)
            for name in names
        )

    def commit(
        self,
        results: Findings,
        contents: Contents,
        outputs: Mapping[str, Callable[[Path], Any]],
        *,
        table: TableRecord | None,
        keep_earlier: bool,
    ) -> None:
        """Replace the results and `outputs` together, then delete the shards that they give up.

        `table` is the record of a table's copy, which is the source only from now on. Earlier
        results that could not be read are kept under another name, if `keep_earlier`.
        """
        with ExitStack() as drafts:
            written = {}
            for name, write in outputs.items():
                write(draft := drafts.enter_context(replacing(self.folder / name)))
                written[name] = content_key(draft, OUTPUT_BLOCKS)
            contents = replace(contents, outputs=written, folder=str(self.folder))
            # The drafts are complete. A run that dies from here on leaves outputs missing, which
            # the next run writes, rather than outputs of two runs side by side.
            self.claim(outputs)
            with replacing(self.folder / RESULTS_FILE) as draft:
                _write_durably(draft, record_bytes("results", results=results, contents=contents))
                self.settle_provisional(keep=True)
                if keep_earlier:
                    kept_as = self.directory / f"damaged-results-{uuid.uuid4().hex[:8]}.h5"
                    (self.folder / RESULTS_FILE).rename(kept_as)
                for name in self.own_outputs():
                    (self.folder / name).unlink(missing_ok=True)
        self._own(outputs)
        if table:
            self.save_source(table)
        for name, kept in contents.inventory.items():
            if not kept:
                self.shard_path(name).unlink(missing_ok=True)


def make_inventory(known: Iterable[str], kept: Iterable[Place]) -> dict[str, tuple[int, ...]]:
    """An inventory that gives up all but the `kept` fields of the `known` shards.

    A shard that is in neither is left alone: what could not be read is never deleted.
    """
    inventory: dict[str, tuple[int, ...]] = dict.fromkeys(known, ())
    for name, index in kept:
        inventory[name] = (*inventory.get(name, ()), index)
    return inventory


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
        store.settle_provisional(keep=False)  # of a run that was killed
        yield store
    finally:
        store.settle_provisional(keep=False)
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
