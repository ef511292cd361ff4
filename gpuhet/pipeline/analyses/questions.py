"""Turn the settings into the columns that each analysis is given, and check their limits."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from gpuhet.analysis.limits import MAX_COMPARED, MAX_POPULATIONS, check_limits
from gpuhet.core.errors import InputError
from gpuhet.core.names import find_column, match_column
from gpuhet.core.notes import Notes
from gpuhet.experiment.design import Assignment
from gpuhet.pipeline.cells.gate import parse_gates
from gpuhet.pipeline.cells.tables import DISPLACED
from gpuhet.settings import Settings

UNASKED_MARKERS = 64  # S3 compares every pair, and no panel of antibodies is larger


@dataclass(frozen=True)
class SourceColumns:
    """The columns that a source's cells have, and what to do with them unless told otherwise."""

    features: pd.DataFrame  # the dictionary of the columns of numbers
    markers: dict[str, list[str]]  # each with its columns
    labels: tuple[str, ...]  # the other columns
    morphometry: list[str] | None = None  # what subtypes are found in; None for the markers
    responses: list[str] = field(default_factory=list)  # tested for effects, besides the markers
    nuclei: str | None = None  # the nuclear stain
    set_aside: dict[str, str] = field(default_factory=dict)  # numbers that are no markers, and why


@dataclass(frozen=True)
class Questions:
    """Columns are spelled as the cells have them."""

    markers: dict[str, list[str]]
    subtype_features: list[str]
    state_columns: list[str]
    effect_features: list[str]
    gated: list[str]  # the measurements that `where` tests
    keep_markers: list[str]
    classes: str | None
    nuclei: str | None  # the nuclear stain, which is scored once per staining set
    state_labels: str | None = None  # the column of the user's own states

    @property
    def measured(self) -> list[str]:
        """Every column of numbers that some analysis reads."""
        others = (self.subtype_features, self.state_columns, self.effect_features)
        return columns_of([*self.markers.values(), *others])

    @property
    def normalised(self) -> list[str]:
        return columns_of([self.measured, self.gated])


def columns_of(groups: Iterable[Iterable[str]]) -> list[str]:
    return list(dict.fromkeys(column for group in groups for column in group))


def ask(settings: Settings, design: Assignment, offer: SourceColumns, notes: Notes) -> Questions:
    """Refuse a name that the cells do not have, and a job that is past a limit."""
    markers = _named_markers(settings, offer) if settings.markers else offer.markers
    if not markers:
        raise InputError("The table has no column of measurements. Name them with --marker.")
    measured = columns_of(markers.values())
    states = [
        markers.get(find_column(name, [*markers]) or "") or _columns(name, offer)
        for name in settings.state_markers or ()
    ]
    subtype_features = columns_of(_columns(name, offer) for name in settings.subtype_features or ())
    if not settings.markers and len(markers) > UNASKED_MARKERS:
        markers = _channels(measured, notes)
    gates = parse_gates(settings.where, list(dict.fromkeys([*offer.labels, *offer.features.index])))
    questions = Questions(
        markers=markers,
        subtype_features=subtype_features or offer.morphometry or measured,
        state_columns=columns_of(states) or measured,
        effect_features=columns_of([measured, offer.responses]),
        gated=[gate.column for gate in gates if gate.column in offer.markers],
        keep_markers=[match_column(m, markers, where="the markers") for m in settings.keep_markers],
        classes=settings.classes
        and match_column(settings.classes, offer.labels, where="the cells"),
        nuclei=offer.nuclei if offer.nuclei in markers else None,
        state_labels=_state_labels(settings, design, offer),
    )
    if settings.panel_size and settings.panel_size < len(questions.keep_markers):
        raise InputError("panel_size is less than the number of keep_markers.")
    populations = design.samples["population"][~design.excluded].nunique()
    check_limits(
        design.population_column,
        n_populations=populations,
        n_markers=len(markers),
        n_features=len(questions.measured),
        most=MAX_POPULATIONS if "subtypes" in settings.analyses else MAX_COMPARED,
    )
    return questions


def _state_labels(settings: Settings, design: Assignment, offer: SourceColumns) -> str | None:
    if not settings.states:
        return None
    column = match_column(settings.states, offer.labels, where="the cells")
    return DISPLACED if column == "population" != design.population_column else column


def _columns(name: str, offer: SourceColumns) -> list[str]:
    """The column of this name, or those that it matches if it has a * in it."""
    usable = list(offer.features.index[~offer.features["family"].isin(["identifier", "texture"])])
    if "*" in name and name not in usable:
        pattern = re.compile(".*".join(map(re.escape, name.split("*"))), re.IGNORECASE)
        matches = [c for c in usable if pattern.fullmatch(c) and c not in offer.set_aside]
        if not matches:
            raise InputError(f"No column of measurements matches {name!r}.")
        return matches
    if find_column(name, usable) is None and (text := find_column(name, offer.labels)):
        raise InputError(f"The column {text!r} holds text, and not numbers.")
    return [match_column(name, usable, where="the cells")]


def _named_markers(settings: Settings, offer: SourceColumns) -> dict[str, list[str]]:
    markers = {}
    for name, columns in (settings.markers or {}).items():
        if (typed := f"{name}={','.join(columns)}") in offer.features.index:
            markers[typed] = [typed]  # a column with = in its name
        elif columns:
            markers[name] = columns_of(_columns(column, offer) for column in columns)
        elif known := find_column(name, [*offer.markers]):
            markers[known] = offer.markers[known]
        else:
            markers |= {column: [column] for column in _columns(name, offer)}
    return markers


def _channels(columns: list[str], notes: Notes) -> dict[str, list[str]]:
    """The markers of a table that has too many columns for each to be one."""
    from gpuhet.analysis.subpopulations.channels import channel_markers

    channels = channel_markers(columns)
    notes.add(
        f"The table's {len(columns):,} measurements were grouped by channel, into the markers "
        f"{', '.join(channels)}."
        if channels
        else f"The table has {len(columns):,} measurements, too many to take each for a marker. "
        "For subpopulations and S3, name the markers with --marker."
    )
    return channels
