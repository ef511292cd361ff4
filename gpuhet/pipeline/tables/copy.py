"""Choose between a table and the store's copy of it, which may be the only one."""

import zlib
from dataclasses import replace
from functools import partial
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd

from gpuhet import __version__
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError
from gpuhet.core.files import file_stamp
from gpuhet.core.keys import content_key, make_key
from gpuhet.core.names import doubts_about, listed
from gpuhet.core.notes import Notes
from gpuhet.experiment.design import overrules
from gpuhet.io.anndata import read_in_memory
from gpuhet.io.sources import table_format
from gpuhet.io.tables.dataframe import tidy_table
from gpuhet.io.tables.read import read_table, table_files
from gpuhet.pipeline.cells.gate import parse_gates
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.tables.excerpt import Excerpt
from gpuhet.settings import Settings
from gpuhet.store.records import TableRecord
from gpuhet.store.shards import read_table_shards, table_shard_columns

KEY_BLOCKS = 1 << 11  # all of a file of up to 32 MB, and an even sample of a larger one
COMPARED_CELLS = 1000  # of a table in memory, to tell an edited one from an unrelated one
SPARE_COLUMNS = 64  # besides the named ones: a panel is copied whole, and a transcriptome is not
REPLACE = "Name another folder for the results, or forget those cells with --drop-missing."


def load_table(
    settings: Settings,
    frame: pd.DataFrame | bytes | None,
    earlier: EarlierResults,
    notes: Notes,
) -> tuple[pd.DataFrame, TableRecord]:
    """Return the table and its record, which names the shards that the store has of it.

    `frame` is a table in memory: a DataFrame, or an AnnData as the bytes of its file.
    """
    stored = earlier.source if isinstance(earlier.source, TableRecord) else None
    roles = (*settings.population, *settings.within, *settings.replicate, *settings.block)
    text = sorted(
        {name for name in (*roles, settings.classes, settings.series, settings.states) if name}
    )
    measured = _named_columns(settings)
    read = partial(
        read_table,
        text=text,
        measured=measured,
        spare=SPARE_COLUMNS,
        compensate=settings.compensate,
        layer=settings.layer,
    )
    if frame is not None:
        if isinstance(frame, bytes):
            table, reading = read_in_memory(frame, read), f"{zlib.crc32(frame):08x}"
        else:
            table, reading = tidy_table(frame, text), ""
        keys = tuple(make_key(table[[name]]) for name in table)
        record = TableRecord((), (), (), keys, reading, dict(table.attrs))
        is_same = stored and (stored.content_keys, stored.reading) == (keys, reading)
        if stored and is_same and _is_whole(stored, earlier):
            return table, stored
        if stored and not settings.drop_missing and _lost(stored, record):
            _refuse_unless_edited(table, keys, stored, earlier, settings)
            notes.add(
                "This table takes the place of the earlier version of it that was stored here."
            )
        return table, record
    if not settings.source:
        return _stored_copy(stored, earlier)

    named = ["control", *text, *overrules(settings).columns]
    remembered = stored is not None and earlier.is_source(settings.source)
    files = _list_files(settings, may_have_gone=remembered and not settings.drop_missing)
    record = TableRecord(
        source=tuple(map(str, settings.source)),
        shards=(),
        stamps=tuple((str(path), *file_stamp(path)) for path in files),
        content_keys=tuple(content_key(path, KEY_BLOCKS) for path in files),
        reading=make_key(__version__, named, measured, settings.compensate, settings.layer),
    )
    if stored and not settings.drop_missing and (lost := _lost(stored, record)):
        if not remembered or not _identities(record, stored) <= _identities(stored, record):
            raise InputError(
                f"{settings.out} holds the only copy of the cells of {listed(lost, 3)}. {REPLACE}"
            )
        compensated = (
            earlier.contents.settings.get("compensate", True) if earlier.contents else None
        )
        if compensated not in (None, settings.compensate) and any(
            table_format(Path(name)) in ("fcs", None) for name in lost
        ):
            raise InputError(f"compensate needs the files again, and {listed(lost, 3)} has gone.")
        notes.add(f"The table {listed(lost, 3)} has gone, so its stored copy is used.")
        return _stored_copy(stored, earlier)
    origin = attrgetter("source", "stamps", "content_keys", "reading")
    if stored and origin(stored) == origin(record) and _is_whole(stored, earlier):
        return _stored_copy(stored, earlier)
    # A sample sheet that lies among the tables is not one of them.
    beside = settings.platemap and any(map(settings.platemap.is_relative_to, settings.source))
    source = files if beside and settings.platemap in table_files(settings.source) else None
    excerpt = Excerpt(earlier.store, named, Progress(settings.progress))
    table = read(source or settings.source, excerpt=excerpt)
    if not excerpt.rows:
        return table, replace(record, attrs=dict(table.attrs))
    added = [name for name in table if name not in excerpt.columns]
    columns = [name for name in excerpt.columns if name in table or name in excerpt.left_out]
    remarks = (*table.attrs["notes"], *doubts_about(columns, "the header"))
    return table, replace(
        record,
        attrs=table.attrs | {"rows": excerpt.rows, "notes": remarks},
        shards=tuple(excerpt.shards),
        columns=(*added, *columns),
        left_out=excerpt.left_out,
        varying=tuple(sorted(excerpt.varying)),
    )


def _list_files(settings: Settings, *, may_have_gone: bool) -> list[Path]:
    def listing(paths: tuple[Path, ...]) -> list[Path]:
        return [path for path in table_files(paths) if path != settings.platemap]

    try:
        return listing(settings.source)
    except InputError:
        if not may_have_gone:
            raise
    # What is left must be read again or be unchanged, which `load_table` checks.
    left = tuple(path for path in settings.source if path.is_file())
    return listing(left) if left else []


def _named_columns(settings: Settings) -> list[str] | None:
    """The only columns that must hold numbers; None for all measurements."""
    markers = (settings.markers or {}).items()
    named = [column for name, columns in markers for column in (name, *columns)]
    others = (*(settings.subtype_features or ()), *(settings.state_markers or ()))
    if not named or any("*" in column for column in (*named, *others)):
        return None
    return [
        *named,
        *others,
        *(gate.column for gate in parse_gates(settings.where) if gate.is_order),
    ]


def _identities(record: TableRecord, other: TableRecord) -> set[object]:
    """What tells files apart whatever they are called: their content, if both records have it."""
    if record.content_keys and other.content_keys:
        return set(record.content_keys)
    return {stamp[1:] for stamp in record.stamps}


def _lost(stored: TableRecord, new: TableRecord) -> list[str]:
    """The names of the files whose cells would be nowhere if `new` replaced `stored`."""
    if not stored.stamps:
        return ["a table in memory"]
    kept, reread = _identities(new, stored), {path for path, _, _ in new.stamps}
    keys = stored.content_keys or [None] * len(stored.stamps)
    return [
        Path(path).name
        for (path, size, time), key in zip(stored.stamps, keys, strict=True)
        if path not in reread
        and not kept & {key, (size, time)}
        and file_stamp(Path(path)) != (size, time)
    ]


def _is_whole(stored: TableRecord, earlier: EarlierResults) -> bool:
    return earlier.store is not None and all(map(earlier.store.is_whole, stored.shards))


def _stored_copy(
    stored: TableRecord | None, earlier: EarlierResults
) -> tuple[pd.DataFrame, TableRecord]:
    if stored is None or earlier.store is None or not _is_whole(stored, earlier):
        raise InputError(
            "The table has gone, and the store's copy of it cannot be read. Restore either, or "
            "check the permissions of store/shards. Nothing was changed."
        )
    paths = list(map(earlier.store.shard_path, stored.shards))
    return read_table_shards(paths, list(table_shard_columns(paths))), stored


def _refuse_unless_edited(
    table: pd.DataFrame,
    keys: tuple[str, ...],
    stored: TableRecord,
    earlier: EarlierResults,
    settings: Settings,
) -> None:
    """A table in memory may replace an earlier one that it shares some measured cells with."""
    if not stored.stamps:
        if not _is_whole(stored, earlier):
            return  # a copy that cannot be read is left where it is
        same = [name for name, key in zip(table, keys, strict=True) if key in stored.content_keys]
        if measurement_columns(table[same]):
            return
        before, _ = _stored_copy(stored, earlier)
        fewer, more = sorted((table, before), key=len)
        for name in fewer.select_dtypes("floating").columns.intersection(more.columns):
            values = fewer[name].dropna().unique()[:COMPARED_CELLS]
            values = values[values != np.round(values)]  # counts recur in any table
            if len(values) and more[name][more[name].isin(values)].nunique() > len(values) / 2:
                return
    raise InputError(f"{settings.out} holds the only copy of other cells. {REPLACE}")
