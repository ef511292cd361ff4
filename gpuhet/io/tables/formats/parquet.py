"""Parquet, which is also what CytoTable and pycytominer write."""

from collections.abc import Iterable, Iterator
from itertools import chain, compress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gpuhet.core.files import naming
from gpuhet.core.names import header_name
from gpuhet.io.tables.table import Columns, Reading, Table, places

_AT_ONCE = 1 << 22  # values; more are read a column at a time, so that they are in memory only once
BATCH_VALUES = 1 << 24  # rows x columns in one batch of a large file; each batch becomes a shard


def open_table(path: Path, reading: Reading) -> Table:
    """Open a Parquet file."""
    with pq.ParquetFile(path) as file:
        metadata, schema = file.metadata, file.schema_arrow
    # pandas saves an index without a name as __index_level_0__.
    fields = [f for f in schema if not f.name.startswith("__index_level_")]
    fields = [field for field in fields if not pa.types.is_nested(field.type)]
    names = [header_name(field.name) for field in fields]

    def read(wanted: list[str]) -> Columns:
        chosen = {name: fields[place] for name, place in places(names, wanted).items()}
        if (batch := reading.batches.get(path)) is not None:
            return {name: batch[field.name] for name, field in chosen.items()}
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=_texts(fields)) as file:
            if metadata.num_rows * len(chosen) <= _AT_ONCE:
                table = file.read([field.name for field in chosen.values()])
                return {name: table[field.name] for name, field in chosen.items()}
            return {name: file.read([field.name])[0] for name, field in chosen.items()}

    numeric = (pa.types.is_floating(f.type) or pa.types.is_integer(f.type) for f in fields)
    return Table(names, read, frozenset(compress(names, numeric)))


def count_rows(path: Path) -> int:
    return int(pq.read_metadata(path).num_rows)


def read_in_batches(
    path: Path, table: Table, needed: set[str], reading: Reading
) -> Iterator[Columns]:
    """The `needed` columns of `table`, which is this file's with its roles and constants added."""
    wanted, schema = [name for name in table.columns if name in needed], pq.read_schema(path)
    unread = set(table.columns).difference(needed)
    names = [name for name in schema.names if header_name(name) not in unread]
    options: dict[str, Any] = {"read_dictionary": _texts(schema), "pre_buffer": False}
    options["buffer_size"] = 8 * BATCH_VALUES // len(names)  # or a whole row group is read at once
    with naming(path), pq.ParquetFile(path, **options) as file:
        size, left, held = max(BATCH_VALUES // len(names), 1), file.metadata.num_rows, []
        # Batches that straddled the file's row groups would come in two pieces, and be copied.
        groups = (file.iter_batches(size, [group], names) for group in range(file.num_row_groups))
        for batch in chain.from_iterable(groups):
            held.append(batch)
            left -= len(batch)
            if 2 * sum(map(len, held)) > size or not left:
                reading.batches[path], held = pa.Table.from_batches(held), []
                yield table.read(wanted)
    reading.batches.pop(path, None)


def _texts(fields: Iterable[Any]) -> list[str]:
    return [field.name for field in fields if field.type in (pa.string(), pa.large_string())]
