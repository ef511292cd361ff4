"""The columns of the cell table: their order, meanings and units."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import combinations, product
from types import ModuleType
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.features import (
    cooccurrence,
    correlation,
    crowding,
    granularity,
    intensity,
    periphery,
    radial,
    shape,
    spots,
    texture,
)
from gpuhet.features.columns import AREA, LENGTH, Column, LabelKinds, parts_of

Family = Literal["intensity", "shape", "radial", "spots", "cooccurrence", "granularity", "texture"]
FAMILIES: tuple[Family, ...] = get_args(Family)
DEFAULT_FAMILIES = tuple(family for family in FAMILIES if family != "texture")

_IDENTIFIERS = tuple(
    Column(name, meaning, "", "identifier", clustered=False)
    for name, meaning in (
        ("field", "Place of the field in a batch, from 0"),
        ("label", "The value in the label image of the nuclei, or else of the cells"),
        ("on_edge", "Whether the nucleus or the cell body touches the edge of the image"),
    )
)
_MICROMETRES = {LENGTH: ("_um", "micrometres", 1), AREA: ("_um2", "square micrometres", 2)}
# A module, and the arguments that its functions `columns` and `measure` both take.
Block = tuple[ModuleType, *tuple[Any, ...]]


class Layout(NamedTuple):
    """The measured columns, and the blocks that give all but the first three."""

    columns: tuple[Column, ...]
    names: tuple[str, ...]
    blocks: tuple[Block, ...]


def label_kinds(*, nuclei: bool, bodies: bool) -> LabelKinds:
    """Name the kinds of label that are given."""
    if not nuclei and not bodies:
        raise InputError("There is nothing to measure without nuclei or bodies. Give either.")
    return ("nucleus", "cell") if nuclei and bodies else ("nucleus",) if nuclei else ("cell",)


def check_families(features: str | Iterable[str]) -> tuple[Family, ...]:
    """Return the named families in their standard order."""
    wanted = [features] if isinstance(features, str) else list(features)
    for name in wanted:
        if name not in FAMILIES:
            raise InputError(f"features holds {name!r}. Choose among {', '.join(FAMILIES)}.")
    return tuple(family for family in FAMILIES if family in wanted)


@lru_cache(maxsize=64)
def layout(
    markers: tuple[str, ...],
    families: tuple[Family, ...],
    kinds: LabelKinds,
    nuclear_stain: str | None = None,
) -> Layout:
    """Lay out the matrix of measurements: area and centre first, and texture last."""
    core = kinds[0]
    blocks: list[Block] = [(shape, kinds)]
    if "cell" in kinds:
        blocks.append((crowding, core))
    for marker in markers:
        blocks += [(intensity, marker, kinds), (radial, marker, core)]
        parts = [p for p in parts_of(kinds) if (marker, p) != (nuclear_stain, "cytoplasm")]
        if "cytoplasm" in parts:
            blocks.append((periphery, marker))
        blocks += product((spots, cooccurrence, granularity), [marker], parts)
    # Sorted, so that a pair has one name whichever channels hold it.
    blocks += [(correlation, *pair, kinds) for pair in combinations(sorted(markers), 2)]
    blocks += [(texture, marker, core) for marker in markers]
    columns = [  # whatever the families, in the order of the first three moments
        shape.area_column(core),
        Column("centroid_y", f"Row of the {core}'s centre", LENGTH, "position", clustered=False),
        Column("centroid_x", f"Column of the {core}'s centre", LENGTH, "position", clustered=False),
    ]
    described = {block: block[0].columns(*block[1:]) for block in blocks}
    chosen = tuple(block for block in blocks if described[block][0].family in families)
    columns += [column for block in chosen for column in described[block]]
    return Layout(tuple(columns), tuple(column.name for column in columns), chosen)


def _in_micrometres(column: Column) -> Column:
    suffix, unit, _ = _MICROMETRES[column.unit]
    return column._replace(name=column.name + suffix, unit=unit, clustered=False)


def feature_dictionary(
    markers: Iterable[str],
    *,
    features: Iterable[str] = DEFAULT_FAMILIES,
    nuclei: bool = True,
    bodies: bool = True,
    pixel_size: float | None = None,
    nuclear_stain: str | None = None,
) -> pd.DataFrame:
    """Describe each column that `measure` gives for these markers and options.

    The result is indexed by column, and has its `meaning`, `unit`, `family` and `marker` (None
    where it has none). A column about two markers names the second in `partner`. Multiplying the
    marker's pixels by g multiplies the column by g ** `gain_power`. `clustered` says whether it
    belongs in the morphometric index; texture enters that through its principal components.
    `cellprofiler` names the nearest of CellProfiler's measurements, where it has one, and `label`
    is what the report calls the column.
    """
    names = (markers,) if isinstance(markers, str) else tuple(dict.fromkeys(markers))
    kinds = label_kinds(nuclei=nuclei, bodies=bodies)
    columns = [
        *_IDENTIFIERS,
        *layout(names, check_families(features), kinds, nuclear_stain).columns,
    ]
    if pixel_size is not None:
        columns += [_in_micrometres(column) for column in columns if column.unit in _MICROMETRES]
    frame = pd.DataFrame(columns)
    in_words = frame["name"].str.replace("nucleus_", "nuclear ").str.replace("_", " ")
    frame["label"] = frame["label"].mask(frame["label"] == "", in_words)
    for field in ("marker", "partner"):
        frame[field] = pd.Series([getattr(column, field) for column in columns], dtype=object)
    return frame.set_index("name").rename_axis("column")


def with_micrometres(
    cells: pd.DataFrame, columns: Iterable[Column], pixel_size: float
) -> pd.DataFrame:
    """Return a cell table with its lengths and areas repeated in micrometres, at the end."""
    added = {
        _in_micrometres(column).name: cells[column.name].to_numpy()
        * np.float32(pixel_size ** _MICROMETRES[column.unit][2])
        for column in columns
        if column.unit in _MICROMETRES
    }
    return cells.assign(**added)
