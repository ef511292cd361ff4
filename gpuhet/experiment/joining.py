"""Join a plate map or a sample sheet to the samples. Nothing else does."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.core.errors import InputError
from gpuhet.core.names import as_name, fold, listed, squash
from gpuhet.core.notes import Notes
from gpuhet.core.wells import normalise_well
from gpuhet.io.sources import FILE_SUFFIXES

Aliases = Mapping[str, Iterable[str]]  # by plate, the other names that it goes by


def texts(table: pd.DataFrame, column: str) -> list[str]:
    """A column of names, with "" for those that are missing."""
    if column not in table:
        return [""] * len(table)
    return ["" if pd.isna(value) else as_name(value) for value in table[column]]


def sample_names(samples: pd.DataFrame) -> list[str]:
    """What each sample is called: its well, after its plate if there are several, or its file."""
    plates, wells, files = (texts(samples, column) for column in ("plate", "well", "file"))
    if len(set(plates)) > 1:
        wells = [well and f"{plate}/{well}" for plate, well in zip(plates, wells, strict=True)]
    return [well or file for well, file in zip(wells, files, strict=True)]


def list_samples(samples: pd.DataFrame) -> str:
    """Count the wells or files, and name a few, for a note."""
    names = list(dict.fromkeys(sample_names(samples)))
    kind = "well" if any(map(normalise_well, texts(samples, "well"))) else "file"
    return f"{len(names):,} {kind}{'s' * (len(names) > 1)} ({listed(names, 6)})"


def find_entries(
    samples: pd.DataFrame, platemap: pd.DataFrame, aliases: Aliases, notes: Notes
) -> NDArray[np.intp]:
    """Return each sample's row of the plate map, or -1 where it has none."""
    notes.add(*platemap.attrs.get("notes", ()))
    rows = np.full(len(samples), -1)
    # Images that are not on a plate have their file's name for a well.
    files = texts(samples, "path" if "path" in samples else "well")
    # One file may hold a whole plate, and is then in many rows.
    if "file" in platemap and not ("well" in platemap and platemap["file"].duplicated().any()):
        rows = _by_file(files, texts(platemap, "file"))
    if (rows < 0).all() and "well" in platemap and "well" in samples:
        rows = _by_well(samples, platemap, aliases, notes)
    if (rows < 0).all():
        raise InputError(
            f"The plate map has none of the samples. It describes {list_samples(platemap)}, and "
            f"the cells are from {list_samples(samples)}. Give it a column well if the cells have "
            "wells, or else a column file."
        )
    if len(unused := platemap.drop(platemap.index[rows[rows >= 0]])):
        notes.add(f"There are no cells for the plate map's {list_samples(unused)}.")
    return rows


def _by_well(
    samples: pd.DataFrame, platemap: pd.DataFrame, aliases: Aliases, notes: Notes
) -> NDArray[np.intp]:
    plates = texts(samples, "plate")
    matched = _match_plates({plate: aliases.get(plate, ()) for plate in plates}, platemap, notes)
    described = [_without_suffixes(well) for well in texts(platemap, "well")]
    entries = pd.MultiIndex.from_arrays([texts(platemap, "plate"), described])
    if entries.has_duplicates:
        raise InputError(
            f"The sample sheet's files ({listed(texts(platemap, 'file'), 3)}) are not those of the "
            "cells, and several of them share a well."
        )
    wells = (normalise_well(well) or _without_suffixes(well) for well in texts(samples, "well"))
    wanted = [(matched.get(plate, "?"), well) for plate, well in zip(plates, wells, strict=True)]
    return np.asarray(entries.get_indexer(wanted))


def _match_plates(plates: Aliases, platemap: pd.DataFrame, notes: Notes) -> dict[str, str]:
    """Return the plate map's name for each plate, given the other names that it goes by.

    The name is "" for a map without plates, which describes every plate alike.
    """
    if "plate" not in platemap:
        return dict.fromkeys(plates, "")
    mapped = list(dict.fromkeys(map(str, platemap["plate"])))
    matched = {plate: plate for plate in plates if plate in mapped}

    def loosely(name: str) -> str:
        return re.sub(r"^(?:plate|p)?[-#]?0*(?=\d)", "", squash(name))

    for form in (fold, loosely):
        free = [name for name in mapped if name not in matched.values()]
        fits = {
            plate: [name for name in free if form(name) in map(form, (plate, *aliases))]
            for plate, aliases in plates.items()
            if plate not in matched
        }
        claimed = [name for names in fits.values() for name in names]
        matched |= {p: n[0] for p, n in fits.items() if len(n) == 1 == claimed.count(n[0])}
    if not matched and len(plates) == 1 == len(mapped):
        matched = dict.fromkeys(plates, mapped[0])
        notes.add(f"The only plate was taken to be the plate map's {mapped[0]!r}.")
    if not matched:
        cause = f"the plates are {listed(plates)}" if any(plates) else "the cells name no plate"
        raise InputError(
            f"The plate map describes {listed(mapped)}, but {cause}. Use the same names, or leave "
            "out its plate column if all plates are alike."
        )
    return matched


def _without_suffixes(name: str) -> str:
    while suffix := next((s for s in FILE_SUFFIXES if name.lower().endswith(s)), None):
        name = name[: -len(suffix)]
    return name


def _by_file(paths: list[str], typed: list[str]) -> NDArray[np.intp]:
    """Match files by the ends of their paths, whatever the suffix, letter case or first folders."""

    def endings(path: str) -> list[tuple[str, ...]]:
        parts = PurePosixPath(fold(_without_suffixes(path)).replace("\\", "/")).parts
        return [parts[start:] for start in range(len(parts))]

    files = defaultdict(list)
    for path in dict.fromkeys(paths):
        for ending in endings(path):
            files[ending].append(path)
    row_of: dict[str, int] = {}
    for row, name in enumerate(typed):
        matches = next((files[ending] for ending in endings(name) if ending in files), [])
        if len(matches) > 1:
            raise InputError(
                f"In the sample sheet, {name!r} could be any of {listed(matches, 3)}. Write its "
                "folder before it."
            )
        if matches and row_of.setdefault(matches[0], row) != row:
            raise InputError(
                f"In the sample sheet, {typed[row_of[matches[0]]]!r} and {name!r} are the same "
                "file. Remove one."
            )
    return np.array([row_of.get(path, -1) for path in paths], np.intp)
