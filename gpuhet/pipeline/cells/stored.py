"""Open the cells of a finished run."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.core.names import as_name
from gpuhet.core.notes import Notes
from gpuhet.experiment.joining import find_entries, sample_names
from gpuhet.experiment.platemap import CHANNEL, control_flags
from gpuhet.pipeline.cells.base import Cells
from gpuhet.pipeline.cells.images import ImageCells, field_samples
from gpuhet.pipeline.cells.tables import StoredTable, TableCells, first_rows, number_samples
from gpuhet.store.findings import Findings
from gpuhet.store.folder import Store
from gpuhet.store.records import Contents
from gpuhet.store.shards import read_table_shards


def open_cells(store: Store, findings: Findings, contents: Contents) -> Cells:
    settings = findings.settings
    shared: dict[str, Any] = {
        "store": store,
        "features": findings.features,
        "where": settings.get("where", ()),
        "gains": findings.gains,
    }
    if not contents.table_shards:
        return ImageCells(
            samples=field_samples(findings.fields, contents, findings.features),
            analysed=np.asarray(findings.fields["status"] == "ok"),
            placement=contents.placement,
            edge_cells=settings["edge_cells"],
            pixel_size=settings.get("pixel_size"),
            texture=findings.texture,
            **shared,
        )
    column = findings.provenance["inputs"]["population column"]
    if contents.metadata is None:
        contents = _with_samples_of_format_1(store, contents, column, settings["controls"])
    return TableCells(
        samples=contents.metadata,
        analysed=contents.analysed,
        table=StoredTable(store, contents.table_shards, contents.sample_columns),
        population_column=column,
        **shared,
    )


def _with_samples_of_format_1(
    store: Store, contents: Contents, column: str, controls: list[str]
) -> Contents:
    """Format 1 kept a table's plate map and not its samples, so they follow from its own rules."""
    paths = [store.shard_path(name) for name in contents.table_shards]
    table = read_table_shards(paths, ["plate", "well", "control", column])
    keys = tuple(table.columns)
    samples = table.iloc[first_rows(number_samples(table, keys))].reset_index(drop=True)
    given = pd.DataFrame(index=samples.index)
    if (platemap := contents.platemap) is not None:
        entries = platemap.reindex(find_entries(samples, platemap, {}, Notes()))
        described = [c for c in platemap if c not in ("plate", "well") and CHANNEL not in c]
        given = entries[described].reset_index(drop=True)
    samples = samples.assign(**given)
    names = sample_names(samples) if column == "well" else samples[column].astype(object)
    given["population"] = pd.Series(names).map(as_name, na_action="ignore")
    given["control"] = given["population"].isin(controls)
    if "control" in samples and not controls:
        given["control"] = control_flags(samples["control"])
    if "plate" in samples:
        given["plate"] = samples["plate"]
    analysed = np.ones(len(samples), bool)
    return replace(contents, metadata=given, sample_columns=keys, analysed=analysed)
