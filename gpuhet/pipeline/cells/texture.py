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
    backend, fitted = get_backend(device), {}
    for marker in markers:
        # Cells are counted through the fields in order, so that the sharding makes no difference.
        counts = np.zeros(len(cells.samples), np.int64)
        for _, members, stained, on_edge in shards:
            for row, _, span in members if marker in stained else ():
                counts[row] = np.count_nonzero(cells.edge_cells | ~on_edge[span])
        if not counts.any():
            continue
        stride, before = math.ceil(counts.sum() / PCA_CELLS), np.cumsum(counts) - counts
        gains = cells.gain(marker)
        sample: dict[int, Any] = {}
        for path, members, stained, on_edge in shards:
            picks = {
                row: np.flatnonzero(cells.edge_cells | ~on_edge[span])[
                    -before[row] % stride :: stride
                ]
                + span.start
                for row, _, span in members
                if counts[row]
            }
            if picks:
                (texture,) = read_shard(path, "texture")
                column = stained.index(marker)
                sample |= {row: texture[kept, column] * gains[row] for row, kept in picks.items()}
        fitted[marker] = fit_pca(
            moments(backend, np.concatenate([sample[r] for r in sorted(sample)]))
        )
    return fitted


def with_components(features: pd.DataFrame, texture: dict[str, Pca]) -> pd.DataFrame:
    """The dictionary with as many components of each marker's texture as were kept."""
    components = features[features["family"] == COMPONENT]
    counts = components["marker"].map({m: len(pca.components) for m, pca in texture.items()})
    return features.drop(components.index[~(components.groupby("marker").cumcount() < counts)])
