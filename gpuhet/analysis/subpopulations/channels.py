"""Markers of many columns, such as a Cell Painting channel, and their principal components."""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Floats, Rows, blocks
from gpuhet.analysis.pca import Moments, Pca, fit_pca
from gpuhet.analysis.scale import find_cofactor
from gpuhet.analysis.subpopulations.mixtures.labelling import to_fitted_units
from gpuhet.analysis.table import draw_equally, order_by_value
from gpuhet.core.columns import is_measurement

MAX_DIMENSIONS = 4  # of a mixture: a marker with more columns is reduced to this many components
MAX_COLUMNS = 3000  # of one marker: their correlations take a few seconds to diagonalise
SAMPLE_CELLS = 10_000
MAX_SCORE = 6.0  # standard deviations: a wilder value would have a component to itself
MIN_PRESENT = 0.5  # of a marker's columns in a stained cell, and of the cells in a useful column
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
    cofactors: Mapping[int, float] | None,
    seed: int,
) -> tuple[Pca, Floats | None] | None:
    """The principal components of equal draws from the `groups` of rows, and the cofactors.

    `cofactors` has those that were given, by place, or is None to leave the columns untransformed.
    The answer is None if no column varies.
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
    values = np.array([column[rows] for column in columns], float)
    scales = None
    if cofactors is not None:
        scales = np.array([cofactors.get(i) or find_cofactor(v) for i, v in enumerate(values)])
    values = to_fitted_units(values, scales)
    known = np.isfinite(values)
    known &= known.mean(1, keepdims=True) >= MIN_PRESENT
    for _ in range(2):  # the first pass only tames the outliers
        mean = values.sum(1, where=known) / np.maximum(known.sum(1), 1)
        values = np.where(known, values - mean[:, None], 0)
        reach = MAX_SCORE * np.sqrt((values**2).mean(1, keepdims=True))
        centred = values.clip(-reach, reach)
        values = centred + mean[:, None]
    pca = fit_pca(Moments(len(rows), mean, centred @ centred.T), max_components=MAX_DIMENSIONS)
    return (pca, scales) if len(pca.components) else None


def project_columns(
    columns: Sequence[NDArray[Any]], pca: Pca, scales: Floats | None
) -> list[NDArray[Any]]:
    """Each cell's scores. A missing value counts as average, and a cell that lacks most has NaN."""
    used = np.flatnonzero(pca.components.any(0))
    weights = pca.components[:, used].astype(np.float32)
    mean, spread = pca.mean[used, None], pca.scale[used, None]
    scores = np.empty((len(weights), len(columns[0])), np.float32)
    for block in blocks(scores.shape[1], BLOCK_VALUES // len(used)):
        values = np.stack([columns[place][block] for place in used.tolist()])
        known = np.isfinite(values)
        if scales is not None:
            values = np.arcsinh(values / scales[used, None].astype(values.dtype))
        standard = np.where(known, (values - mean) / spread, 0).clip(-MAX_SCORE, MAX_SCORE)
        scores[:, block] = np.where(known.mean(0) >= MIN_PRESENT, weights @ standard, np.nan)
    return list(scores)
