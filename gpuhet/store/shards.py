"""Shards: the raw measurements of a few wells, or some columns or rows of a cell table."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
import pyarrow as pa

from gpuhet.io.images.fields import Field
from gpuhet.store.codec import UnreadableError, open_record, record_bytes

Stamps = tuple[tuple[str, int, int], ...]  # each file's path, size and modification time
OF_ROWS = "-rows"  # ends the name of a row shard
TABLE_SHARD_VALUES = 1 << 23  # a shard is made in memory, so a large table is cut up


@dataclass(frozen=True)
class StoredField:
    """A measured field, and all that its measurements depend on."""

    field: Field
    stamps: Stamps
    recipe: str  # a digest of the settings and frozen estimates
    start: int  # its first cell in the shard
    cells: int
    edge_cells: int
    quality: dict[str, float]
    pixel_types: dict[str, str]  # by marker
    content_keys: tuple[str, ...] = ()  # of the files in `stamps`; format 1 has none


@dataclass(frozen=True)
class Shard:
    """Measurements as made, before plate normalisation, and the pictures that a report needs."""

    fields: tuple[StoredField, ...]
    markers: tuple[str, ...]  # the nuclear marker first
    columns: tuple[str, ...]
    values: npt.NDArray[np.float32]  # (columns, cells): all but texture
    texture: npt.NDArray[np.float32]  # (cells, markers, 324 or 0)
    label: npt.NDArray[np.int64]  # (cells,)
    on_edge: npt.NDArray[np.bool_]  # (cells,)
    histograms: npt.NDArray[np.int32]  # (fields, markers, bins) of the pixels inside cells
    crop: npt.NDArray[np.int32]  # (cells,): the cell's place in `crops`, or -1
    crops: npt.NDArray[np.uint8]  # (crops, markers + 1, y, x); the last plane has the outlines
    crop_scales: npt.NDArray[np.float32]  # (crops, markers): grey levels per step of `crops`
    thumbnails: npt.NDArray[np.uint8]  # (fields, markers, y, x)
    viewed: int  # the field that `view` shows
    view: npt.NDArray[np.uint8]  # (markers, y, x): the middle of a field
    outlines: npt.NDArray[np.uint8]  # (y, x), over `view`

    def to_bytes(self) -> bytes:
        return record_bytes("shard", **vars(self))


def read_shard(path: Path, *parts: str, **slices: Any) -> list[Any]:
    """Read whole `parts` of a shard, then a slice of each array named as a keyword."""
    with open_record(path, "shard") as record:
        whole = [
            record.read(part)
            if part in ("fields", "markers", "columns")
            else record.array(part)[()]
            for part in parts
        ]
        return whole + [record.array(part)[index] for part, index in slices.items()]


def read_viewed(path: Path) -> int:
    """The field that a shard's view shows. In format 1 it is the first."""
    with open_record(path, "shard") as record:
        return int(record.read("viewed")) if "viewed" in record.file else 0


def table_shards(table: pd.DataFrame, anndata: bytes | None = None) -> Iterator[bytes]:
    """Cut a cell table into shards of whole columns. One more keeps its AnnData, if any."""
    step = max(TABLE_SHARD_VALUES // len(table), 1)
    for start in range(0, table.shape[1], step):
        part = table.iloc[:, start : start + step]
        yield record_bytes("table shard", columns=tuple(part.columns), table=part)
    if anndata:
        content = np.frombuffer(anndata, np.uint8)
        yield record_bytes("table shard", columns=(), table=pd.DataFrame(), anndata=content)


def write_row_shard(path: Path, like: Any, numbers: Mapping[str, npt.NDArray[Any]]) -> None:
    """Some rows of a large table: for each, a row of the excerpt like it, and its own numbers.

    It is an Arrow file, which is written and read without a copy, and on several threads at once.
    """
    batch = pa.record_batch([like, *numbers.values()], ["", *numbers])
    with pa.OSFile(str(path), "w") as file, pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)


def read_row_shard(path: Path, names: Collection[str], rows: Any) -> tuple[Any, dict[str, Any]]:
    """Some `rows` of what was written, with those of the `names` that it has."""
    try:
        batch = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
    except (OSError, pa.ArrowException) as error:
        raise UnreadableError(f"{path} has gone, is damaged or may not be read.") from error
    wanted = set(names)
    places = {name: place for place, name in enumerate(batch.schema.names) if name in wanted}
    return batch[0].to_numpy()[rows], {
        name: batch[i].to_numpy()[rows] for name, i in places.items()
    }


def read_anndata_shard(path: Path) -> bytes | None:
    """The AnnData in memory that a table came from, if it did. `path` is its last shard."""
    with open_record(path, "table shard") as record:
        return bytes(record.array("anndata")[()].data) if "anndata" in record.file else None


def read_table_shards(paths: Sequence[Path], columns: Sequence[str]) -> pd.DataFrame:
    """Those of the `columns` that a stored table has, in that order."""
    places = table_shard_columns(paths)
    names = [name for name in columns if name in places]
    stored = dict(read_table_columns(places, names, slice(None)))
    return pd.DataFrame({name: stored[name] for name in names}, copy=False)


def table_shard_columns(paths: Sequence[Path]) -> dict[str, tuple[Path, int]]:
    """A stored table's columns, each with its shard and its place there."""
    places: dict[str, tuple[Path, int]] = {}
    for path in (path for path in paths if not path.stem.endswith(OF_ROWS)):
        with open_record(path, "table shard") as record:
            places |= {name: (path, place) for place, name in enumerate(record.read("columns"))}
    return places


def read_table_columns(
    places: Mapping[str, tuple[Path, int]], names: Iterable[str], rows: slice
) -> Iterator[tuple[str, Any]]:
    """Some rows of the columns of these `names`, a shard at a time."""
    for path, group in groupby(sorted(set(names), key=places.__getitem__), lambda n: places[n][0]):
        wanted = list(group)
        with open_record(path, "table shard") as record:
            columns = record.columns("table", [places[name][1] for name in wanted], rows)
        yield from zip(wanted, columns, strict=True)
