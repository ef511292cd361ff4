"""Say which population each sample belongs to, and which are controls.

A *sample* is a field of images, or the rows of a table that share their file, well and time point.
The rules here serve both.
"""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.design import result as roles
from gpuhet.analysis.design.choice import choose
from gpuhet.analysis.design.find import Overrules, find_design
from gpuhet.analysis.design.structure import as_text
from gpuhet.core.errors import InputError
from gpuhet.core.names import column_key, listed
from gpuhet.core.notes import Notes
from gpuhet.experiment.joining import Aliases, find_entries, list_samples, sample_names, texts
from gpuhet.experiment.platemap import CHANNEL, control_flags
from gpuhet.settings import Settings

BLANK = "blank"  # names the samples that the plate map lists, but gives no population
ON_REQUEST = "on request"  # the reason for leaving out what a setting excludes
PLACES = ("plate", "well", "site", "time", "file", "path")  # the columns that say where a sample is


@dataclass(frozen=True)
class Samples:
    """What a source itself says of its samples."""

    table: pd.DataFrame  # a row for each: some of `PLACES`, and whatever else its cells share
    described: tuple[str, ...] = ()  # columns that count as a plate map's, as a file list's do
    plate_aliases: Aliases = field(default_factory=dict)
    named_for_files: bool = False  # whether `population` is no more than the files' names
    may_be_moved: bool = False  # whether a sample sheet or a batch may give them other places
    text_columns: tuple[str, ...] = ()  # of a cell table
    are_wells: bool = False  # whether the table has only one row for each well


@dataclass(frozen=True)
class Assignment:
    """The samples of an experiment. All of its tables have a row for each."""

    # The samples' own columns and the plate map's, with `population` and `control`.
    samples: pd.DataFrame
    population_column: str  # where the populations' names come from
    unmapped: pd.Series  # why a sample has no population; "" if it has one
    excluded: pd.Series  # whether its population is left out on request
    positive: pd.Series  # whether it is a positive control
    channels: pd.DataFrame  # the plate map's marker, by channel
    design: roles.Design


def overrules(settings: Settings) -> Overrules:
    """What the settings say of the design."""
    return Overrules(**{name: getattr(settings, name) for name in Overrules.__dataclass_fields__})


def design_experiment(
    source: Samples, platemap: pd.DataFrame | None, settings: Settings, notes: Notes
) -> Assignment:
    """Join the plate map to the samples, and read the design from them."""
    samples, described, mapped = _join(source, platemap, notes)
    channels = samples[[name for name in described if name.startswith(CHANNEL)]]
    samples = samples.drop(columns=[*channels, "path"], errors="ignore")
    flagged = control_flags(samples.get("control", pd.Series("", samples.index)))
    table = pd.DataFrame({name: as_text(values) for name, values in samples.items()}, samples.index)
    table = table.drop(columns="control", errors="ignore")
    if source.may_be_moved:
        _take_batches_for_plates(samples, notes)

    # Wells that the plate map lists with nothing in them may be the controls.
    asked = BLANK in map(str.casefold, (*settings.controls, *settings.positives))
    resort = "population" if source.named_for_files and "population" not in described else ""
    named = overrules(settings)
    if (asked or flagged.any()) and described:
        plain = Overrules(population=settings.population, classes=settings.classes)
        for column in find_design(table, plain, None, resort).populations[:1]:
            blank = mapped & (table[column] == "") & (flagged | asked) & (column in described)
            table[column] = table[column].mask(blank, BLANK)
    stainings = channels.astype(object).fillna("").astype(str).agg("/".join, axis=1)
    design = find_design(table, named, flagged, resort, stainings if channels.size else None)

    column = next(iter(design.populations), "population")
    if "population" in table and table["population"].equals(table.get(column)):
        column = "population" if column not in described else column
    names = pd.Series(design.label("population"), samples.index, object)
    unmapped = pd.Series("", samples.index).mask(names == "", f"no {column} is given")
    if column in described or column in PLACES:
        unmapped = unmapped.mask(~mapped, "not in the plate map")
    names = names.where(unmapped == "")
    _note_unmapped(samples, unmapped, column, column in described, notes)
    control, positive = (names.notna() & flag for flag in (design.control, design.positive))
    if partly := sorted(set(names[control]) & set(names[~control])):
        notes.add(f"Only some samples of {listed(partly)} are marked as controls, and used so.")
    known = [design.label("treatment"), design.label("population")]
    free = table.drop(columns=["well", "site"], errors="ignore")
    excluded = choose("exclude_populations", settings.exclude_populations, free, known).samples
    excluded = names.notna() & excluded
    if excluded.any():
        notes.add(f"Left out on request: {listed(names[excluded].unique())}.")
    if names[~excluded].isna().all():
        raise InputError("exclude_populations leaves no population to analyse.")
    samples = samples.assign(population=names, control=control)
    channels = channels.rename(columns=lambda name: name.removeprefix(CHANNEL))
    return Assignment(samples, column, unmapped, excluded, positive, channels, design)


def _join(
    source: Samples, platemap: pd.DataFrame | None, notes: Notes
) -> tuple[pd.DataFrame, list[str], Mask]:
    """The samples with the plate map's columns, those columns, and which samples it describes."""
    samples, described = source.table.copy(), list(source.described)
    if platemap is None:
        return samples, described, np.ones(len(samples), bool)
    rows = find_entries(samples, platemap, source.plate_aliases, notes)
    for name, values in platemap.reset_index(drop=True).reindex(rows).items():
        if name in PLACES and name in samples:
            if source.may_be_moved and "file" in platemap and name in ("plate", "well", "time"):
                samples[name] = np.where(values.notna(), values, samples[name])
            continue
        if name in samples and not (name == "population" and source.named_for_files):
            notes.add(f"The plate map's {name!r} replaces the table's own.")
        samples[name] = values.to_numpy()
        described.append(name)
    return samples, described, rows >= 0


def _take_batches_for_plates(samples: pd.DataFrame, notes: Notes) -> None:
    batch = next((name for name in samples if column_key(name) in ("batch", "batchid")), None)
    if batch and samples[batch].nunique() > 1 == len(set(texts(samples, "plate"))):
        samples["plate"] = pd.Series(as_text(samples[batch]), samples.index, object).where(
            samples[batch].notna()
        )
        notes.add(f"Each {batch!r} is treated as a plate: the unit that controls normalise.")


def _note_unmapped(
    samples: pd.DataFrame, unmapped: pd.Series, column: str, in_platemap: bool, notes: Notes
) -> None:
    if (unmapped != "").all():
        raise InputError(f"No {column} is given for any of the cells.")
    for reason in unmapped[unmapped != ""].unique():
        left = samples[unmapped == reason]
        what = f"The cells of {list_samples(left)}" if any(sample_names(left)) else "Some cells"
        blank = in_platemap and reason.endswith("is given")
        advice = f" If those are the controls, say so with --control {BLANK}." * blank
        notes.add(f"{what} were left out: {reason}.{advice}")
