"""The size and form of the nucleus, and the size of the cell."""

import numpy as np

from gpuhet.backend.base import Array
from gpuhet.features.columns import AREA, LENGTH, Column
from gpuhet.features.located import Cells
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.features.shape import HARMONICS, mask_size, measure_shape

# The sigmas that smooth the curvature, as fractions of the outline's length. At the finest, the
# pixels' staircase adds about 2% to a circle 30 pixels across.
BENDING_SCALES = {"coarse": 12, "medium": 20, "fine": 32}

_NUCLEUS = (
    ("perimeter", "Length of the outlines, through the centres of their pixels", LENGTH, True),
    ("major_axis", "Length of the ellipse with the same second moments", LENGTH, True),
    ("minor_axis", "Width of that ellipse", LENGTH, True),
    ("aspect_ratio", "Major over minor axis, each taken as at least one pixel", "ratio", True),
    ("eccentricity", "Eccentricity of that ellipse; 0 for a circle", "ratio", False),
    ("orientation", "Angle from the y axis to the major axis, towards x", "radians", False),
    ("solidity", "Area over the area of the convex hull", "ratio", True),
    *(
        (
            f"bending_energy_{scale}",
            f"Squared curvature of the outline, smoothed over 1/{share} of it; 1 for a circle",
            "ratio",
            True,
        )
        for scale, share in BENDING_SCALES.items()
    ),
)


def columns(*, bodies: bool) -> list[Column]:
    """What restates another column, or depends on how the plate lay, is not clustered."""
    found = [
        Column(f"nucleus_{name}", meaning, unit, "shape", clustered=clustered)
        for name, meaning, unit, clustered in _NUCLEUS
    ]
    if bodies:
        found += [
            Column("cell_area", "Area of the cell", AREA, "shape"),
            Column("cytoplasm_area", "Cell less nucleus", AREA, "shape", clustered=False),
        ]
    return found


def fill(cells: Cells, table: Array, start: int) -> None:
    """Write the `columns` into `table`, from column `start` on."""
    backend, nuclei = cells.backend, cells.nuclei
    # The power of harmonic k that is left after smoothing, shaped (scale, k).
    frequencies = 2 * np.pi * np.arange(1, HARMONICS + 1)
    weights = np.exp(-((frequencies / np.array([*BENDING_SCALES.values()])[:, None]) ** 2))
    size = int(mask_size(*cells.extents.T).max())
    backend.launch(
        measure_shape,
        len(cells),
        nuclei.labels,
        cells.width,
        nuclei.regions,
        cells.moments,
        backend.to_device(weights),
        Scratch((size,), np.float32),
        Scratch((size,), np.float32),
        Scratch((2 * size,), np.int8),  # a place of the mask has two sides to itself
        Scratch((2, int(cells.extents[:, 0].max())), np.int64),
        Scratch((2, HARMONICS), np.float64),
        table,
        start,
    )
    if cells.bodies:
        areas = cells.bodies.areas
        table[:, start + len(_NUCLEUS)] = areas
        table[:, start + len(_NUCLEUS) + 1] = areas - nuclei.areas
