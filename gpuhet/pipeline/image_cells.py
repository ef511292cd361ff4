"""The cell table of an image run, put together from its shards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from gpuhet.analysis.normalise.gains import PlateGains
from gpuhet.analysis.pca import Pca, project
from gpuhet.backend.device import get_backend
from gpuhet.backend.threads import parallel_map
from gpuhet.store.folder import Store
from gpuhet.store.shards import read_shard

Mask = npt.NDArray[np.bool_]

LENGTH_POWERS = {"micrometres": 1, "square micrometres": 2}


def component_columns(marker: str, pca: Pca) -> list[str]:
    return [f"{marker}_texture_pc{number:02}" for number in range(1, len(pca.components) + 1)]


@dataclass(frozen=True)
class Rows:
    """Some of a run's cells, in order of field and label."""

    values: pd.DataFrame
    field: npt.NDArray[np.int32]  # the row of `Results.fields`
    label: npt.NDArray[np.int64]
    on_edge: Mask
    crop: npt.NDArray[np.int32]  # the place in its shard's crops, or -1


@dataclass(frozen=True)
class ImageCells:
    """The stored cells, and the gains and components that turn them into those analysed."""

    store: Store
    fields: pd.DataFrame
    placement: pd.DataFrame
    metadata: pd.DataFrame
    features: pd.DataFrame  # the dictionary
    edge_cells: bool
    pixel_size: float | None
    gains: PlateGains | None = None
    texture: dict[str, Pca] = field(default_factory=dict)

    @property
    def analysed(self) -> Mask:
        """The fields whose cells are analysed."""
        return np.asarray(self.fields["status"] == "ok")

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
            return np.ones(len(self.fields), np.float32)
        by_plate = self.gains.gains[marker].reindex(self.fields["plate"])
        return np.asarray(by_plate.fillna(1.0), np.float32)

    def rows(
        self,
        columns: Sequence[str],
        *,
        raw: bool = False,
        excluded: bool = False,
    ) -> Rows:
        """Read measured `columns` and texture components. What was not stained for is NaN."""
        every_cell = excluded or self.edge_cells
        fields = np.ones(len(self.fields), bool) if excluded else self.analysed
        counts = self.placement["cells"] - (0 if every_cell else self.placement["edge_cells"])
        counts = np.where(fields, counts, 0)
        ends = np.cumsum(counts)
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
            parts = read_shard(path, "markers", "columns", "values", "label", "on_edge", "crop")
            stained, names, measured, *per_cell = parts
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
                values[there, into] = measured[:, kept] * factor[there, None].astype(np.float32)
                for marker in textured:
                    targets, picks, projected = sources[marker]
                    block = texture[kept, stained.index(marker)] * gains[marker][row]
                    if projected:
                        block = project(host, self.texture[marker], block)
                    values[targets, into] = block[:, picks].T

        parallel_map(fill, self.by_shard(fields))
        table = pd.DataFrame(values.T, columns=list(columns), copy=False)
        return Rows(
            table, np.repeat(np.arange(len(ends), dtype=np.int32), counts), label, on_edge, crop
        )

    def _texture_sources(
        self, marker: str, place: dict[str, int]
    ) -> tuple[list[int], list[int], bool]:
        """Where a marker's wanted texture goes, which statistics or components it is, and which."""
        own = self.features[self.features["marker"] == marker]
        for family in ("texture component", "texture"):
            names = own.index[own["family"] == family]
            if picks := [i for i, name in enumerate(names) if name in place]:
                return [place[names[i]] for i in picks], picks, family != "texture"
        return [], [], False

    def names(self) -> dict[str, pd.Series]:
        """The columns that say which field a cell is in, with a row for each field."""
        names = {
            name: self.fields[name] for name in ("plate", "well", "site", "time", "population")
        }
        names |= {name: self.placement[name] for name in ("control", "staining_set")}
        taken = {*names, *self.features.index, "excluded"}
        return names | {name: column for name, column in self.metadata.items() if name not in taken}

    def table(self, rows: Rows) -> pd.DataFrame:
        """The cells of `rows` after their names, of which the text is categorical."""
        front: dict[str, Any] = {}
        for name, column in self.names().items():
            coded = column if column.dtype.kind in "biuf" else column.astype("category")
            front[name] = coded.array.take(rows.field)
            if name == "population":
                front |= {"label": rows.label, "on_edge": rows.on_edge}
        return pd.DataFrame(front | dict(rows.values.items()), copy=False)
