"""Han et al.'s texture: statistics of oriented Gaussian derivatives within the nucleus."""

from functools import lru_cache
from itertools import product

import numpy as np

from gpuhet.backend.base import Array
from gpuhet.features.columns import SIGNAL, Column, PartName
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.features.texture import (
    BASIS,
    FEATURES,
    ORIENTATIONS,
    STRIP_ROWS,
    FilterBank,
    measure_texture,
    work_size,
)

SCALES = (1.0, 2**0.5, 2.0, 2**1.5)  # pixels; below one, a sampled third derivative is aliased
BASE_DIAMETER = 24.0  # pixels; for larger nuclei the scales grow, from 4% to 12% of the diameter
TRUNCATE = 4.0  # sigmas, as in SciPy
ORDERS = {1: "first", 2: "second", 3: "third"}
# None depends on the sign of a derivative, because an axis has no front and back.
STATISTICS = {"mean": "Mean size", "rms": "Root mean square", "peak": "Largest size"}


def columns(marker: str, part: PartName) -> list[Column]:
    """Four scales x nine orientations x three orders x three statistics."""
    angles = range(0, 180, 180 // ORIENTATIONS)
    return [
        Column(
            f"{marker}_texture_s{scale}_a{angle:03}_d{order}_{statistic}",
            f"{STATISTICS[statistic]} of the {ORDERS[order]} derivative of {marker} in the "
            f"{part}, at scale {scale} of {len(SCALES)} and {angle} degrees to its axis",
            SIGNAL,
            "texture",
            marker,
            gain_power=1,
            label=f"{marker} texture s{scale} a{angle:03} d{order} {statistic}",
        )
        for scale, angle, order, statistic in product(
            range(1, len(SCALES) + 1), angles, ORDERS, STATISTICS
        )
    ]


@lru_cache(maxsize=8)
def _filter_bank(diameter: float) -> FilterBank:
    """Order n is multiplied by sigma ** n, which gives every response the unit of the pixels."""
    sigmas = max(diameter / BASE_DIAMETER, 1.0) * np.array(SCALES)
    radii = np.array([int(TRUNCATE * sigma + 0.5) for sigma in sigmas])
    offsets = np.arange(radii[-1] + 1)
    u = offsets / sigmas[:, None]
    bell = np.exp(-0.5 * u * u) * (offsets <= radii[:, None])
    bell /= 2 * bell.sum(axis=1, keepdims=True) - 1
    taps = np.polynomial.hermite_e.hermevander(u, len(ORDERS)) * bell[..., None]
    return FilterBank(taps.reshape(len(sigmas), -1).astype(np.float32), radii)


def measure(cells: LocatedCells, marker: str, part: PartName) -> Array:
    bank, rows = _filter_bank(cells.diameter), min(int(cells.extents[part][:, 0].max()), STRIP_ROWS)
    weights = Scratch((ORIENTATIONS, BASIS), np.float32)
    work = Scratch((work_size(rows, int(bank.radii[-1])),), np.float32)
    bank = FilterBank(*map(cells.backend.to_device, bank))
    subject = cells.images[marker], cells.parts[part], cells.moments[part]
    return cells.table(FEATURES, measure_texture, *subject, bank, weights, work)
