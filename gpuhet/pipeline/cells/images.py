"""The cell table of an image run, put together from its shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from gpuhet.analysis.arrays import Mask
from gpuhet.backend.device import get_backend
from gpuhet.backend.threads import parallel_map
from gpuhet.pipeline.cells.base import EXCLUDED, CellColumns, Cells, chunk_cells, held_cells
from gpuhet.store.records import Contents
from gpuhet.store.shards import read_shard

COMPONENT = "texture component"  # a family of the dictionary
CROP = "_crop"  # a column on request: the cell's place in its shard's crops, or -1
RATIO = "_nucleus_over_cytoplasm"
LENGTH_POWERS = {"micrometres": 1, "square micrometres": 2}


def field_samples(fields: pd.DataFrame, contents: Contents, features: pd.DataFrame) -> pd.DataFrame:
    """The columns that each field gives to its cells."""
    assert contents.placement is not None and contents.metadata is not None  # as images have
    names = fields[["plate", "well", "site", "time", "population"]].join(
        contents.placement[["control", "staining_set"]]
    )
    taken = [*names, *features.index, EXCLUDED]
    return names.join(contents.metadata.drop(columns=taken, errors="ignore"))


@dataclass(frozen=True, kw_only=True)
class ImageCells(Cells):
    placement: pd.DataFrame
    edge_cells: bool
    pixel_size: float | None
    fields: Mask | bool = True  # in a chunk, which fields it holds

    def chunks(self, n_columns: int) -> list[Cells]:
        before = np.cumsum(self.placement["cells"].to_numpy())
        if before[-1] <= held_cells(n_columns):
            return [self]
        number = before // chunk_cells(n_columns)
        return [replace(self, fields=number == one) for one in np.unique(number)]

    def columns(self, *, raw: bool = False) -> list[str]:
        hidden = ["identifier", COMPONENT if raw else "texture"]
        names = list(self.samples)
        after = names.index("population") + 1
        measured = self.features.index[~self.features["family"].isin(hidden)]
        return [*names[:after], "label", "on_edge", *names[after:], *measured]

    def by_shard(self, fields: Mask) -> Iterator[tuple[Path, list[tuple[int, int, slice]]]]:
        """Each shard's share of `fields`: their row, their index in it, and their cells there."""
        shards: dict[str, list[tuple[int, int, slice]]] = {}
        chosen = self.placement.loc[fields, ["shard", "index", "start", "cells"]]
        for row, shard, index, start, cells in chosen.itertuples():
            shards.setdefault(shard, []).append((row, index, slice(start, start + cells)))
        return ((self.store.shard_path(name), part) for name, part in shards.items() if name)

    def gain(self, marker: str) -> npt.NDArray[np.float32]:
        """What a marker's pixels are multiplied by, in each field."""
        if self.gains is None or marker not in self.gains.gains:
            return np.ones(len(self.samples), np.float32)
        by_plate = self.gains.gains[marker].reindex(self.samples["plate"])
        return np.asarray(by_plate.fillna(1.0), np.float32)

    def _rows(self, columns: Sequence[str], *, raw: bool, excluded: bool) -> CellColumns:
        """A ratio is worked out here, so that cells from before it was measured have it too."""
        from gpuhet.features.intensity import nucleus_over_cytoplasm

        ratios = {
            name: [name.removesuffix(RATIO) + f"_{part}_mean" for part in ("nucleus", "cytoplasm")]
            for name in columns
            if name.endswith(RATIO)
        }
        wanted = dict.fromkeys(part for name in columns for part in ratios.get(name, [name]))
        stored = [name for name in wanted if name not in ("label", "on_edge", CROP)]
        rows = self._stored(stored, raw, excluded or self.only is not None, any_column=bool(wanted))
        if (only := self.only) is not None:
            rows = CellColumns(
                {n: v[only] for n, v in rows.columns.items()}, rows.sample[only], None
            )
        for name, means in ratios.items():
            rows.columns[name] = nucleus_over_cytoplasm(*(rows.columns[mean] for mean in means))
        return rows

    def _stored(
        self, columns: Sequence[str], raw: bool, excluded: bool, *, any_column: bool
    ) -> CellColumns:
        """Read measured columns and texture components. What was not stained for is NaN."""
        from gpuhet.analysis.pca import project

        every_cell = excluded or self.edge_cells
        fields = (self.analysed | excluded) & self.fields
        counts = self.placement["cells"] - (0 if every_cell else self.placement["edge_cells"])
        counts = np.where(fields, counts, 0)
        ends = np.cumsum(counts)
        sample = np.repeat(np.arange(len(ends), dtype=np.int32), counts)
        if not (any_column or excluded):  # so no shard need be opened
            return CellColumns({}, sample, None)
        values = np.full((len(columns), ends[-1]), np.nan, np.float32)
        label, on_edge, crop = (np.empty(ends[-1], kind) for kind in (np.int64, bool, np.int32))

        place = {column: i for i, column in enumerate(columns)}
        described = self.features.loc[list(columns)]
        # A column in micrometres is its namesake in pixels, rescaled.
        lengths = np.array([LENGTH_POWERS.get(unit, 0) for unit in described["unit"]])
        origins = [c.rpartition("_")[0] if n else c for c, n in zip(columns, lengths, strict=True)]
        units = (self.pixel_size or 1.0) ** lengths
        markers = self.features["marker"].dropna().unique()
        gains = {m: self.gain(m) if not raw else np.ones(len(fields), np.float32) for m in markers}
        powers = {
            m: (described["gain_power"] * (described["marker"] == m)).to_numpy() for m in gains
        }
        sources = {marker: self._texture_sources(marker, place) for marker in markers}
        host = get_backend("cpu")  # the rows are here, and a field of them is not worth an upload

        def fill(shard: tuple[Path, list[tuple[int, int, slice]]]) -> None:
            path, members = shard
            wanted = "markers", "columns", "label", "on_edge", "crop"
            stained, names, *per_cell, measured = read_shard(
                path, *wanted, values=slice(None if columns else 0)
            )
            stored = {name: i for i, name in enumerate(names)}
            there = [i for i, name in enumerate(origins) if name in stored]
            measured = measured[[stored[origins[i]] for i in there]]
            textured = [marker for marker in stained if sources[marker][0]]
            texture: Any = read_shard(path, "texture")[0] if textured else None
            for row, _, span in members:
                kept = np.flatnonzero(every_cell | ~per_cell[1][span]) + span.start
                into = slice(ends[row] - counts[row], ends[row])
                label[into], on_edge[into], crop[into] = (part[kept] for part in per_cell)
                factor = np.prod([units, *(gains[m][row] ** powers[m] for m in stained)], axis=0)
                values[there, into] = measured.take(kept, 1) * factor[there, None].astype(
                    np.float32
                )
                for marker in textured:
                    targets, picks, projected = sources[marker]
                    block = texture[kept, stained.index(marker)] * gains[marker][row]
                    if projected:
                        block = project(host, self.texture[marker], block)
                    values[targets, into] = block[:, picks].T

        parallel_map(fill, self.by_shard(fields))
        named = dict(zip(columns, values, strict=True))
        left_out = ~self.analysed[sample] | (on_edge & (not self.edge_cells)) if excluded else None
        return CellColumns(
            named | {"label": label, "on_edge": on_edge, CROP: crop}, sample, left_out
        )

    def _texture_sources(
        self, marker: str, place: dict[str, int]
    ) -> tuple[list[int], list[int], bool]:
        """Locate the wanted columns of a marker's texture.

        Return their output rows, their places in its texture, and whether they are components.
        """
        of_marker = self.features[self.features["marker"] == marker]
        for family in (COMPONENT, "texture"):
            names = of_marker.index[of_marker["family"] == family]
            if picks := [i for i, name in enumerate(names) if name in place]:
                return [place[names[i]] for i in picks], picks, family != "texture"
        return [], [], False
