"""Parquet, which is also what CytoTable and pycytominer write."""

from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gpuhet.io.tables.table import Columns, Reading, Table, from_numpy, header_name, places

# Values decoded at a time: a few tens of megabytes, however wide or long the table is.
_BATCH_VALUES = 1 << 22
_BUFFER_BYTES = 1 << 16  # with a buffer, pages are read as they are needed, not a row group at once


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
        texts = [f.name for f in chosen.values() if f.type in (pa.string(), pa.large_string())]
        rows = metadata.num_rows
        with pq.ParquetFile(
            path,
            metadata=metadata,
            read_dictionary=texts,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
        ) as file:
            if rows * len(chosen) <= _BATCH_VALUES:
                table = file.read([field.name for field in chosen.values()])
                return {name: table[field.name] for name, field in chosen.items()}
            return _in_batches(file, chosen, rows)

    numeric = (pa.types.is_floating(f.type) or pa.types.is_integer(f.type) for f in fields)
    return Table(names, read, frozenset(compress(names, numeric)))


def _in_batches(file: Any, fields: dict[str, Any], rows: int) -> Columns:
    """Decode floats straight into their final arrays, so that the table is in memory only once."""
    floats = {
        name: np.empty(rows, field.type.to_pandas_dtype())
        for name, field in fields.items()
        if pa.types.is_floating(field.type)
    }
    chunks: dict[str, list[Any]] = {name: [] for name in fields if name not in floats}
    size = min(rows, max(1, _BATCH_VALUES // len(fields)))
    start = 0
    for batch in file.iter_batches(size, columns=[field.name for field in fields.values()]):
        stop = start + batch.num_rows
        for name, field in fields.items():
            values = batch[field.name]
            if name in floats:
                floats[name][start:stop] = values.to_numpy(zero_copy_only=False)
            else:
                chunks[name].append(values)
        start = stop
    return {
        name: from_numpy(floats[name]) if name in floats else pa.chunked_array(chunks[name])
        for name in fields
    }
