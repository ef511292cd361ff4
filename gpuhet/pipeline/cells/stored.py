"""Open the cells of a finished run."""

from typing import Any

import numpy as np

from gpuhet.pipeline.cells.base import Cells
from gpuhet.pipeline.cells.images import ImageCells, field_samples
from gpuhet.pipeline.cells.tables import StoredTable, TableCells
from gpuhet.store.findings import Findings
from gpuhet.store.folder import Store
from gpuhet.store.records import Contents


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
        from gpuhet.store.migration import with_samples

        contents = with_samples(store, contents, column, settings["controls"])
    return TableCells(
        samples=contents.metadata,
        analysed=contents.analysed,
        table=StoredTable(store, contents),
        population_column=column,
        **shared,
    )
