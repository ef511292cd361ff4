"""What puts an image run's cells on one scale: plate gains, and the components of texture."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.normalise.gains import PlateGains, gains_from_histograms
from gpuhet.analysis.pca import Pca, fit_pca, moments
from gpuhet.backend.device import get_backend
from gpuhet.pipeline.image_cells import ImageCells, component_columns
from gpuhet.store.shards import read_shard

PCA_CELLS = 1 << 15  # per marker: a hundred for each of the 324 statistics


def plate_gains(cells: ImageCells) -> PlateGains | None:
    """The gains that equalise the pixels of the pooled controls, if any are named."""
    controls = cells.placement["control"].to_numpy()
    if not controls.any():
        return None
    plates, populations = (cells.fields[name].to_numpy() for name in ("plate", "population"))
    pooled: dict[tuple[str, str], dict[str, Any]] = defaultdict(lambda: defaultdict(int))
    stained: set[tuple[str, str]] = set()
    for path, members in cells.by_shard(cells.analysed):
        markers, histograms = read_shard(path, "markers", "histograms")
        for row, index, _ in members:
            stained.update((plates[row], marker) for marker in markers)
            for marker, counts in zip(markers, histograms[index], strict=True):
                if controls[row]:
                    pooled[plates[row], marker][populations[row]] += counts.astype(np.int64)
    return gains_from_histograms(dict(pooled), sorted(stained))


def fit_texture(cells: ImageCells, markers: Sequence[str], device: str) -> dict[str, Pca]:
    """Each marker's principal components, from an even sample of its normalised cells."""
    shards: list[tuple[Any, ...]] = [
        (path, members, *read_shard(path, "markers", "on_edge"))
        for path, members in cells.by_shard(cells.analysed)
    ]
    backend, fitted = get_backend(device), {}
    for marker in markers:
        # Cells are counted through the fields in order, so that the sharding makes no difference.
        counts = np.zeros(len(cells.fields), np.int64)
        for _, members, stained, on_edge in shards:
            for row, _, span in members if marker in stained else ():
                counts[row] = np.count_nonzero(cells.edge_cells | ~on_edge[span])
        if not counts.any():
            continue
        stride, before = -(-counts.sum() // PCA_CELLS), np.cumsum(counts) - counts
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
    """The dictionary with the components, which take their statistics' place in the index."""
    added = {
        name: {
            "meaning": f"Principal component {number} of the texture of {marker} in the nucleus",
            "unit": "",
            "family": "texture component",
            "marker": marker,
            "gain_power": 0,
            "clustered": True,
        }
        for marker, pca in texture.items()
        for number, name in enumerate(component_columns(marker, pca), start=1)
    }
    features = features.assign(clustered=features["clustered"] & (features["family"] != "texture"))
    if not added:
        return features
    return pd.concat([features, pd.DataFrame.from_dict(added, orient="index")]).rename_axis(
        "column"
    )
