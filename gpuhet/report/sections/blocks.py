"""What a section of the page is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pandas as pd

from gpuhet.report.drawing.chart import Chart, Gallery
from gpuhet.store.findings import Findings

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
class Listing:
    """A table of the page."""

    title: str
    headings: list[str]
    rows: list[list[Any]]

    def __bool__(self) -> bool:
        return bool(self.rows)


Block: TypeAlias = str | View | Listing | None  # text says how to read the others


@dataclass(frozen=True)
class Section:
    """The evidence for one answer."""

    title: str
    blocks: Sequence[Block]
    highlights: Sequence[
        Chart | Gallery | None
    ] = ()  # for the first screen, if its answer is the first
    notes: Sequence[str] = ()


def listing(title: str, table: pd.DataFrame, headings: dict[str, str]) -> Listing:
    """The columns of `table` that have `headings`, less those that are empty."""
    if len(table) > MAX_TABLE_ROWS:
        title += f" (the first {MAX_TABLE_ROWS} of {len(table):,})"
    table = table[list(headings)].head(MAX_TABLE_ROWS).astype(object)
    table = table.loc[:, (table.notna() & (table != "")).any()]
    return Listing(title, [headings[name] for name in table.columns], table.to_numpy().tolist())


def notes_of(results: Findings, *analyses: Any) -> list[str]:
    """The run's notes that these analyses made."""
    made = {note for analysis in analyses if analysis for note in analysis.notes}
    return [note for note in results.notes if note in made]
