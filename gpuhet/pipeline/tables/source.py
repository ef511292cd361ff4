"""A cell table as a source: its samples, and the copy of it that the store keeps."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from gpuhet.analysis.design.cells import telling_columns
from gpuhet.analysis.design.structure import combine
from gpuhet.core.annotated import is_anndata
from gpuhet.core.columns import DESIGN, set_aside
from gpuhet.core.errors import InputError
from gpuhet.core.keys import make_key
from gpuhet.core.levels import comparable, is_constant_within
from gpuhet.core.names import find_column
from gpuhet.core.notes import Notes
from gpuhet.experiment.design import ON_REQUEST, Assignment, Samples, overrules
from gpuhet.io.anndata import h5ad_bytes
from gpuhet.pipeline.analyses.questions import SourceColumns
from gpuhet.pipeline.cells.tables import StoredTable, TableCells, first_rows, number_samples
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.source import Measured, Source, counted
from gpuhet.pipeline.tables.copy import load_table
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import IMAGE_OPTIONS, Settings
from gpuhet.store.folder import Store, make_inventory
from gpuhet.store.records import Contents, TableRecord
from gpuhet.store.shards import OF_ROWS, table_shards


class TableSource(Source):
    def __init__(
        self,
        settings: Settings,
        frame: pd.DataFrame | None,
        earlier: EarlierResults,
        notes: Notes,
    ) -> None:
        # Saved settings name the families of features, whose default differs between releases.
        of_images = (name for name in IMAGE_OPTIONS if name != "features")
        if unused := [n for n in of_images if getattr(settings, n) != getattr(Settings, n)]:
            raise InputError(
                f"{unused[0]} is a setting for images, and the source is a cell table."
            )
        self.settings, self.earlier = settings, earlier
        self.anndata = h5ad_bytes(frame) if is_anndata(frame) else None
        in_memory = self.anndata or frame
        self.table, self.record = load_table(settings, in_memory, earlier, notes)
        notes.add(*self.record.attrs.get("notes", ()))
        self.skipped = tuple(self.record.attrs.get("skipped", ()))
        self.table.attrs = dict(self.record.attrs)  # also if stored
        if settings.layer != self.table.attrs.get("layer", [None])[0]:
            raise InputError("layer needs an AnnData or an .h5ad file as the source.")
        self.state_labels = find_column(settings.states or "", list(self.table))
        self.set_aside = set_aside(self.table)
        self.set_aside |= {name: why for name, why in self.record.left_out.items() if why}
        numeric = self._columns_of("fiu")
        self.measurements = [c for c in numeric if self.set_aside.get(c, "constant") == "constant"]
        for name in self.record.varying:  # which an excerpt may be too short to show
            if self.set_aside.get(name) == "constant":
                del self.set_aside[name]
        self.sample_columns = self._sample_columns()
        if unsure := [name for name in self.sample_columns if name in self.record.varying]:
            raise InputError(
                f"In this large table, {unsure[0]!r} seems to tell samples apart, but not in all "
                "of its rows. Name its role, as with --block, or give it as text."
            )
        self.samples = self._find_samples()

    def _columns_of(self, kinds: str) -> list[str]:
        """By NumPy's letters for their types. Those that an excerpt leaves out are numbers."""
        found = {name: dtype.kind for name, dtype in self.table.dtypes.items()}
        return [name for name in self.record.columns or found if found.get(name, "f") in kinds]

    def _without_states(self) -> pd.DataFrame:
        """The user's states are no part of the design, nor is a copy that was named population."""
        table, labels = self.table, self.state_labels
        if labels is None or find_column(labels, self.settings.population):
            return table
        dropped = {labels, *["population"] * table[labels].equals(table.get("population"))}
        return pd.DataFrame({c: table[c] for c in table if c not in dropped}, copy=False)

    def _sample_columns(self) -> tuple[str, ...]:
        """The columns that tell one sample from another."""
        named = overrules(self.settings)
        names = telling_columns(self._without_states(), named, self.settings.exclude_populations)
        return tuple(sorted(names, key="file".__eq__))  # how the rows were filed matters least

    def _find_samples(self) -> Samples:
        """A row for each sample, with the columns that all of its cells agree on."""
        table, attrs = self._without_states(), self.record.attrs
        sample = number_samples(table, self.sample_columns, natural=True)
        first = first_rows(sample)
        per_cell = [*self.sample_columns, *self.measurements, *self.record.varying]
        others = table.columns.difference(per_cell, sort=False)
        shared = [name for name in others if is_constant_within(comparable(table[name]), sample)]
        columns = [*self.sample_columns, *shared]
        samples = table.iloc[first][columns].reset_index(drop=True)
        samples = samples.astype({c: object for c in columns if samples[c].dtype.kind == "O"})
        files = attrs.get("files", {})
        if "file" in samples:
            samples["path"] = samples["file"].map(lambda label: files.get(label, label))
        elif len(files) == 1:
            samples["path"] = next(iter(files.values()))
        text_columns = tuple(c for c, dtype in table.dtypes.items() if dtype.kind not in "biuf")
        from_files = bool(attrs.get("population_from_files"))
        return Samples(
            samples,
            named_for_files=from_files,
            may_be_moved=True,
            text_columns=text_columns,
            are_wells="well" in samples and len(samples) == len(table),
        )

    def describe(self) -> list[str]:
        table = self.table
        rows = self.record.attrs.get("rows", len(table))
        places = (name for name in ("plate", "well", "site") if name in table)
        return [
            counted("Tables", (Path(path).name for path, _, _ in self.record.stamps)),
            f"{'Rows, one a well' if self.samples.are_wells else 'Cells'}: {rows:,}",
            *(counted(f"{name.title()}s", table[name].dropna().unique()) for name in places),
            counted("Measurements", self.measurements),
            counted("Columns of text", self.samples.text_columns),
        ]

    def offer(self, design: Assignment, features: pd.DataFrame | None = None) -> SourceColumns:
        features = pd.DataFrame(
            {"meaning": "A column of the table", "unit": "", "family": "table", "marker": None},
            pd.Index(self._columns_of("biuf"), name="column"),
        ).assign(gain_power=1, clustered=False)
        populations = combine(design.samples["population"])
        if len(self.table) == len(populations) > 2 * populations.max() and self.samples.are_wells:
            for name in self.measurements:  # what all replicates share was given, not measured
                column = self.table.get(name)
                if column is not None and is_constant_within(comparable(column), populations):
                    self.set_aside.setdefault(name, DESIGN)
        designing = {*self.set_aside, *design.samples, self.state_labels}
        return SourceColumns(
            features=features,
            markers={name: [name] for name in self.measurements if name not in designing},
            labels=tuple(dict.fromkeys([*design.samples, *self.table.columns])),
            set_aside=self.set_aside,
        )

    def measure(
        self, design: Assignment, store: Store, workers: Callable[[], Workers], progress: Progress
    ) -> Measured:
        record, before = self.record, self.earlier
        if all(name.endswith(OF_ROWS) for name in record.shards):  # no columns are stored yet
            shards = table_shards(self.table, self.anndata)
            added = (store.add_shard(shard, provisional=True) for shard in shards)
            record = replace(record, shards=(*record.shards, *added))
        features = self.offer(design).features
        self.anndata = None
        self.table = self.table.iloc[:0].copy()  # from here on, the cells come from the store

        superseded = (
            [*store.inspect(before.contents).readable] if self.settings.drop_missing else []
        )
        superseded += before.source.shards if isinstance(before.source, TableRecord) else ()
        superseded += before.contents.table_shards if before.contents else ()
        in_table = self.samples.table
        given = [
            name
            for name, values in design.samples.items()
            if name in ("plate", "population", "control") or not values.equals(in_table.get(name))
        ]
        left_out = design.unmapped.mask(design.excluded, ON_REQUEST)
        contents = Contents(
            inventory=make_inventory(superseded, [(name, 0) for name in record.shards]),
            settings={},
            platemap=None,
            metadata=design.samples[given],
            table_shards=record.shards,
            table_stamps=record.stamps,
            sample_columns=self.sample_columns,
            natural_order=True,
            table_columns=record.columns,
            analysed=np.asarray(left_out == ""),
        )
        cells = TableCells(
            store=store,
            samples=contents.metadata,
            analysed=contents.analysed,
            features=features,
            table=StoredTable(store, contents),
            population_column=design.population_column,
        )
        names = [Path(path).name for path, _, _ in record.stamps]
        inputs = {
            "source": ", ".join(names[:3]) + ", ..." * (len(names) > 3) or "a table in memory",
            "files": len(names),
            "bytes": sum(size for _, size, _ in record.stamps),
            "population column": design.population_column,
        }
        sizes_and_times = [stamp[1:] for stamp in record.stamps]
        key = make_key(
            names,
            sizes_and_times,
            record.content_keys,
            self.settings.compensate,
            self.settings.layer,
            self.sample_columns,
        )
        fields = pd.DataFrame(columns=["plate", "well", "site", "status", "reason"])
        return Measured(cells, key, contents, self.settings, fields, left_out, inputs, record)
