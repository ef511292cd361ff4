"""Take a large table to the store in batches of rows, and keep only an excerpt in memory.

Rows that agree in their text, and in all else that may describe a sample, are *alike*. The excerpt
has some of each kind, and stands for the table while its columns and design are worked out. A row
shard has the numbers that differ among alike rows, and for each row one of the excerpt like it.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuhet.core.columns import FIRST_ROWS, is_measurement, may_be_design, sample_columns, set_aside
from gpuhet.core.errors import InputError
from gpuhet.core.levels import MAX_LEVELS, is_constant_within, overview
from gpuhet.core.names import find_column, holds_names
from gpuhet.io.tables.guess.repeats import (
    COMPARED_COLUMNS,
    compared_rows,
    refuse_rows_by_channel,
    sum_cell_numbers,
)
from gpuhet.io.tables.roles import ROLES
from gpuhet.io.tables.table import Columns, length
from gpuhet.pipeline.cells.tables import first_rows, number_samples
from gpuhet.pipeline.progress import Progress
from gpuhet.store.folder import Store

ROWS_OF_A_KIND = 8  # on average: enough to see that a column varies among them
ROWS_OF_A_BATCH = 2000  # at least, where the kinds are few
MAX_PLANNED = 50  # levels of a dose, a time or a numbered replicate, within one batch


class Excerpt:
    """`named` are the columns that the settings give a role. Without a store nothing is saved."""

    def __init__(self, store: Store | None, named: Sequence[str], progress: Progress) -> None:
        self.store, self.named, self.progress = store, named, progress
        self.shards: list[str] = []
        self.rows = self.kept = 0  # of the table so far, and of the excerpt
        # The columns that only the row shards have: why each is no marker, or "".
        self.left_out: dict[str, str] = {}
        self.columns: dict[str, None] = {}  # all, in the files' order
        self.varying: set[str] = set()  # the columns that differ among alike rows
        self._channel_sums: list[pd.Series] = []

    def __call__(self, files: list[Iterator[Columns]], total: int) -> list[Columns]:
        """Each file's excerpt, given its batches and the rows of all."""
        excerpts = []
        with self.progress.stage("Reading the table") as report, ThreadPoolExecutor(1) as writer:
            saving: Future[None] = writer.submit(lambda: None)
            for batches in files:
                parts = []
                for batch in batches:
                    part, like, numbers = self._split(batch, total if len(files) > 1 else 0)
                    parts.append(part)
                    saving.result()  # so that only one batch waits in memory
                    saving = writer.submit(self._save, like, numbers)
                    report(self.rows / total)
                table = pa.concat_tables(parts or [pa.table({})], promote_options="default")
                excerpts.append(dict(zip(table.column_names, table.columns, strict=True)))
            saving.result()
        refuse_rows_by_channel(self._channel_sums)
        return excerpts

    def _save(self, like: Any, numbers: dict[str, Any]) -> None:
        if self.store:
            self.shards.append(self.store.add_row_shard(like, numbers))

    def _split(self, batch: Columns, compared: int) -> tuple[Any, Any, dict[str, Any]]:
        """A batch's excerpt, and what its row shard holds.

        `compared` counts the rows of several files, which are checked for the same cells.
        """
        numbers = {
            name: column.to_numpy()
            for name, column in batch.items()
            if pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
        }
        for name in self.left_out.keys() & batch.keys() - numbers.keys():
            if batch[name].null_count < len(batch[name]):
                raise InputError(f"Column {name!r} holds numbers in one file, and text in another.")
        table = pa.table({name: batch[name] for name in batch if name not in self.left_out})
        frame = table.to_pandas(split_blocks=True)
        self._channel_sums += sum_cell_numbers(frame)
        measured = next((numbers[name] for name in numbers if is_measurement(name)), None)
        kind = number_samples(frame, self._telling(frame, numbers))
        numbers = {
            name: values
            for name, values in numbers.items()
            if name in self.left_out or not is_constant_within(values, kind)
        }
        self.varying.update(numbers)
        self.columns |= dict.fromkeys(batch)

        first = first_rows(kind)
        share = max(ROWS_OF_A_KIND * len(first), ROWS_OF_A_BATCH) / length(batch)
        kept = np.random.default_rng(0).random(length(batch), np.float32) < share
        kept[first] = True
        if compared and measured is not None:
            kept |= compared_rows(measured, compared)
        if not self.rows:
            kept[:FIRST_ROWS] = True  # which show a column that counts the rows
            self.left_out = _plain_measurements(frame[list(numbers)])
            table = table.drop_columns(list(self.left_out))
        rows = np.flatnonzero(kept)
        like = (self.kept + np.searchsorted(rows, first)).astype(np.int32)[kind]
        self.rows, self.kept = self.rows + len(kind), self.kept + len(rows)
        return table.take(rows), like, numbers

    def _telling(self, frame: pd.DataFrame, numbers: dict[str, Any]) -> list[str]:
        """The columns in which alike rows agree. One too many only makes the excerpt longer."""
        named = [find_column(name, list(frame)) for name in (*ROLES, *self.named)]
        unmeasured = (name for name in frame if not is_measurement(name) or may_be_design(name))
        planned = [name for name in unmeasured if frame[name].nunique() <= MAX_PLANNED]
        text = [name for name in frame if name not in numbers or holds_names(name)]
        return list(dict.fromkeys([*filter(None, named), *text, *planned, *sample_columns(frame)]))


def _plain_measurements(frame: pd.DataFrame) -> dict[str, str]:
    """The columns that have too many values to be of the design: why each is no marker, or "".

    The first few stay in the excerpt, where they show whether two files hold the same cells.
    """
    look = pd.concat([frame.head(FIRST_ROWS), overview(frame)], ignore_index=True)
    names = [name for name in look if is_measurement(name) and not may_be_design(name)]
    names = [name for name in names[COMPARED_COLUMNS:] if look[name].nunique() > MAX_LEVELS]
    aside = set_aside(look[names]) if names else {}
    return {name: aside.get(name, "") for name in names}
