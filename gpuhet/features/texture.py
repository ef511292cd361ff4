"""Han et al.'s texture: statistics of oriented Gaussian derivatives within the nucleus."""

from functools import lru_cache
from itertools import product

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array
from gpuhet.features.columns import SIGNAL, Column
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.features.texture import (
    BASIS,
    ORIENTATIONS,
    STRIP_ROWS,
    measure_texture,
    work_size,
)

SCALES = (1.0, 2**0.5, 2.0, 2**1.5)  # pixels; below one, a sampled third derivative is aliased
BASE_DIAMETER = 24.0  # pixels; for larger nuclei the scales grow, from 4% to 12% of the diameter
TRUNCATE = 4.0  # sigmas, as in SciPy
ORDERS = {1: "first", 2: "second", 3: "third"}
# None depends on the sign of a derivative, because an axis has no front and back.
STATISTICS = {"mean": "Mean size", "rms": "Root mean square", "peak": "Largest size"}


def texture_sigmas(diameter: float | None) -> tuple[float, ...]:
    """The four scales in pixels, for an experiment's nuclear diameter."""
    zoom = 1.0 if diameter is None else max(diameter / BASE_DIAMETER, 1.0)
    return tuple(zoom * scale for scale in SCALES)


def columns(marker: str, compartment: str) -> list[Column]:
    """Four scales x nine orientations x three orders x three statistics."""
    angles = range(0, 180, 180 // ORIENTATIONS)
    return [
        Column(
            f"{marker}_texture_s{scale}_a{angle:03}_d{order}_{statistic}",
            f"{STATISTICS[statistic]} of the {ORDERS[order]} derivative of {marker} in the "
            f"{compartment}, at scale {scale} of {len(SCALES)} and {angle} degrees to its axis",
            SIGNAL,
            "texture",
            marker,
            gain_power=1,
        )
        for scale, angle, order, statistic in product(
            range(1, len(SCALES) + 1), angles, ORDERS, STATISTICS
        )
    ]


def texture_columns(marker: str) -> list[str]:
    """The names of a marker's 324 texture columns."""
    return [column.name for column in columns(marker, "nucleus")]


@lru_cache(maxsize=8)
def _filter_bank(sigmas: tuple[float, ...]) -> tuple[npt.NDArray[np.float32], Array]:
    """Half of each filter, shaped (scale, offset x order), and each scale's radius.

    Order n is multiplied by sigma ** n, which gives every response the unit of the pixels.
    """
    radii = np.array([int(TRUNCATE * sigma + 0.5) for sigma in sigmas])
    offsets = np.arange(radii[-1] + 1)
    u = offsets / np.array(sigmas)[:, None]
    bell = np.exp(-0.5 * u * u) * (offsets <= radii[:, None])
    bell /= 2 * bell.sum(axis=1, keepdims=True) - 1
    taps = np.polynomial.hermite_e.hermevander(u, len(ORDERS)) * bell[..., None]
    return taps.reshape(len(sigmas), -1).astype(np.float32), radii


def fill(
    cells: LocatedCells, image: Array, table: Array, start: int, diameter: float | None
) -> None:
    """Write one marker's `columns` into `table`, from column `start` on."""
    backend, core = cells.backend, cells.core
    taps, radii = _filter_bank(texture_sigmas(diameter))
    rows = min(int(core.extents[:, 0].max()), STRIP_ROWS)
    backend.launch(
        measure_texture,
        len(cells),
        image.reshape(-1),
        core.labels,
        cells.height,
        cells.width,
        core.regions,
        core.moments,
        backend.to_device(taps),
        backend.to_device(radii),
        Scratch((ORIENTATIONS, BASIS), np.float32),
        Scratch((work_size(rows, int(radii[-1])),), np.float32),
        table,
        start,
    )
