"""Which fields to leave out: blurred, saturated, dirty or empty.

A fault must be large enough to matter and unusual for the plate. Dimness and sparseness are never
faults, and what a population shows in its other wells too is taken to be its nature.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

PIXEL_TYPE = "_pixel_type"  # after a marker, the column of its images' type

EMPTY = "empty: no cells"
MIN_PLATE_FIELDS = 5  # a smaller plate is judged against the whole run
USUAL_QUANTILE = 0.35  # below the median, so that it holds with half of a plate spoilt
BLUR_RATIO = 1.5  # times the usual edge width; sharp fields differ by far less
BLUR_ADDED = 0.07  # nuclear diameters of defocus; less moves no measurement much
BLUR_BEYOND_DOUBT = 0.2  # nuclear diameters of defocus that no cell line's nuclei imitate
SATURATED_SHARE = 0.03  # of the cells' pixels; a few clipped mitotic figures stay below it
DEBRIS_SHARE = 0.01  # of the field
PATCH_RATIO = 1.5  # times the brightness of nuclei, which crowding alone does not reach
UNUSUAL_RATIO = 3.0  # times the usual saturation, debris or patch


def judge_fields(fields: pd.DataFrame, *, markers: Sequence[str], nuclei: str) -> pd.Series:
    """Give each field's reasons for exclusion, or "" where there is none.

    `fields` has the columns plate, well, population, cells, and `<marker>_<figure>` for the
    figures of a channel, which are NaN where a marker was not stained. Focus is judged on the
    nuclear stain alone, since how sharp another marker looks is biology.
    """
    table = fields.reset_index(drop=True)
    reasons: list[list[str]] = [[] for _ in range(len(table))]

    def figure(marker: str, name: str) -> pd.Series:
        return pd.Series(table.get(f"{marker}_{name}"), table.index, float)

    def blame(guilty: pd.Series, values: pd.Series, message: str, marker: str = nuclei) -> None:
        for row in np.flatnonzero(guilty):
            reasons[row].append(message.format(values[row], marker=marker))

    occupied = table["cells"] > 0  # where all cells died, what is left of them is no fault
    blur = figure(nuclei, "blur")
    usual = _on_plate(table, blur)
    expected = np.fmax(usual, _in_other_wells(table, blur))
    soft = (blur > BLUR_RATIO * expected) & (blur > np.hypot(expected, BLUR_ADDED))
    soft |= (blur > BLUR_RATIO * usual) & (blur > np.hypot(usual, BLUR_BEYOND_DOUBT))
    blame(soft, blur / usual, "blur: edges {:.1f} times as wide as usual")

    for marker in dict.fromkeys([nuclei, *markers]):
        if (types := table.get(marker + PIXEL_TYPE)) is not None:
            alike = table.groupby(["plate", types])["well"].transform("size")
            odd = alike < alike.groupby(table["plate"]).transform("max")
            blame(odd, types, "bit depth: {marker} is {}, unlike most of the plate", marker)
        share = figure(marker, "saturation")
        clipped = share > SATURATED_SHARE + UNUSUAL_RATIO * _on_plate(table, share)
        blame(clipped, share, "saturation: {:.0%} of the cells' {marker} pixels", marker)
        share = figure(marker, "debris")
        dirty = share > DEBRIS_SHARE + UNUSUAL_RATIO * _expected(table, share)
        blame(dirty & occupied, share, "debris: {:.0%} of the field is bright in {marker}", marker)

    # Debris that was cut up into "nuclei" lies inside cells, but is too solid to be nuclei.
    # Plates differ in gain, so levels are compared as multiples of their own plate's brightness.
    level = _on_plate(table, figure(nuclei, "brightness"), fewest=1).where(lambda usual: usual > 0)
    patch = figure(nuclei, "patch") / level
    brightness = _expected(table, figure(nuclei, "brightness") / level)
    solid = (patch > PATCH_RATIO * brightness) & (patch > UNUSUAL_RATIO * _expected(table, patch))
    message = "debris: a large patch {:.1f} times as bright as nuclei"
    blame(solid & occupied, patch / brightness, message)

    blame(~occupied, table["cells"], EMPTY)
    return pd.Series(["; ".join(of_field) for of_field in reasons], fields.index, str, "reason")


def _on_plate(table: pd.DataFrame, values: pd.Series, fewest: int = MIN_PLATE_FIELDS) -> pd.Series:
    """The usual value among the fields of each field's plate that have cells."""
    values = values.where(table["cells"] > 0)
    plates = values.groupby(table["plate"], dropna=False, observed=True)
    usual = plates.transform("quantile", USUAL_QUANTILE)
    enough = plates.transform("count") >= fewest
    return usual.where(enough, values.quantile(USUAL_QUANTILE))


def _in_other_wells(table: pd.DataFrame, values: pd.Series) -> pd.Series:
    """The lower median over the other wells of each field's population; NaN if it has none."""
    keys = ["population", "plate", "well"]
    by_well = values.where(table["cells"] > 0).groupby(
        [table[key] for key in keys], dropna=False, observed=True
    )
    wells = pd.DataFrame({"value": by_well.median().to_numpy()})
    wells["population"] = by_well.size().index.codes[0]
    wells = wells.dropna().sort_values(["population", "value"])
    peers = wells.groupby("population")["value"]
    rank, count = peers.cumcount().to_numpy(), peers.transform("size").to_numpy()
    middle = np.maximum(count - 2, 0) // 2
    middle += (rank <= middle) & (count > 1)  # step over the well itself
    medians = wells["value"].to_numpy()[np.arange(len(wells)) - rank + middle]
    others = pd.Series(medians, wells.index).where(count > 1)
    return others.reindex(by_well.ngroup()).set_axis(table.index)


def _expected(table: pd.DataFrame, values: pd.Series) -> pd.Series:
    """The higher of what is usual for the plate and for the population."""
    return np.fmax(_on_plate(table, values), _in_other_wells(table, values))
