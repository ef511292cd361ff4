"""What each well of an experiment holds, from its images' listing and its plate map."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import as_name, find_column, find_roles, listed, match_column, tidy
from gpuhet.experiment.platemap import CHANNEL, entry_rows, list_wells, match_plates
from gpuhet.experiment.staining import Well, nuclear_marker, well_stains
from gpuhet.io.images.fields import Listing
from gpuhet.io.images.layouts import stem
from gpuhet.io.sources import IMAGE_SUFFIXES

_Entry = dict[str, Any]  # a row of the plate map, with None for blanks


@dataclass(frozen=True)
class WellDesign:
    """What one well holds."""

    population: str
    control: bool  # whether its plate is normalised to it
    channels: dict[str, str]  # the marker by channel id; nuclear first, and none that is unstained
    metadata: dict[str, Any]  # the plate map's other columns: text, a number, or None if blank


@dataclass(frozen=True, repr=False)
class Design:
    """An experiment's wells, each given by its plate and its name."""

    nuclei: str
    markers: tuple[str, ...]  # nuclear first
    wells: dict[Well, WellDesign]
    unmapped: dict[Well, str]  # wells that have images but are not analysed, and why
    notes: tuple[str, ...] = ()

    def __repr__(self) -> str:
        populations = {well.population for well in self.wells.values()}
        return (
            f"Design({len(self.wells)} wells, {len(populations)} populations, "
            f"markers {', '.join(self.markers)})"
        )


def design_experiment(
    listing: Listing,
    platemap: pd.DataFrame | None,
    *,
    population: str | None = None,
    channels: Mapping[str, str] | None = None,
    nuclei: str | None = None,
    controls: Iterable[str] = (),
) -> Design:
    """Say what each well holds. No file is read.

    `population` names a column of the plate map, or is "well" or "plate". `channels` gives markers
    by channel for every well. `controls` names the control populations, in place of the plate map's
    control column.
    """
    notes: list[str] = []
    several = len(listing.plates) > 1
    if platemap is None:
        columns, entries = [], {well: dict[str, Any]() for well in listing.wells}
    else:
        notes += platemap.attrs.get("notes", ())
        columns, entries = list(platemap.columns), _entries(listing, platemap, notes)
    others = [c for c in columns if c not in ("plate", "well", "control") and not _is_channel(c)]
    source = _population_column(population, others, columns, notes)

    unmapped = {well: "not in the plate map" for well in listing.wells if well not in entries}
    populations = {}
    for (plate, well), entry in entries.items():
        own = {"plate": plate, "well": f"{plate}/{well}" if several else well}
        if (name := own.get(source, entry.get(source))) is None:
            unmapped[plate, well] = f"the plate map gives no {source}"
        else:
            populations[plate, well] = as_name(name)
    if not populations:
        raise InputError(f"The plate map gives no {source} for any well that has images.")

    mapped = {
        well: {c.removeprefix(CHANNEL): entries[well][c] or "" for c in columns if _is_channel(c)}
        for well in populations
    }
    given = {str(channel): str(marker) for channel, marker in (channels or {}).items()}
    stains = well_stains(listing, mapped, given, nuclei, notes)
    nuclear = nuclear_marker(nuclei, stains, listing)
    for key in [key for key in populations if nuclear not in stains[key].values()]:
        unmapped[key] = f"not stained for {nuclear}"
        del populations[key]
    for reason in dict.fromkeys(unmapped.values()):
        left = list_wells([well for well in unmapped if unmapped[well] == reason], plates=several)
        notes.append(f"The images of {left} were left out: {reason}.")

    marked = _control_wells(controls, populations, entries, notes)
    wells = {
        well: WellDesign(
            name,
            well in marked,
            dict(sorted(stains[well].items(), key=lambda item: item[1] != nuclear)),
            # A column called population gives way to the one that the populations come from.
            {column: entries[well][column] for column in others if column != "population"},
        )
        for well, name in populations.items()
    }
    markers = dict.fromkeys(marker for well in wells.values() for marker in well.channels.values())
    return Design(nuclear, tuple(markers), wells, unmapped, tuple(notes))


def _is_channel(column: str) -> bool:
    return column.startswith(CHANNEL)


def _entries(listing: Listing, platemap: pd.DataFrame, notes: list[str]) -> dict[Well, _Entry]:
    """Return the plate map's entry for each well that has images and an entry."""
    aliases = {plate: listing.plate_aliases.get(plate, ()) for plate in listing.plates}
    matched = match_plates(aliases, platemap, notes)
    # Images that are not on a plate go by their file's name, with or without its suffix.
    rows = {
        (plate, stem(well) if well.lower().endswith(IMAGE_SUFFIXES) else well): row
        for (plate, well), row in entry_rows(platemap).items()
    }
    found = {
        (plate, well): rows[matched[plate], well]
        for plate, well in listing.wells
        if (matched.get(plate), well) in rows
    }
    if not found:
        raise InputError(
            f"The plate map has none of the wells that have images. It has "
            f"{listed(platemap['well'], 4)}; the images are of "
            f"{listed((well for _, well in listing.wells), 4)}."
        )
    used = set(found.values())
    if unused := [well for well, row in rows.items() if row not in used]:
        wells = list_wells(unused, plates=len({plate for plate, _ in rows}) > 1)
        notes.append(f"There are no images for the plate map's {wells}.")
    records = platemap.astype(object).where(platemap.notna(), None).to_dict("records")
    return {well: records[row] for well, row in found.items()}


def _population_column(
    population: str | None, others: list[str], columns: list[str], notes: list[str]
) -> str:
    if population is not None:
        choices = list(dict.fromkeys([*columns, "well", "plate"]))
        if not columns and find_column(population, choices) is None:
            raise InputError(
                f"Without a plate map, population must be 'well' or 'plate', not {population!r}."
            )
        return match_column(population, choices, where="the plate map")
    if not others:
        notes.append("No populations were given, so each well was taken for one.")
        return "well"
    found = find_roles(others).get("population") or (others[0] if len(others) == 1 else None)
    if found is None:
        raise InputError(
            f"Which column of the plate map names the populations: {listed(others)}? Give it as "
            "--population NAME, or call that column population."
        )
    if found != "population":
        notes.append(f"Populations were taken from the plate map's {found!r}.")
    return found


def _control_wells(
    controls: Iterable[str],
    populations: dict[Well, str],
    entries: dict[Well, _Entry],
    notes: list[str],
) -> set[Well]:
    names = list(dict.fromkeys(populations.values()))
    chosen = set()
    for control in [controls] if isinstance(controls, str) else controls:
        if (found := find_column(tidy(str(control)), names)) is None:
            hint = did_you_mean(control, names) or f" The populations are {listed(names)}."
            raise InputError(f"The control {control!r} is not a population.{hint}")
        chosen.add(found)
    if chosen:
        return {well for well, name in populations.items() if name in chosen}
    marked = {well for well in populations if entries[well].get("control")}
    unmarked = {name for well, name in populations.items() if well not in marked}
    if partly := sorted(unmarked & {populations[well] for well in marked}):
        notes.append(f"Only some wells of {listed(partly)} are marked as controls, and used so.")
    return marked
