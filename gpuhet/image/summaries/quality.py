"""Figures that describe one channel of a field. `gpuhet.pipeline.images.faults` judges them."""

import math
from functools import cache

import cv2
import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.image.arrays import Floats
from gpuhet.image.blocks import block_labels, block_means
from gpuhet_kernels.image.quality import AT_PEAK, IN_CELLS, N_LAGS, ROW_STEP, survey_rows

LAGS = (1, 3, 7)  # in steps; odd, so that the differences share their centres
LAG_DIAMETERS = 0.055  # one step: the longest lag stays under half a nucleus
MAX_BLUR = 8.0  # steps; wider edges all look alike to these lags
MAX_RATIO_ERROR = 0.08  # relative; beyond it, the noise and not the edges would set the blur
MIN_CEILING = 255  # no camera clips below this; a dim channel's few grey levels may look so
BLOCK_DIAMETERS = 0.5
PATCH_BLOCKS = 5  # wider than any one nucleus, and than the solid core of a clump
DARK_QUANTILE, BRIGHT_QUANTILE = 0.02, 0.9  # the background, and the cells' bright parts
BACKGROUND_SPREADS = 4.0  # debris also clears the noise and the unevenness of the background


def measure_quality(
    backend: Backend, raw: Array, cells: Array, diameter: float
) -> dict[str, Floats]:
    """One value per field for each figure; docs/outputs.md defines them."""
    n_fields, height, _ = raw.shape
    step = max(round(LAG_DIAMETERS * diameter), 1)
    lags = backend.to_device(step * np.array(LAGS))
    peaks = raw.reshape(n_fields, -1).max(axis=1)
    rows = backend.xp.empty((n_fields, math.ceil(height / ROW_STEP), N_LAGS + 2), np.float32)
    backend.launch(survey_rows, n_fields * rows.shape[1], raw, cells, lags, peaks, rows)
    block = max(round(BLOCK_DIAMETERS * diameter), 2)
    means, labels = block_means(backend, raw, block), block_labels(backend, cells, block)

    rows, peaks = backend.to_host(rows).astype(np.float64), backend.to_host(peaks)
    blocks = zip(backend.to_host(means), backend.to_host(labels != 0), strict=True)
    dark, brightness, debris, patch = np.array([_levels(*field) for field in blocks]).T
    clipped = rows[:, :, AT_PEAK].sum(axis=1)
    can_clip = (clipped > 1) & (peaks > dark) & ((raw.dtype.kind == "f") | (peaks >= MIN_CEILING))
    return {
        "blur": _edge_widths(rows[:, :, :N_LAGS]) * step / diameter,
        "saturation": can_clip * clipped / np.maximum(rows[:, :, IN_CELLS].sum(axis=1), 1),
        "brightness": brightness,
        "debris": debris,
        "patch": patch,
    }


def _edge_widths(squares: Floats) -> Floats:
    """The sigma, in steps, of the edge that would give these (field, row, lag) sums of squares.

    They grow with the lag across a sharp edge, and with its square across a soft one. White noise
    adds the same at every lag, so it drops out of their differences, as do gain and offset.
    """
    near, far = np.moveaxis(np.diff(squares, axis=2), 2, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = near.sum(axis=1) / far.sum(axis=1)
        errors = np.linalg.norm(near - ratios[:, None] * far, axis=1) / near.sum(axis=1)
    measurable = (ratios > 0) & (errors > 0) & (errors < MAX_RATIO_ERROR)
    return np.where(measurable, np.interp(ratios, *_ideal_edges()), np.nan)


@cache
def _ideal_edges() -> tuple[Floats, Floats]:
    """The ratio of `_edge_widths` for a step blurred by a Gaussian, rising, and its sigma."""
    sigmas = np.geomspace(MAX_BLUR, 0.2, 100)
    t = np.array(LAGS) / (2 * sigmas[:, None])
    near, far = np.diff(t * np.vectorize(math.erf)(t) + np.exp(-(t**2)) / math.sqrt(math.pi)).T
    return near / far, sigmas


def _levels(means: Floats, in_cells: npt.NDArray[np.bool_]) -> tuple[float, float, float, float]:
    """A field's background, brightness, debris and patch, from its blocks."""
    dark = _quantile(means.flatten(), DARK_QUANTILE)
    inside, outside = means[in_cells], means[~in_cells]
    brightness = _quantile(inside, BRIGHT_QUANTILE) - dark if len(inside) else 0.0
    spread = _quantile(outside, 0.5) - dark if len(outside) else 0.0
    stray = np.count_nonzero(outside > dark + max(brightness, BACKGROUND_SPREADS * spread))
    square = np.ones((PATCH_BLOCKS,) * 2, np.uint8)
    solid = cv2.erode(means, square, borderType=cv2.BORDER_CONSTANT, borderValue=dark)
    return dark, brightness, stray / means.size, float(solid.max()) - dark


def _quantile(values: Floats, share: float) -> float:
    """Reorders `values`. `np.quantile` takes several times as long on arrays this small."""
    rank = int(share * len(values))
    values.partition(rank)
    return float(values[rank])
