"""Choose the pictures that a report shows, from those that the shards hold."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd

from gpuhet.analysis.subpopulations.model import SubpopulationModel
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.cells.base import SAMPLE
from gpuhet.pipeline.cells.images import CROP, ImageCells
from gpuhet.pipeline.images.estimates import spread
from gpuhet.pipeline.progress import Report
from gpuhet.store.findings import Picture, Pictures
from gpuhet.store.shards import read_shard

OUTLINED_FIELDS = 6
THUMBNAILS = 48
GALLERY_CELLS = 10  # per subpopulation
CANDIDATES = 20_000  # cells with a crop that are assigned, enough to meet rare subpopulations


def choose_pictures(study: Study, options: dict[str, Any], report: Report) -> Pictures | None:
    """`Findings.pictures`."""
    if not isinstance(cells := study.cells, ImageCells):
        return None
    placement, fields, model = cells.placement, cells.samples, study.answers["model"]
    stains = {  # which stain shows each marker
        name: cells.features["marker"].get(columns[0]) or cells.features["marker"].dropna().iloc[0]
        for name, columns in study.questions.markers.items()
    }

    def shard(row: int) -> Any:
        return cells.store.shard_path(placement["shard"][row])

    def title(row: int) -> str:
        return "{plate}/{well}/{site}, {population}".format_map(fields.iloc[row])

    viewed = np.flatnonzero(cells.analysed & (placement["index"] == 0))
    outlines = tuple(
        Picture(title(row), *read_shard(shard(row), "markers", "view", "outlines"))
        for row in sorted(spread(viewed.tolist(), OUTLINED_FIELDS))
    )
    excluded = np.flatnonzero(~cells.analysed & (placement["shard"] != ""))
    thumbnails = {
        row: Picture(
            title(row), *read_shard(shard(row), "markers", thumbnails=placement["index"][row])
        )
        for row in excluded[:THUMBNAILS].tolist()
    }
    galleries = _galleries(cells, study.table, model, stains) if model is not None else {}
    return Pictures(outlines, thumbnails, galleries)


def _galleries(
    cells: ImageCells,
    table: pd.DataFrame,
    model: SubpopulationModel,
    stains: Mapping[str, str],
) -> dict[str, tuple[npt.NDArray[np.uint8], ...]]:
    crop, field = table[CROP].to_numpy(), table[SAMPLE].to_numpy()
    candidates = np.random.default_rng(0).permutation(np.flatnonzero(crop >= 0))[:CANDIDATES]
    if not len(candidates):
        return {}
    assigned = model.assign(table.iloc[candidates], check=False)
    chosen = {
        (marker, k): candidates[assigned[marker].eq(k).fillna(False).to_numpy(bool)][:GALLERY_CELLS]
        for marker in assigned.columns.intersection(list(stains))
        for k in range(model.n_subpopulations[marker])
    }
    wanted = np.unique(np.concatenate([candidates[:0], *chosen.values()]))
    shards = cells.placement["shard"].to_numpy()[field[wanted]]
    gains = {stain: cells.gain(stain) for stain in stains.values()}
    crops = {}
    for name in set(shards):
        markers, pixels, scales = read_shard(
            cells.store.shard_path(name), "markers", "crops", "crop_scales"
        )
        for cell in wanted[shards == name]:
            for i, stain in enumerate(markers):
                gain = gains[stain][field[cell]] if stain in gains else 1
                crops[cell, stain] = pixels[crop[cell], i] * (scales[crop[cell], i] * gain)

    galleries = {}
    side = next(iter(crops.values())).shape if crops else (0, 0)
    for marker in dict.fromkeys(marker for marker, _ in chosen):
        groups = [
            np.reshape([crops[cell, stains[marker]] for cell in members], (len(members), *side))
            for (name, _), members in chosen.items()
            if name == marker
        ]
        if any(group.size for group in groups):
            top = max(float(np.quantile(np.concatenate(groups), 0.998)), 1e-30)
            galleries[marker] = tuple(
                np.minimum(g * (255 / top), 255).astype(np.uint8) for g in groups
            )
    return galleries
