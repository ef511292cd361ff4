"""What a store remembers of its source and of its last run, beside the findings."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from gpuhet.store.shards import Stamps

Place = tuple[str, int]  # a shard's name, and a field's position in it


@dataclass(frozen=True)
class SourceRecord:
    """What is known of the images, kept so that later runs need not see them all again."""

    source: str
    listing: dict[str, Any]  # the Listing but for its fields
    # Frozen estimates, by what they are of. A flat field of None leaves its channel as it is.
    diameters: dict[str, float] = field(default_factory=dict)
    flat_fields: dict[str, Any] = field(default_factory=dict)
    # By estimate, the content keys of the fields that it was made from, by the fields' names.
    bases: dict[str, dict[str, str]] = field(default_factory=dict)


@dataclass(frozen=True)
class TableRecord:
    """The store's copy of a cell table, and what it was read from."""

    source: tuple[str, ...]  # as given; none for a DataFrame
    shards: tuple[str, ...]
    stamps: Stamps  # of its files
    content_keys: tuple[str, ...] = ()  # of each file, or of the DataFrame
    reading: str = ""  # the key of the options that it was read with
    attrs: dict[str, Any] = field(default_factory=dict)  # as `read_table` gives them
    # Of a large table, whose shards hold its rows and an excerpt:
    columns: tuple[str, ...] = ()  # all, in order
    left_out: dict[str, str] = field(default_factory=dict)  # see `Excerpt.left_out`
    varying: tuple[str, ...] = ()  # see `Excerpt.varying`


@dataclass(frozen=True)
class Contents:
    """Where a run's cells are, and what its analyses and files were made from."""

    # For every shard that the run saw, its fields that are still of use.
    inventory: dict[str, tuple[int, ...]]
    settings: dict[str, Any]  # as given; the findings have them as resolved
    platemap: pd.DataFrame | None
    # Of images, in the rows of `Findings.fields`: shard ("" if none), index, start, cells,
    # edge_cells, staining_set and control.
    placement: pd.DataFrame | None = None
    # For each sample, the columns that its cells are given: the plate map's, for one.
    metadata: pd.DataFrame | None = None
    table_shards: tuple[str, ...] = ()
    table_stamps: Stamps = ()
    sample_columns: tuple[str, ...] = ()  # those of a table that tell its samples apart
    natural_order: bool = False  # of those samples; before format 3, that of their first rows
    table_columns: tuple[str, ...] = ()  # of a large table, as in `TableRecord`
    analysed: Any = None  # for each of a table's samples, whether its cells are analysed
    fingerprint: str = ""  # the key of all that the results depend on
    analyses: dict[str, tuple[str, str]] = field(default_factory=dict)  # key, and why it failed
    outputs: dict[str, str] = field(default_factory=dict)  # the content key of each file
    folder: str = ""  # where the results were, so that a move of the whole project can be followed

    def moved(self, path: str | Path, folder: Path) -> Path:
        """Where a stored path is, if it has gone along with the results to `folder`."""
        return (
            (folder / os.path.relpath(path, self.folder)).resolve() if self.folder else Path(path)
        )
