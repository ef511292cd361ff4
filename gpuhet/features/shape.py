"""The size and form of the nucleus and of the cell."""

import numpy as np

from gpuhet.backend.base import Array
from gpuhet.features.columns import AREA, LENGTH, Column, LabelKinds, PartName
from gpuhet.features.located import LocatedCells
from gpuhet_kernels.features.shape import HARMONICS, measure_shape, shape_work

# The sigmas that smooth the curvature, as fractions of the outline's length. At the finest, the
# pixels' staircase adds about 2% to a circle 30 pixels across.
BENDING_SCALES = {"coarse": 12, "medium": 20, "fine": 32}

_FORM = (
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
_CELLPROFILER = {
    "perimeter": "AreaShape_Perimeter",
    "major_axis": "AreaShape_MajorAxisLength",
    "minor_axis": "AreaShape_MinorAxisLength",
    "eccentricity": "AreaShape_Eccentricity",
    "orientation": "AreaShape_Orientation",
    "solidity": "AreaShape_Solidity",
}
# Around a nucleus, a cell's size is clustered once, as its area, and its fine edge not at all.
_CLUSTERED_AROUND_A_NUCLEUS = ("aspect_ratio", "solidity")


def area_column(compartment: str) -> Column:
    """The area of the "nucleus", "cytoplasm" or "cell"."""
    name, meaning = f"{compartment}_area", f"Area of the {compartment}"
    return Column(name, meaning, AREA, "shape", cellprofiler="AreaShape_Area")


def _form_columns(compartment: str) -> list[Column]:
    return [
        Column(
            f"{compartment}_{name}",
            meaning,
            unit,
            "shape",
            clustered=clustered,
            cellprofiler=_CELLPROFILER.get(name, ""),
        )
        for name, meaning, unit, clustered in _FORM
    ]


def columns(kinds: LabelKinds) -> list[Column]:
    """What restates another column, or depends on how the plate lay, is not clustered."""
    core = _form_columns(kinds[0])
    if len(kinds) == 1:
        return core
    cytoplasm = area_column("cytoplasm")._replace(meaning="Cell less nucleus", clustered=False)
    cell = [
        column._replace(clustered=column.name.endswith(_CLUSTERED_AROUND_A_NUCLEUS))
        for column in _form_columns("cell")
    ]
    return [*core, area_column("cell"), cytoplasm, *cell]


def measure(cells: LocatedCells, kinds: LabelKinds) -> Array:
    if len(kinds) == 1:
        return _form(cells, kinds[0])
    nucleus, cell = (cells.moments[part][:, :1] for part in kinds)
    tables = _form(cells, "nucleus"), cell, cell - nucleus, _form(cells, "cell")
    return cells.backend.xp.hstack(tables, dtype=np.float32)


def _form(cells: LocatedCells, part: PartName) -> Array:
    # The power of harmonic k that is left after smoothing, shaped (scale, k).
    frequencies = 2 * np.pi * np.arange(1, HARMONICS + 1)
    weights = np.exp(-((frequencies / np.array([*BENDING_SCALES.values()])[:, None]) ** 2))
    subject = cells.parts[part], cells.moments[part], cells.backend.to_device(weights)
    return cells.table(len(_FORM), measure_shape, *subject, shape_work(cells.extents[part]))
