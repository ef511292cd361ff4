"""Parquet, which is also what CytoTable and pycytominer write."""

from itertools import compress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gpuhet.core.names import header_name
from gpuhet.io.tables.table import Columns, Reading, Table, places

_AT_ONCE = 1 << 22  # values; more are read a column at a time, so that they are in memory only once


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
        with pq.ParquetFile(path, metadata=metadata, read_dictionary=texts) as file:
            if metadata.num_rows * len(chosen) <= _AT_ONCE:
                table = file.read([field.name for field in chosen.values()])
                return {name: table[field.name] for name, field in chosen.items()}
            return {name: file.read([field.name])[0] for name, field in chosen.items()}

    numeric = (pa.types.is_floating(f.type) or pa.types.is_integer(f.type) for f in fields)
    return Table(names, read, frozenset(compress(names, numeric)))
