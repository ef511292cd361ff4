"""What earlier runs left in a results folder."""

from dataclasses import dataclass
from pathlib import Path

from gpuhet.core.notes import Notes
from gpuhet.io.outputs import RESULTS_FILE
from gpuhet.store.codec import UnreadableError
from gpuhet.store.findings import Findings
from gpuhet.store.folder import Store
from gpuhet.store.records import Contents, SourceRecord, TableRecord


@dataclass(frozen=True)
class EarlierResults:
    """Each part is None if it is not there, or cannot be read."""

    store: Store | None = None
    findings: Findings | None = None
    contents: Contents | None = None
    source: SourceRecord | TableRecord | None = None  # may be of an unfinished run since
    damaged: bool = False  # whether there are results that cannot be read

    @property
    def source_paths(self) -> tuple[str, ...]:
        """The source as it was given."""
        given = self.contents.settings.get("source", ()) if self.contents else ()
        given = self.source.source if self.source else given
        return (given,) if isinstance(given, str) else tuple(given)

    def is_source(self, paths: tuple[Path, ...]) -> bool:
        """Whether these are the paths that the stored cells came from."""
        return len(paths) == len(self.source_paths) and all(
            map(self.is_same_place, paths, self.source_paths)
        )

    def is_same_place(self, path: Path, stored: object) -> bool:
        """Whether `path` is the stored one, or is where that went along with the results."""
        if not isinstance(stored, str):
            return False
        if self.store and self.contents and path != Path(stored):
            return path == self.contents.moved(stored, self.store.folder)
        return path == Path(stored)


def recall_earlier(store: Store, notes: Notes) -> EarlierResults:
    findings, contents, damaged = None, None, False
    if (store.folder / RESULTS_FILE).is_file():
        try:
            findings, contents = store.finished()
        except UnreadableError:
            damaged = True
            notes.add("The earlier results could not be read, so every analysis was done again.")
    source = store.source()
    if contents and contents.table_shards not in ((), getattr(source, "shards", None)):
        paths = EarlierResults(contents=contents).source_paths
        shards, stamps = contents.table_shards, contents.table_stamps
        source = TableRecord(paths, shards, stamps, columns=contents.table_columns)
    return EarlierResults(store, findings, contents, source, damaged)
