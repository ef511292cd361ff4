"""The columns of the cell table: their order, meanings and units."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.features import intensity, radial, shape, texture
from gpuhet.features.columns import AREA, LENGTH, Column
from gpuhet.features.intensity import mean_column, nucleus_over_cytoplasm, ratio_column
from gpuhet.features.texture import texture_columns

__all__ = [
    "FAMILIES",
    "Family",
    "check_families",
    "feature_dictionary",
    "layout",
    "mean_column",
    "nucleus_over_cytoplasm",
    "ratio_column",
    "texture_columns",
    "with_micrometres",
]

Family = Literal["intensity", "shape", "radial", "texture"]
FAMILIES: tuple[Family, ...] = get_args(Family)

_IDENTIFIERS = tuple(
    Column(name, meaning, "", "identifier", clustered=False)
    for name, meaning in (
        ("field", "Place of the field in a batch, from 0"),
        ("label", "The nucleus's value in the label image"),
        ("on_edge", "Whether the nucleus or the cell body touches the edge of the image"),
    )
)
# Measured whatever the families, in the order of the first three moments.
ALWAYS = (
    Column("nucleus_area", "Area of the nucleus", AREA, "shape"),
    Column("centroid_y", "Row of the nucleus's centre", LENGTH, "position", clustered=False),
    Column("centroid_x", "Column of the nucleus's centre", LENGTH, "position", clustered=False),
)
_MICROMETRES = {LENGTH: ("_um", "micrometres", 1), AREA: ("_um2", "square micrometres", 2)}


class Layout(NamedTuple):
    """The measured columns, and where each family starts for each marker (None for shape)."""

    columns: tuple[Column, ...]
    names: tuple[str, ...]
    starts: dict[tuple[Family, str | None], int]


def check_families(features: str | Iterable[str]) -> tuple[Family, ...]:
    """Return the named families in their standard order."""
    wanted = [features] if isinstance(features, str) else list(features)
    for name in wanted:
        if name not in FAMILIES:
            raise InputError(f"features holds {name!r}. Choose among {', '.join(FAMILIES)}.")
    return tuple(family for family in FAMILIES if family in wanted)


@lru_cache(maxsize=64)
def layout(markers: tuple[str, ...], families: tuple[Family, ...], bodies: bool) -> Layout:
    """Lay out the matrix of measurements."""
    blocks: dict[tuple[Family, str | None], list[Column]] = {
        ("shape", None): shape.columns(bodies=bodies)
    }
    for marker in markers:
        blocks["intensity", marker] = intensity.columns(marker, bodies=bodies)
        blocks["radial", marker] = radial.columns(marker)
    for marker in markers:
        blocks["texture", marker] = texture.columns(marker)
    columns, starts = list(ALWAYS), {}
    for key, block in blocks.items():
        if key[0] in families:
            starts[key] = len(columns)
            columns += block
    return Layout(tuple(columns), tuple(column.name for column in columns), starts)


def _in_micrometres(column: Column) -> Column:
    suffix, unit, _ = _MICROMETRES[column.unit]
    return column._replace(name=column.name + suffix, unit=unit, clustered=False)


def feature_dictionary(
    markers: Iterable[str],
    *,
    features: Iterable[str] = FAMILIES,
    bodies: bool = True,
    pixel_size: float | None = None,
) -> pd.DataFrame:
    """Describe each column that `measure` gives for these markers and options.

    The result is indexed by column, and has its `meaning`, `unit`, `family` and `marker` (None
    where it has none). Multiplying the marker's pixels by g multiplies the column by
    g ** `gain_power`. `clustered` says whether it belongs in the morphometric index; texture enters
    that through its principal components.
    """
    names = (markers,) if isinstance(markers, str) else tuple(dict.fromkeys(markers))
    columns = [*_IDENTIFIERS, *layout(names, check_families(features), bodies).columns]
    if pixel_size is not None:
        columns += [_in_micrometres(column) for column in columns if column.unit in _MICROMETRES]
    frame = pd.DataFrame(columns)
    frame["marker"] = pd.Series([column.marker for column in columns], dtype=object)
    return frame.set_index("name").rename_axis("column")


def with_micrometres(cells: pd.DataFrame, pixel_size: float) -> pd.DataFrame:
    """Return a cell table with its lengths and areas repeated in micrometres, at the end."""
    added = {
        _in_micrometres(column).name: cells[column.name].to_numpy()
        * np.float32(pixel_size ** _MICROMETRES[column.unit][2])
        for column in (*ALWAYS, *shape.columns(bodies=True))
        if column.unit in _MICROMETRES and column.name in cells
    }
    return cells.assign(**added)
