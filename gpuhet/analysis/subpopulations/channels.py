"""Markers of many columns, such as a Cell Painting channel, and their principal components."""

import re
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Rows, blocks
from gpuhet.analysis.pca import MIN_PRESENT, Pca, fit_components
from gpuhet.analysis.scale import on_scale
from gpuhet.analysis.subpopulations.mixtures.labelling import stack_rows, to_fitted_units
from gpuhet.analysis.subpopulations.mixtures.samples import SAMPLE_CELLS, find_scales
from gpuhet.analysis.table import draw_equally, order_by_value
from gpuhet.core.columns import is_measurement

MAX_DIMENSIONS = 4  # of a mixture: a marker with more columns is reduced to this many components
MAX_COLUMNS = 3000  # of one marker: a Cell Painting channel has up to about 1,000
VARIANCE = 0.99  # of a marker's columns: components beyond it are not kept
BLOCK_VALUES = 1 << 21

# CellProfiler names a column [object_]Module_Feature_Image[_parameters].
_MEASURED = re.compile(
    r"(?:^|_)(?:(?:Intensity|Texture|RadialDistribution)_[A-Za-z0-9]+|Granularity_\d+)_(.+)"
)
_INTENSITY = re.compile(r"(?:^|_)Intensity_[A-Za-z]*Intensity[A-Za-z]*_(.+)")


def channel_markers(columns: Iterable[Hashable]) -> dict[str, list[str]]:
    """Group CellProfiler's columns by the image that they measure; {} for any other table.

    Shapes, positions and the correlations of two images belong to no channel.
    """
    names = [name for name in columns if isinstance(name, str) and is_measurement(name)]
    images = dict.fromkeys(match[1] for name in names if (match := _INTENSITY.search(name)))
    channels: dict[str, list[str]] = {image: [] for image in images}
    longest_first = sorted(images, key=len, reverse=True)  # "DNA_corr" is not "DNA"
    for name in names:
        if match := _MEASURED.search(name):
            ending = match[1] + "_"
            if image := next((i for i in longest_first if ending.startswith(i + "_")), None):
                channels[image].append(name)
    return channels


def fit_projection(
    columns: Sequence[NDArray[Any]],
    groups: Sequence[Rows],
    cofactors: Sequence[float | None] | None,
    seed: int,
) -> tuple[Pca, Floats | None] | None:
    """The principal components of equal draws from the `groups` of rows, and the cofactors.

    `cofactors` are as for `find_scales`. The answer is None if no column varies.
    """
    present = np.zeros(len(columns[0]), np.int16)
    for column in columns:
        present += np.isfinite(column)
    stained = present >= max(MIN_PRESENT * present.max(), 1)
    groups = [rows for rows in (rows[stained[rows]] for rows in groups) if len(rows)]
    if not groups:
        return None
    ordered = [order_by_value(rows, columns[:MAX_DIMENSIONS]) for rows in groups]
    rows = draw_equally(ordered, max(SAMPLE_CELLS // len(groups), 1), seed=seed).ravel()
    values = stack_rows(columns, rows).astype(float)
    scales = find_scales(values, cofactors)
    pca = fit_components(to_fitted_units(values, scales), MAX_DIMENSIONS, VARIANCE)
    return (pca, scales) if len(pca.components) else None


def project_columns(
    columns: Sequence[NDArray[Any]], pca: Pca, scales: Floats | None
) -> list[NDArray[Any]]:
    """Each cell's scores, as a column for each component."""
    scores = np.empty((len(pca.components), len(columns[0])), np.float32)
    for block in blocks(scores.shape[1], BLOCK_VALUES // len(columns)):
        values = stack_rows(columns, block)
        if scales is not None:
            values = on_scale(values, scales)
        scores[:, block] = pca.scores(values)
    return list(scores)
