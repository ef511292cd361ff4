"""What a section of the page is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeAlias

import pandas as pd

from gpuhet.report.drawing.chart import Chart

MAX_TABLE_ROWS = 500  # the CSV files of the results folder hold the rest


@dataclass(frozen=True)
class View:
    """Charts, galleries and sentences: a list, or dictionaries of lists, one for each menu."""

    choices: Any
    menus: tuple[str, ...] = ()
    heading: str = ""
    guide: str = ""  # how to read it
    printed: bool = False  # whether paper gets every entry of the first menu
    id: str = ""

    def __bool__(self) -> bool:
        return bool(self.choices) if self.menus else any(self.choices)


@dataclass(frozen=True)
class PageTable:
    """A table of the page."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, title: str, table: pd.DataFrame, headings: dict[str, str]) -> "PageTable":
        """The columns of `table` that have `headings`, less those that are empty."""
        if len(table) > MAX_TABLE_ROWS:
            title += f" (the first {MAX_TABLE_ROWS} of {len(table):,})"
        cells = (
            table.reindex(columns=list(headings)).head(MAX_TABLE_ROWS).to_numpy(object, na_value="")
        )
        filled = (cells != "").any(axis=0)
        return cls(title, list(compress(headings.values(), filled)), cells[:, filled].tolist())

    def __bool__(self) -> bool:
        return bool(self.rows)


Block: TypeAlias = str | View | PageTable | None  # text says how to read the others


@dataclass(frozen=True)
class Section:
    """The evidence for one answer."""

    title: str
    blocks: Sequence[Block]
    highlights: Sequence[Chart | None] = ()  # for the first screen
    notes: Sequence[str] = ()  # of its analysis
