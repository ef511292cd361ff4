"""Keep what a report shows of the images and of the single cells, since it has neither at hand."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from gpuhet.analysis.arrays import Rows
from gpuhet.analysis.design.structure import joined
from gpuhet.analysis.scale import find_cofactor, on_scale
from gpuhet.analysis.table import numeric_column
from gpuhet.backend.threads import parallel_map
from gpuhet.experiment.joining import texts
from gpuhet.pipeline.analyses.cell_map import map_cells
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.cells.base import SAMPLE
from gpuhet.pipeline.cells.images import CROP, ImageCells
from gpuhet.pipeline.images.estimates import pick_all_over
from gpuhet.pipeline.images.snapshots import CROP_PIXELS
from gpuhet.pipeline.progress import OnProgress
from gpuhet.report.charts.cells import DOTS
from gpuhet.report.charts.pictures import SHOWN_CELLS, cells_in
from gpuhet.report.facts import stain_of
from gpuhet.report.ranking import in_dose_order, leading_curves
from gpuhet.store.findings import Picture, Pictures
from gpuhet.store.shards import read_shard, read_viewed

if TYPE_CHECKING:
    from gpuhet.analysis.effects.result import Effects
    from gpuhet.analysis.subpopulations.model import SubpopulationModel

Crops = npt.NDArray[np.uint8]
Lots = tuple[Any, dict[Any, Rows]]  # the feature to show, and the table's rows under each caption

OUTLINED_FIELDS = 6
THUMBNAILS = 48
GALLERY_CELLS = 10  # per subpopulation
WELL_CELLS = 5  # per well, or dose
PICTURED_SERIES = 12
PICTURED_POPULATIONS = 100  # the first in rank
CROP_BYTES = 16_000_000  # up to which more cells are kept than those
GAMMA = 0.7  # of the crops, so that a dim cytoplasm shows beside a bright nucleus
CANDIDATES = 20_000  # cells with a crop that are assigned, enough to meet rare subpopulations
SAMPLED_MARKERS = 64
FINDINGS = 24  # the first, whose features are sampled too
SAMPLED_CELLS = 10_000  # for the distributions of findings; the first `DOTS` of them are mapped
MIN_MAPPED = (200, 3)  # cells and features, below which a map shows no more than a dot plot
LEVEL_CELLS = 100_000  # in all, for the populations' mean levels ...
LEVEL_CELLS_EACH = (100, 5000)  # ... but between these many of each


def choose_pictures(study: Study, options: dict[str, Any], report: OnProgress) -> Pictures:
    """`Findings.pictures`."""
    sampled = _sample_cells(study)
    if not isinstance(cells := study.cells, ImageCells):
        return Pictures(**sampled)
    placement, fields = cells.placement, cells.samples
    effects = study.answers["effects"]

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
    rows = list(dict.fromkeys([*rows, *viewed.tolist()]))[: max(OUTLINED_FIELDS, len(rows))]
    excluded = np.flatnonzero(~cells.analysed & (placement["shard"] != ""))[:THUMBNAILS].tolist()
    rows = pick_all_over(rows, OUTLINED_FIELDS)
    return replace(
        _choose_crops(study, cells),
        outlines=tuple(picture(row, "view", "outlines") for row in rows),
        thumbnails={row: picture(row, thumbnails=placement["index"][row]) for row in excluded},
        **sampled,
    )


def _labels(study: Study, rows: Rows) -> pd.DataFrame:
    """`Pictures.cell_labels` of some rows of the table, indexed by them."""
    design, states = study.design.design, study.state_labels
    names = {name: design.label(name) for name in ("population", "compared")}
    names["plate"] = np.asarray(texts(study.design.samples, "plate"), object)
    names["well"] = joined(map(design.text, design.wells), "/", len(design))
    labels = pd.DataFrame(names).iloc[study.table[SAMPLE].to_numpy()[rows]].set_axis(rows)
    state = -1 if states is None else states.iloc[rows].to_numpy(np.int16, na_value=-1)
    return labels.assign(state=state)


def _dots(study: Study, columns: dict[str, Any], rows: Rows) -> dict[str, Any]:
    """`Pictures.cells` and `cell_labels`. The map is of the space in which states were found."""
    from gpuhet.analysis.states.result import read_values

    labels, states = _labels(study, rows).reset_index(drop=True), study.answers["states"]
    features, effects = states.markers if states else (), study.answers["effects"]
    wanted = dict.fromkeys(
        [*(effects.findings["feature"][:FINDINGS] if effects else ()), *features]
    )
    others = [name for name in wanted if name in study.table and name not in columns.values()]
    others = others[:SAMPLED_MARKERS]
    values = _values(study.table, {name: name for name in others} | columns, rows)
    if states and len(rows) >= MIN_MAPPED[0] and states.axes.shape[-1] >= MIN_MAPPED[1]:
        measured = [numeric_column(study.table, name) for name in features]
        centred = read_values(measured, rows[:DOTS], states.cofactors).T - states.origin
        places = map_cells(np.nan_to_num(centred, posinf=0, neginf=0) @ states.axes)
        labels = labels.join(pd.DataFrame(places, columns=["x", "y"]))
    return {"cells": values[list(dict.fromkeys([*columns, *others]))], "cell_labels": labels}


def _values(table: pd.DataFrame, columns: dict[str, Any], rows: Rows) -> pd.DataFrame:
    values = {name: numeric_column(table, column)[rows] for name, column in columns.items()}
    return pd.DataFrame(values, dtype=float).replace([np.inf, -np.inf], np.nan)


def _sample_cells(study: Study) -> dict[str, Any]:
    """`Pictures.cells`, `cell_labels`, `levels` and `raw_levels`."""
    markers = list(study.questions.markers.items())[:SAMPLED_MARKERS]
    columns = {marker: features[0] for marker, features in markers}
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
    unit = pd.Categorical.from_codes(unit_of_sample[of_cell[rows]], range(len(units)))

    kept = _dots(study, columns, rng.permutation(rows)[:SAMPLED_CELLS])
    tables = {"levels": study.table}
    if study.cells.gains is not None and study.cells.gains.changed.any(axis=None):
        tables["raw_levels"] = study.draw.read(list(dict.fromkeys(columns.values())), raw=True)

    def levels(column: str) -> list[pd.Series]:
        """In each table, the units' means as z-scores among the analysed cells."""
        values = [numeric_column(table, column)[rows] for table in tables.values()]
        cofactor = find_cofactor(values[0][:: len(rows) // SAMPLED_CELLS + 1])
        scaled = [pd.Series(on_scale(v, cofactor)).where(np.isfinite(v)) for v in values]
        centre, sd = scaled[0].mean(), scaled[0].std() or 1
        return [(part.groupby(unit, observed=True).mean() - centre) / sd for part in scaled]

    for name, *means in zip(tables, *parallel_map(levels, columns.values()), strict=True):
        table = pd.DataFrame(dict(zip(columns, means, strict=True)), dtype=np.float32)
        kept[name] = table.set_axis(units[table.index.codes].set_names(list(names)))
    return kept


def _read_crops(study: Study, cells: ImageCells, rows: Rows) -> Pictures:
    """`Pictures.crops` and `crop_outlines` of some rows of the table."""
    crop, field = (study.table[name].to_numpy()[rows] for name in (CROP, SAMPLE))
    gains = {stain: cells.gain(stain) for stain in cells.features["marker"].dropna().unique()}
    pixels = {stain: np.zeros((len(rows), CROP_PIXELS, CROP_PIXELS), np.float32) for stain in gains}
    outlines = np.zeros((len(rows), CROP_PIXELS, CROP_PIXELS), np.uint8)
    shards = pd.Series(cells.placement["shard"].to_numpy()[field])
    for name, places in shards.groupby(shards).indices.items():
        path = cells.store.shard_path(str(name))
        markers, stored, scales = read_shard(path, "markers", "crops", "crop_scales")
        if stored.shape[1] > len(markers):  # those of formats 1 and 2 have no such plane
            outlines[places] = stored[crop[places], -1]
        for channel, stain in enumerate(markers):
            if stain in gains:
                factors = scales[crop[places], channel] * gains[stain][field[places]]
                pixels[stain][places] = stored[crop[places], channel] * factors[:, None, None]
    crops = {stain: _to_bytes(stack) for stain, stack in pixels.items() if stack.any()}
    return Pictures(crops=crops, crop_outlines=outlines)


def _to_bytes(crops: npt.NDArray[np.float32]) -> Crops:
    """White is what the brightest tenth of the cells reach, so a few specks darken nothing."""
    peaks = np.quantile(crops[:, ::2, ::2], 0.98, axis=(1, 2))
    white = float(np.quantile(peaks[peaks > 0], 0.9) if peaks.any() else crops.max())
    return np.asarray(255 * (crops / white).clip(0, 1) ** GAMMA, np.uint8)


def _choose_crops(study: Study, cells: ImageCells) -> Pictures:
    """The pictures of single cells."""
    cropped = np.random.default_rng(0).permutation(np.flatnonzero(study.table[CROP] >= 0))
    if not len(cropped):
        return Pictures()
    model, effects = study.answers["model"], study.answers["effects"]
    labels = _labels(study, cropped)
    by_marker = _by_subpopulation(study, model, cropped[:CANDIDATES]) if model else {}
    by_series = _by_dose(effects, labels["well"]) if effects and len(effects.doses) else {}
    leading = effects.ranked_populations().index[:PICTURED_POPULATIONS] if effects else []
    of_leading = labels[labels["compared"].isin([*leading, *(effects.controls if effects else ())])]
    needed = [
        *(lot for _, lots in (*by_marker.values(), *by_series.values()) for lot in lots.values()),
        of_leading.groupby("compared").head(SHOWN_CELLS).index,
        labels.groupby("state").head(SHOWN_CELLS).index,
    ]
    wells = (table.groupby("well").head(WELL_CELLS).index for table in (of_leading, labels))
    room = CROP_BYTES // (CROP_PIXELS**2 * cells.features["marker"].nunique())
    extra = pd.unique(np.concatenate([*wells, cropped]))[:room]
    labels = labels[labels.index.isin(np.concatenate([*needed, extra]))]
    kept = _read_crops(study, cells, labels.index.to_numpy())

    def pictured(feature: Any, lots: dict[Any, Rows]) -> tuple[str, dict[Any, Crops]]:
        stain, find = stain_of(cells.features, feature, list(kept.crops)), labels.index.get_indexer
        return stain, {
            key: cells_in(kept, stain, find(pd.Index(rows))) for key, rows in lots.items()
        }

    return replace(
        kept,
        galleries={name: tuple(pictured(*lots)[1].values()) for name, lots in by_marker.items()},
        dose_crops={series: pictured(*lots) for series, lots in by_series.items()},
        crop_labels=labels.reset_index(drop=True),
    )


def _by_subpopulation(study: Study, model: SubpopulationModel, candidates: Rows) -> dict[str, Lots]:
    assigned, chosen = model.assign(study.table.iloc[candidates], check=False), {}
    for marker, fit in model.fits.items():
        labels = assigned[marker].to_numpy(int, na_value=-1)
        lots = {k: candidates[labels == k][:GALLERY_CELLS] for k in range(fit.k)}
        chosen[marker] = fit.columns[0], lots
    return chosen


def _by_dose(effects: Effects, wells: pd.Series) -> dict[str, Lots]:
    given, chosen = effects.doses.join(effects.replicates["name"], on="replicate"), {}
    for curve in leading_curves(effects).head(PICTURED_SERIES).itertuples():
        lots = {
            dose: wells.index[wells.isin(names)][:WELL_CELLS].to_numpy()
            for dose, names in given[given["series"] == curve.series].groupby("dose")["name"]
        }
        if lots:
            chosen[str(curve.series)] = curve.feature, lots
    return chosen
