"""Take a large file's measurements to the store one by one, so that it is never in memory."""

from collections.abc import Callable

import pandas as pd

from gpuhet.backend.threads import parallel_map
from gpuhet.core.columns import FIRST_ROWS, set_aside
from gpuhet.core.levels import MAX_LEVELS, comparable, is_constant_within, overview
from gpuhet.pipeline.cells.tables import number_samples
from gpuhet.pipeline.progress import Progress
from gpuhet.store.folder import Store
from gpuhet.store.shards import table_shards


class Spill:
    """The columns that went straight to the store. Without a store they are only looked at."""

    def __init__(self, store: Store | None, progress: Progress) -> None:
        self.store, self.progress = store, progress
        self.shards: dict[str, str] = {}  # by column
        self.reasons: dict[str, str] = {}  # why each is no marker, or ""

    def __call__(
        self, cells: pd.DataFrame, names: list[str], read: Callable[[str], pd.Series]
    ) -> dict[str, pd.Series]:
        """Store the columns that differ from cell to cell, and give back the others.

        Those may be part of the design, which the text of `cells` shows.
        """
        samples = number_samples(cells, list(cells.select_dtypes("category")))
        looks: dict[str, pd.Series] = {}

        def take(name: str) -> pd.Series | None:
            column = read(name)
            look = pd.concat([column.head(FIRST_ROWS), overview(column)], ignore_index=True)
            if look.nunique() <= MAX_LEVELS or is_constant_within(comparable(column), samples):
                return column
            if self.store:
                (self.shards[name],) = map(self.store.add_shard, table_shards(column.to_frame()))
            looks[name] = look
            report(len(looks) / len(names))
            return None

        with self.progress.stage("Reading the table") as report:
            left = dict(zip(names, parallel_map(take, names), strict=True))
        stored = [name for name in names if name in looks]
        aside = set_aside(pd.DataFrame({name: looks[name] for name in stored})) if stored else {}
        self.reasons = {name: aside.get(name, "") for name in stored}
        return {name: column for name, column in left.items() if column is not None}

    def abandon(self, store: Store) -> None:
        """Take back what was stored, since the run has failed."""
        for shard in list(self.shards.values()):
            store.shard_path(shard).unlink()
