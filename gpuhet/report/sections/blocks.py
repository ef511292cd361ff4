"""What a section of the page is made of."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

MAX_TABLE_ROWS = 50_000  # the CSV files of the results folder hold the rest


class Link(NamedTuple):
    """Picking a row, or a mark, shows in another view the choice that these columns name."""

    view: str
    headings: tuple[str, ...]


@dataclass(frozen=True)
class View:
    """Charts, galleries and sentences: a list, or dictionaries of lists, one for each menu.

    A `Scatter` in their place brings the choices of its three menus.
    """

    choices: Any
    menus: tuple[str, ...] = ()
    guide: str = ""  # how to read it
    printed: bool = False  # whether paper gets the first menu's other entries too
    id: str = ""
    opens: Link | None = None

    def __bool__(self) -> bool:
        return bool(self.choices) if self.menus else any(self.choices)


@dataclass(frozen=True)
class PageTable:
    """A table that can be searched."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[Any]]
    opens: Link | None = None

    @classmethod
    def of(
        cls, title: str, table: pd.DataFrame, headings: dict[Any, str], opens: Link | None = None
    ) -> "PageTable":
        """The columns of `table` that have `headings`, less those that are empty."""
        if len(table) > MAX_TABLE_ROWS:
            title += f" (the first {MAX_TABLE_ROWS:,} of {len(table):,})"
        table = table.reindex(columns=list(headings)).head(MAX_TABLE_ROWS)
        cells = table.replace([float("inf"), -float("inf")], None).to_numpy(object, na_value="")
        filled = (cells != "").any(axis=0)
        shown = [headings[name] for name in table.columns[filled]]
        return cls(title, shown, cells[:, filled].tolist(), opens)

    def __bool__(self) -> bool:
        return bool(self.rows)


@dataclass(frozen=True)
class Fold:
    """Blocks that stay closed until they are asked for."""

    title: str
    blocks: Sequence["Block"]

    def __bool__(self) -> bool:
        return any(self.blocks)


Block: TypeAlias = str | View | PageTable | Fold | None  # text says how to read the others


@dataclass(frozen=True)
class Section:
    """The evidence for one answer."""

    title: str
    blocks: Sequence[Block]
    notes: Sequence[str] = ()  # of its analysis
