"""Say which population each sample belongs to, and which are controls.

A *sample* is a field of images, or the rows of a table that share their file, well and time point.
The rules here serve both.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.columns import usual_columns
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import (
    as_name,
    column_key,
    find_column,
    find_roles,
    listed,
    match_column,
    tidy,
)
from gpuhet.core.notes import Notes
from gpuhet.experiment.joining import Aliases, find_entries, list_samples, sample_names, texts
from gpuhet.experiment.platemap import CHANNEL, control_flags
from gpuhet.settings import Settings

BLANK = "blank"  # names the samples that the plate map lists, but gives no population
ON_REQUEST = "on request"  # the reason for leaving out what a setting excludes
PLACES = ("plate", "well", "site", "time", "file", "path")  # the columns that say where a sample is
TREATMENTS = ("treatment", "condition", "compound", "drug", "perturbation", "genotype")


@dataclass(frozen=True)
class Samples:
    """What a source itself says of its samples."""

    table: pd.DataFrame  # a row for each: some of `PLACES`, and whatever else its cells share
    described: tuple[str, ...] = ()  # columns that count as a plate map's, as a file list's do
    plate_aliases: Aliases = field(default_factory=dict)
    named_for_files: bool = False  # whether `population` is no more than the files' names
    may_be_moved: bool = False  # whether a sample sheet or a batch may give them other places
    text_columns: tuple[str, ...] = ()  # of a cell table, to suggest in a message


@dataclass(frozen=True)
class Design:
    """The samples of an experiment. All of its tables have a row for each."""

    # The samples' own columns and the plate map's, with `population` and `control`.
    samples: pd.DataFrame
    population_column: str  # where the populations' names come from
    unmapped: pd.Series  # why a sample has no population; "" if it has one
    excluded: pd.Series  # whether its population is left out on request
    positive: pd.Series  # whether it is a positive control
    channels: pd.DataFrame  # the plate map's marker, by channel
    control_column: str | None  # the one that the controls were named in, if not the populations'


def design_experiment(
    source: Samples, platemap: pd.DataFrame | None, settings: Settings, notes: Notes
) -> Design:
    """Join the plate map to the samples, and apply the settings that name populations."""
    samples, described = source.table.copy(), list(source.described)
    mapped = np.ones(len(samples), bool)
    if platemap is not None:
        rows = find_entries(samples, platemap, source.plate_aliases, notes)
        mapped, entries = rows >= 0, platemap.reset_index(drop=True).reindex(rows)
        for name, values in entries.items():
            if name in PLACES and name in samples:
                if source.may_be_moved and "file" in platemap and name in ("plate", "well", "time"):
                    samples[name] = np.where(values.notna(), values, samples[name])
                continue
            if name in samples and not (name == "population" and source.named_for_files):
                notes.add(f"The plate map's {name!r} replaces the table's own.")
            samples[name] = values.to_numpy()
            described.append(name)
    channels = samples[[name for name in described if name.startswith(CHANNEL)]]
    samples = samples.drop(columns=[*channels, "path"], errors="ignore")
    if source.may_be_moved:
        _take_batches_for_plates(samples, notes)

    described = [name for name in samples if name in described]
    column = _population_column(samples, described, source, settings, notes)
    names = _population_names(samples, column, settings)
    flagged = control_flags(samples.get("control", pd.Series("", samples.index)))
    if column in described:
        wants_blanks = BLANK in map(str.casefold, (*settings.controls, *settings.positives))
        blank = mapped & names.isna() & (flagged | wants_blanks)
        names = names.mask(blank, BLANK)

    unmapped = pd.Series("", samples.index).mask(names.isna(), f"no {column} is given")
    if column in described or column in PLACES:
        unmapped = unmapped.mask(~mapped, "not in the plate map")
    names = names.where(unmapped == "")
    _note_unmapped(samples, unmapped, column, column in described, notes)

    populations = _with_time_points(names, samples, notes)
    choose = _Chooser(samples, names, populations)
    control, control_column = choose("controls", settings.controls)
    if not settings.controls:
        control = names.notna() & flagged
        if partly := sorted(set(names[control]) & set(names[~control])):
            notes.add(f"Only some samples of {listed(partly)} are marked as controls, and used so.")
    positive, excluded = (
        choose(setting, getattr(settings, setting))[0]
        for setting in ("positives", "exclude_populations")
    )
    if (control & positive).any():
        both = listed(populations[control & positive].unique())
        raise InputError(f"{both} cannot be both a control and a positive control.")
    if excluded.any():
        notes.add(f"Left out on request: {listed(populations[excluded].unique())}.")
    if populations[~excluded].isna().all():
        raise InputError("exclude_populations leaves no population to analyse.")
    samples = samples.assign(population=populations, control=control)
    channels = channels.rename(columns=lambda name: name.removeprefix(CHANNEL))
    return Design(samples, column, unmapped, excluded, positive, channels, control_column)


def _take_batches_for_plates(samples: pd.DataFrame, notes: Notes) -> None:
    batch = next((name for name in samples if column_key(name) in ("batch", "batchid")), None)
    if batch and samples[batch].nunique() > 1 == len(set(texts(samples, "plate"))):
        samples["plate"] = _as_text(samples[batch])
        notes.add(f"Each {batch!r} is treated as a plate: the unit that controls normalise.")


def _population_column(
    samples: pd.DataFrame, described: list[str], source: Samples, settings: Settings, notes: Notes
) -> str:
    """The column that is named, else the likeliest of the plate map's, else the well or file."""
    if settings.population is not None:
        where = "the plate map" if described else "the table"
        choices = dict.fromkeys([*samples, *source.text_columns])
        return match_column(settings.population, choices, where=where)
    roles = (settings.classes, settings.replicate, settings.block)
    doses = _dose_columns(samples, settings).values()
    other_roles = {"control", "batch", "replicate", *(column_key(r) for r in (*roles, *doses) if r)}
    free = [
        name for name in described if name not in PLACES and column_key(name) not in other_roles
    ]
    treatments = [name for name in free if column_key(name) in TREATMENTS]
    column = find_roles(described).get("population")
    has_populations = "population" in samples
    unnamed = not has_populations or source.named_for_files
    if not column and unnamed and 1 in (len(free), len(treatments)):
        column = (treatments or free)[0]
    if column not in (None, "population"):
        notes.add(f"Populations were taken from the plate map's {column!r}.")
    elif column is None and has_populations and source.named_for_files:
        notes.add("No populations were named, so each file or sheet was taken for one.")
    if column or has_populations:
        return column or "population"
    others = [name for name in samples if name not in (*PLACES, "control")]
    hint = f" --population can name one of {listed(others)}." if others else ""
    if unit := next((name for name in ("well", "file") if name in samples), None):
        notes.add(f"No populations were named, so each {unit} was taken for one.{hint}")
        return unit
    raise InputError(
        f"Say which column names the populations, with --population. The table's columns of text "
        f"are {listed(source.text_columns) or 'none'}."
    )


def _dose_columns(samples: pd.DataFrame, settings: Settings) -> dict[str, str]:
    """The columns of the "dose" and its "unit", as far as there are any."""
    roles = usual_columns(samples, ())
    if settings.dose and (named := find_column(settings.dose, [*samples])):
        roles["dose"] = named
    return {role: roles[role] for role in ("dose", "unit") if role in roles}


def _population_names(samples: pd.DataFrame, column: str, settings: Settings) -> pd.Series:
    values = sample_names(samples) if column == "well" else samples[column]
    names = _as_text(pd.Series(values, samples.index, object))
    names = names.where(names != "")
    roles = _dose_columns(samples, settings)
    if "dose" in roles and settings.population is None and column_key(column) in TREATMENTS:
        # A treatment that was taken for the population unasked must not pool its doses.
        parts = zip(*(texts(samples, name) for name in roles.values()), strict=True)
        doses = pd.Series([" ".join(filter(None, part)) for part in parts], samples.index)
        series = doses.groupby(names).transform("nunique") > 1
        names = names.mask(series & (doses != ""), names + " " + doses)
    return names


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


def _with_time_points(names: pd.Series, samples: pd.DataFrame, notes: Notes) -> pd.Series:
    if "time" not in samples or samples["time"].nunique() < 2:
        return names
    notes.add("Each time point of a population is analysed as a population of its own.")
    return names + (" t" + _as_text(samples["time"])).fillna("")


@dataclass(frozen=True)
class _Chooser:
    """Finds the samples that a setting names, in any letter case."""

    samples: pd.DataFrame
    names: pd.Series  # the populations, whatever their time point
    populations: pd.Series

    def __call__(self, setting: str, given: Sequence[str]) -> tuple[pd.Series, str | None]:
        """Which samples are among `given`, and the other column that all were found in, if any."""
        chosen, columns = pd.Series(False, self.samples.index), set()
        for text in given:
            among, column = self._find(setting, tidy(text))
            chosen |= among & self.names.notna()
            columns.add(column)
        return chosen, columns.pop() if len(columns) == 1 else None

    def _find(self, setting: str, text: str) -> tuple[pd.Series, str | None]:
        """A population, or COLUMN=VALUE, or a value that only one of the other columns has."""
        for names in (self.names, self.populations):
            if (among := _equal(names, text)) is not None:
                return among, None
        left, _, value = text.partition("=")
        column = find_column(left, [*self.samples]) if value else None
        columns = [column] if column else [name for name in self.samples if name not in PLACES]
        holders = {
            name: among
            for name in columns
            if (among := _equal(self.samples[name], value if column else text)) is not None
        }
        if len({tuple(among) for among in holders.values()}) == 1:
            name = next(iter(holders))
            return holders[name], name
        known = self.names.dropna().unique()
        hint = did_you_mean(text, known) or f" The populations are {listed(known)}."
        if holders:
            hint = f" It stands in {listed(holders)}: say which, as COLUMN={text}."
        raise InputError(f"{setting} names {text!r}, which is no population.{hint}")


def _equal(values: pd.Series, text: str) -> pd.Series | None:
    names = _as_text(values)
    spelling = find_column(text, list(names.dropna().unique()))
    return None if spelling is None else names == spelling


def _as_text(values: pd.Series) -> pd.Series:
    return values.astype(object).map(as_name, na_action="ignore").astype(object)
