"""The principal components that stand for each marker's texture."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuhet.backend.device import get_backend
from gpuhet.pipeline.cells.images import COMPONENT, ImageCells
from gpuhet.store.shards import read_shard

if TYPE_CHECKING:
    from gpuhet.analysis.pca import Pca

PCA_CELLS = 1 << 15  # per marker: a hundred for each of the 324 statistics


def fit_texture(cells: ImageCells, device: str) -> dict[str, Pca]:
    """Each marker's principal components, from an even sample of its normalised cells."""
    from gpuhet.analysis.pca import fit_pca, moments

    markers = cells.features.query("family == 'texture'")["marker"].unique()
    shards: list[tuple[Any, ...]] = [
        (path, members, *read_shard(path, "markers", "on_edge"))
        for path, members in cells.by_shard(cells.analysed)
    ]
    backend = get_backend(device)

    def fit(marker: str) -> Pca | None:
        # Cells are counted through the fields in order, so that the sharding makes no difference.
        usable = {
            row: np.flatnonzero(cells.edge_cells | ~on_edge[span]) + span.start
            for _, members, stained, on_edge in shards
            if marker in stained
            for row, _, span in members
        }
        counts = np.array([len(usable.get(row, ())) for row in range(len(cells.samples))])
        if not counts.any():
            return None
        stride, before = math.ceil(counts.sum() / PCA_CELLS), np.cumsum(counts) - counts
        gains, sample = cells.gain(marker), {}
        for path, members, stained, _ in shards:
            if rows := [row for row, _, _ in members if counts[row]]:
                (texture,) = read_shard(path, "texture")
                for row in rows:
                    picks = usable[row][-before[row] % stride :: stride]
                    sample[row] = texture[picks, stained.index(marker)] * gains[row]
        return fit_pca(moments(backend, np.concatenate([sample[row] for row in sorted(sample)])))

    fitted = zip(markers, backend.map(fit, markers), strict=True)
    return {marker: pca for marker, pca in fitted if pca is not None}


def with_components(features: pd.DataFrame, texture: dict[str, Pca]) -> pd.DataFrame:
    """The dictionary with as many components of each marker's texture as were kept."""
    components = features[features["family"] == COMPONENT]
    counts = components["marker"].map({m: len(pca.components) for m, pca in texture.items()})
    return features.drop(components.index[~(components.groupby("marker").cumcount() < counts)])
