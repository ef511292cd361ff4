"""Put the cells on one scale: plates by their controls, and texture by its components."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Codes
from gpuhet.analysis.design.result import Design
from gpuhet.analysis.design.structure import levels_of
from gpuhet.core.keys import make_key
from gpuhet.core.notes import Note, Notes
from gpuhet.pipeline.analyses.memory import KeptAnalyses
from gpuhet.pipeline.analyses.reference import Reference
from gpuhet.pipeline.cells.base import SAMPLE, Cells
from gpuhet.pipeline.cells.draw import draw_cells
from gpuhet.pipeline.cells.gate import parse_gates
from gpuhet.pipeline.cells.images import ImageCells
from gpuhet.pipeline.cells.tables import TableCells
from gpuhet.pipeline.cells.texture import fit_texture, with_components
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.source import Measured
from gpuhet.settings import Settings
from gpuhet.store.shards import read_shard

if TYPE_CHECKING:
    from gpuhet.analysis.normalise.result import PlateGains


def normalise(
    measured: Measured,
    columns: list[str],
    design: Design,
    reference: Reference,
    memory: KeptAnalyses,
    notes: Notes,
    progress: Progress,
    device: str,
) -> tuple[Cells, str]:
    """Return the cells as they are analysed, and the key of their names and values.

    Of a table, only `columns` are normalised.
    """
    cells, settings = measured.cells, measured.settings
    replicates = levels_of(design.samples, design.sample_key)
    names = cells.samples.filter(["plate", "well", "population", "control"])
    method = (settings.normalisation, replicates)
    inputs = (measured.key, names, cells.analysed, method, reference.key)
    plates = cells.samples["plate"].nunique() if "plate" in cells.samples else 0
    controlled = (cells.samples["control"] & cells.analysed).any()
    if settings.normalisation != "none" and not controlled and (plates > 1 or reference.gains):
        which = f"the {plates} plates are" if plates > 1 else "the plate is"
        notes.add(
            Note(
                f"No control cells are named and analysed, so {which} not normalised.",
                "no controls",
            )
        )

    def gains() -> PlateGains | None:
        if settings.normalisation == "none" or not controlled or not columns:
            return None
        if isinstance(cells, ImageCells):
            return _gains_from_pixels(cells, reference.gains)
        assert isinstance(cells, TableCells)
        progress.say("Comparing the controls")
        return _gains_from_cells(cells, columns, replicates, settings, reference.gains)

    def texture() -> dict[str, Any]:
        return reference.texture or (
            fit_texture(cells, device) if isinstance(cells, ImageCells) else {}
        )

    of_table = () if isinstance(cells, ImageCells) else columns
    cells = replace(cells, gains=memory.answer("gains", (inputs, of_table), gains))
    components = memory.answer("texture", inputs, texture)
    features = with_components(cells.features, components)
    cells = replace(cells, texture=components, features=features, where=settings.where)
    gated = cells.samples.filter(
        items=[gate.column for gate in parse_gates(settings.where, cells.columns())]
    )
    return cells, make_key(inputs, settings.where, gated if gated.size else None)


def _gains_from_pixels(cells: ImageCells, reference: PlateGains | None) -> PlateGains:
    """The gains that equalise the pixels inside the control cells."""
    from gpuhet.analysis.normalise.gains import gains_from_histograms

    plates, populations, controls = (
        cells.samples[name].to_numpy() for name in ("plate", "population", "control")
    )
    pooled: dict[tuple[str, str], dict[str, Any]] = defaultdict(lambda: defaultdict(int))
    counted: dict[tuple[str, str], dict[str, int]] = defaultdict(lambda: defaultdict(int))
    stained: set[tuple[str, str]] = set()
    for path, members in cells.by_shard(cells.analysed):
        markers, histograms = read_shard(path, "markers", "histograms")
        for row, index, span in members:
            stained.update((plates[row], marker) for marker in markers)
            if controls[row]:
                for marker, counts in zip(markers, histograms[index], strict=True):
                    pooled[plates[row], marker][populations[row]] += counts.astype(np.int64)
                    counted[plates[row], marker][populations[row]] += span.stop - span.start
    return gains_from_histograms(pooled, sorted(stained), cells=counted, reference=reference)


def _gains_from_cells(
    cells: TableCells,
    columns: list[str],
    replicates: Codes,
    settings: Settings,
    reference: PlateGains | None,
) -> PlateGains:
    """What makes the control cells of a table's plates alike."""
    from gpuhet.analysis.normalise.tables import normalise_to_controls

    draw = draw_cells(cells, columns, favoured=cells.samples["control"].to_numpy(bool))
    table = draw.read([SAMPLE, "population", "control", *columns], raw=True)
    sample = table[SAMPLE].to_numpy()
    plates = cells.plates(sample)
    named = {"plate": pd.Categorical.from_codes(plates.codes, plates.names)}
    named[SAMPLE] = replicates[sample]
    return normalise_to_controls(
        pd.DataFrame(dict(table.items()) | named, copy=False),
        columns,
        well=SAMPLE,
        method="gain" if settings.normalisation == "gain" else "quantiles",
        reference=reference,
    )
