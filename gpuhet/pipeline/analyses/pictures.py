"""Keep what a report shows of the images and of the single cells, since it has neither at hand."""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from gpuhet.analysis.arrays import Rows
from gpuhet.analysis.design.structure import joined
from gpuhet.analysis.scale import find_cofactor
from gpuhet.analysis.table import numeric_column
from gpuhet.experiment.joining import texts
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.cells.base import SAMPLE
from gpuhet.pipeline.cells.images import CROP, ImageCells
from gpuhet.pipeline.images.estimates import pick_all_over
from gpuhet.pipeline.progress import OnProgress
from gpuhet.report.ranking import in_dose_order, leading_curves
from gpuhet.store.findings import Picture, Pictures
from gpuhet.store.shards import read_shard, read_viewed

if TYPE_CHECKING:
    from gpuhet.analysis.effects.result import Effects
    from gpuhet.analysis.subpopulations.model import SubpopulationModel

Crops = npt.NDArray[np.uint8]

OUTLINED_FIELDS = 6
THUMBNAILS = 48
GALLERY_CELLS = 10  # per subpopulation
DOSE_CELLS = 6  # per dose
PICTURED_SERIES = 12
CANDIDATES = 20_000  # cells with a crop that are assigned, enough to meet rare subpopulations
SAMPLED_MARKERS = 64
SCATTER_CELLS = 2000
LEVEL_CELLS = 100_000  # in all, for the populations' mean levels ...
LEVEL_CELLS_EACH = (100, 1000)  # ... but between these many of each


def choose_pictures(study: Study, options: dict[str, Any], report: OnProgress) -> Pictures:
    """`Findings.pictures`."""
    sampled = _sample_cells(study)
    if not isinstance(cells := study.cells, ImageCells):
        return Pictures((), {}, {}, **sampled)
    placement, fields = cells.placement, cells.samples
    model, effects = study.answers["model"], study.answers["effects"]

    def picture(row: int, *parts: str, **slices: Any) -> Picture:
        place = "{plate}/{well}/{site}, {population}".format_map(fields.iloc[row]).lstrip("/")
        shard = cells.store.shard_path(placement["shard"][row])
        return Picture(place, *read_shard(shard, "markers", *parts, **slices))

    # One field of each population that has one, spread from the controls to the highest doses.
    shown = {path.stem: read_viewed(path) for path, _ in cells.by_shard(cells.analysed)}
    viewed = np.flatnonzero(cells.analysed & (placement["index"] == placement["shard"].map(shown)))
    places = fields.iloc[viewed].groupby("population", observed=True).indices
    order = in_dose_order(list(map(str, places)), effects)
    # Taking turns among a population's fields meets its several plates and staining sets.
    rows = [int(viewed[places[name][turn % len(places[name])]]) for turn, name in enumerate(order)]
    rows += [row for row in viewed.tolist() if row not in rows][
        : max(OUTLINED_FIELDS - len(rows), 0)
    ]
    excluded = np.flatnonzero(~cells.analysed & (placement["shard"] != ""))[:THUMBNAILS].tolist()
    cropped = np.random.default_rng(0).permutation(np.flatnonzero(study.table[CROP] >= 0))
    return Pictures(
        tuple(picture(row, "view", "outlines") for row in pick_all_over(rows, OUTLINED_FIELDS)),
        {row: picture(row, thumbnails=placement["index"][row]) for row in excluded},
        _galleries(study, cells, model, cropped[:CANDIDATES]) if model and len(cropped) else {},
        _dose_crops(study, cells, effects, cropped) if effects else {},
        **sampled,
    )


def _sample_cells(study: Study) -> dict[str, Any]:
    """`Pictures.cells`, `levels` and `raw_levels`."""
    markers = list(study.questions.markers.items())[:SAMPLED_MARKERS]
    columns = {marker: its_columns[0] for marker, its_columns in markers}
    if not columns:
        return {}
    samples, of_cell = study.design.samples, study.table[SAMPLE].to_numpy()
    names = {name: texts(samples, name) for name in ("plate", "population")}
    unit_of_sample, units = pd.MultiIndex.from_frame(pd.DataFrame(names)).factorize()
    counts = np.bincount(unit_of_sample, np.bincount(of_cell, minlength=len(samples)))
    wanted = np.clip(LEVEL_CELLS // np.count_nonzero(counts), *LEVEL_CELLS_EACH)
    chances = (wanted / counts.clip(1))[unit_of_sample].astype(np.float32)
    rng = np.random.default_rng(0)
    rows = np.flatnonzero(rng.random(len(of_cell), np.float32) < chances[of_cell])
    unit = unit_of_sample[of_cell[rows]]

    def sample(table: pd.DataFrame) -> pd.DataFrame:
        values = {name: numeric_column(table, column)[rows] for name, column in columns.items()}
        return pd.DataFrame(values, dtype=float).replace([np.inf, -np.inf], np.nan)

    analysed = sample(study.table)
    cofactors = analysed.apply(lambda values: find_cofactor(values.to_numpy()))
    scaled = np.arcsinh(analysed / cofactors)
    centre, sd = scaled.mean(), scaled.std().replace(0, 1)

    def levels(transformed: pd.DataFrame) -> pd.DataFrame:
        means = (transformed.groupby(unit).mean() - centre) / sd
        return means.set_axis(units[means.index].set_names(list(names))).astype(np.float32)

    unusual = study.answers["populations"].query("unusual").index
    typical = np.flatnonzero(~units.get_level_values(1).isin(unusual)[unit])
    shown = analysed.iloc[rng.permutation(typical)[:SCATTER_CELLS]].reset_index(drop=True)
    kept = {"cells": shown, "levels": levels(scaled)}
    if study.cells.gains is not None and study.cells.gains.changed.any(axis=None):
        raw = sample(study.cells.read(list(dict.fromkeys(columns.values())), raw=True))
        kept["raw_levels"] = levels(np.arcsinh(raw / cofactors))
    return kept


def _stain(cells: ImageCells, column: Hashable) -> str:
    """The stain that shows a feature: its own, or for a shape the nuclear one."""
    stains = cells.features["marker"].dropna()
    return str(stains.get(column, stains.iloc[0]))


def _crops(study: Study, cells: ImageCells, stain: str, lots: list[Rows]) -> list[Crops]:
    """The crops of some lots of cells on one grey scale, or none if no cell has the stain."""
    crop, field = study.table[CROP].to_numpy(), study.table[SAMPLE].to_numpy()
    wanted, gain = np.concatenate(lots), cells.gain(stain)
    shards = cells.placement["shard"].to_numpy()[field[wanted]]
    pixels = {}
    for name in set(shards):
        path = cells.store.shard_path(name)
        markers, stored, scales = read_shard(path, "markers", "crops", "crop_scales")
        for cell in wanted[shards == name] if stain in markers else ():
            place = crop[cell], markers.index(stain)
            pixels[cell] = stored[place] * (scales[place] * gain[field[cell]])
    if not pixels:
        return []
    side = next(iter(pixels.values())).shape
    top = max(float(np.quantile(list(pixels.values()), 0.998)), 1e-30)
    stacks = (np.reshape([pixels[c] for c in lot if c in pixels], (-1, *side)) for lot in lots)
    return [np.minimum(stack * (255 / top), 255).astype(np.uint8) for stack in stacks]


def _galleries(
    study: Study, cells: ImageCells, model: SubpopulationModel, candidates: Rows
) -> dict[str, tuple[Crops, ...]]:
    assigned, galleries = model.assign(study.table.iloc[candidates], check=False), {}
    for marker, fit in model.fits.items():
        labels = assigned[marker].to_numpy(int, na_value=-1)
        lots = [candidates[labels == k][:GALLERY_CELLS] for k in range(fit.k)]
        if crops := _crops(study, cells, _stain(cells, fit.columns[0]), lots):
            galleries[marker] = tuple(crops)
    return galleries


def _dose_crops(
    study: Study, cells: ImageCells, effects: Effects, candidates: Rows
) -> dict[str, tuple[str, dict[float, Crops]]]:
    if effects.doses.empty:
        return {}
    design = study.design.design
    replicate_of_field = joined(map(design.text, design.wells), "/", len(design))
    given = effects.doses.join(effects.replicates["name"], on="replicate")
    field, pictured = study.table[SAMPLE].to_numpy()[candidates], {}
    for curve in leading_curves(effects).head(PICTURED_SERIES).itertuples():
        lots = {
            dose: candidates[pd.Index(replicate_of_field).isin(names)[field]][:DOSE_CELLS]
            for dose, names in given[given["series"] == curve.series].groupby("dose")["name"]
        }
        stain = _stain(cells, curve.feature)
        if lots and (crops := _crops(study, cells, stain, list(lots.values()))):
            pictured[curve.series] = stain, dict(zip(lots, crops, strict=True))
    return pictured
