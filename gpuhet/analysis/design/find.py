"""Read the design from a table of samples: first what is compared, then the other roles."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.design.choice import Choice, choose
from gpuhet.analysis.design.hints import is_called, usual_column
from gpuhet.analysis.design.result import (
    ANNOTATION,
    BLOCK,
    CONTEXT,
    DOSE,
    TIME,
    TREATMENT,
    UNIT,
    Design,
)
from gpuhet.analysis.design.roles import RoleFinder
from gpuhet.analysis.design.structure import (
    combine,
    count_within,
    follows_from,
    joined,
    levels_of,
)
from gpuhet.analysis.effects.doses.amounts import read_doses, unit_size
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import find_column, find_roles, listed, match_column
from gpuhet.core.wells import well_name

NONE = "none"  # in place of a column's name: there is no such column
ONE_POPULATION = "all"


@dataclass(frozen=True)
class Overrules:
    """What the user has said of the design. The rest is read from the table."""

    population: Sequence[str] = ()
    controls: Sequence[Any] = ()
    positives: Sequence[Any] = ()
    classes: str | None = None
    within: Sequence[str] = ()
    time: str | None = None
    block: Sequence[str] = ()
    replicate: Sequence[str] = ()
    dose: str | None = None
    series: str | None = None

    @property
    def columns(self) -> list[str]:
        """Every name that may be a column's."""
        texts = map(str, (*self.controls, *self.positives))
        choices = (text.partition("=")[0] for text in texts if "=" in text)
        names = [*self.population, *self.within, *self.block, *self.replicate, *choices]
        return [n for n in (*names, self.classes, self.time, self.dose, self.series) if n]


def find_design(
    table: pd.DataFrame,
    named: Overrules,
    flagged: Mask | None = None,
    last_resort: str = "",
    stainings: Any = None,
) -> Design:
    """Give each column of `table`, which is text with a row for each sample, its role.

    `flagged` marks the controls, where `named` has none. The column `last_resort` names the
    populations if nothing better does. `stainings` says which markers each sample was stained for.
    """
    reader = _Reader(table, named, last_resort, stainings)
    if not named.controls:
        control = np.zeros(len(table), bool) if flagged is None else flagged
        return reader.design(Choice(control, []))
    # A control may be named as its population is called, with a dose or a time.
    names = [joined((table[column] for column in reader.given), " ", len(table))]
    with suppress(InputError):
        names += reader.labels(reader.treatment(Choice(np.zeros(len(table), bool), [])))[:2]
    return reader.design(choose("controls", named.controls, table[reader.free], names))


class _Reader:
    def __init__(
        self, table: pd.DataFrame, named: Overrules, last_resort: str, stainings: Any
    ) -> None:
        copied = find_roles(column for column in table if column != "population").get("population")
        is_copy = copied and table[copied].equals(table.get("population"))
        if is_copy and "population" not in named.columns:
            table = table.drop(columns="population")  # the readers' copy of a cell line
        places = find_roles(table)
        if "well" not in places and "row" in places:
            pairs = zip(table[places["row"]], table[places["column"]], strict=True)
            table, places["well"] = table.assign(well=[well_name(*p) or "" for p in pairs]), "well"
        self.table, self.named, self.last_resort = table, named, last_resort
        self.places = [places[role] for role in ("well", "row", "column", "site") if role in places]
        self.places += [column for column in table if "well" in find_roles([column])]
        self.free: list[str] = [column for column in table if column not in self.places]
        self.wells = [places[role] for role in ("plate", "well") if role in places]
        self.wells *= "well" in places
        self.given = self.columns("population")
        if not self.given and places.get("population") not in (None, last_resort):
            self.given = [places["population"]]
        self.dose = self.column("dose", usual_column(self.free, "dose") or self._with_units())
        self.time = self.column("time", places.get("time") or usual_column(self.free, "time"))
        self.series = self.column("series", usual_column(self.free, "series"))
        self.dose_unit = usual_column(self.free, "dose unit") if self.dose else None
        self.control_is_dose, self.stainings = False, stainings

    def columns(self, setting: str) -> list[str]:
        """The columns that a setting names."""
        names = getattr(self.named, setting) or ()
        names, columns = [names] if isinstance(names, str) else list(names), list(self.table)
        if names == [NONE] and not find_column(NONE, columns):
            return []
        for name in names:
            if not find_column(name, columns):
                hint = did_you_mean(name, columns) or f" They have {listed(columns) or 'none'}."
                raise InputError(f"The samples have no {setting} column {name!r}.{hint}")
        return [match_column(name, columns) for name in names]

    def column(self, setting: str, otherwise: str | None) -> str | None:
        return (
            next(iter(self.columns(setting)), None) if getattr(self.named, setting) else otherwise
        )

    def _with_units(self) -> str | None:
        """A column whose values are concentrations, as "10 nM"."""
        for column in self.free:
            texts = list(self.table[column].unique()[:50])
            units = [dose.unit for dose in read_doses(texts, [""] * len(texts)) if dose.amount]
            if len(units) > 1 and all(unit_size(unit)[0] in ("molar", "mass") for unit in units):
                return column
        return None

    def _unnamed_doses(self, control: Mask) -> str | None:
        """A column of amounts that is zero in the controls, and does not merely count 1, 2, 3."""
        for column in self.free if control.any() else ():
            amounts = pd.to_numeric(self.table[column].replace("", "0"), errors="coerce").to_numpy()
            steps = np.diff(np.unique(amounts))
            if (amounts >= 0).all() and not amounts[control].any() and len(set(steps)) > 1:
                return None if column in (self.time, *self.given) else column
        return None

    def treatment(self, controls: Choice) -> dict[str, str]:
        """The roles of the columns that say what is compared, and of those that settings name."""
        table, named, control = self.table, self.named, controls.samples
        roles = dict.fromkeys(self.columns("within"), CONTEXT)
        roles |= dict.fromkeys(self.columns("block"), BLOCK)
        if self.time and (named.time or self.time == "time") and table[self.time].nunique() > 1:
            roles[self.time] = TIME
        given = [column for column in self.given if column not in roles]
        taken = (*roles, *self.columns("replicate"), self.dose, self.dose_unit, self.time)
        classes = self.column("classes", None)
        varying = [c for c in self.free if c not in (*taken, self.last_resort, "file", *self.wells)]
        varying = [c for c in varying if table[c].nunique() > 1 and c != classes]
        if control.any() and not (given and follows_from(control, levels_of(table, given[:1]))):
            chosen = self._holder(controls, varying, given)
        elif given:
            chosen = given[:1]
        else:
            described = [c for c in varying if not is_called(c, "batch", "individual")] or varying
            usual = usual_column(varying, "series", "treatment")
            chosen = [usual] if usual else described if len(described) == 1 else []
            chosen = chosen or self._last_resort(varying)
        for column in (column for column in given if column not in chosen):
            if table[column].nunique() > 1:
                roles[column] = CONTEXT if table[column][control].nunique() > 1 else TREATMENT
        roles = dict.fromkeys(chosen, TREATMENT) | {
            c: r for c, r in roles.items() if c not in chosen
        }
        if self.dose and table[self.dose].nunique() > 1 and roles.get(self.dose) != CONTEXT:
            roles[self.dose] = DOSE
        return roles

    def _holder(self, controls: Choice, varying: list[str], given: list[str]) -> list[str]:
        """The columns that tell the controls from the treatments."""
        table, control, holders = self.table, controls.samples, controls.columns
        if self.time in holders:
            return [self.time]
        if self.dose in holders and not {*holders} & {*varying}:
            self.control_is_dose = True
            return [self.series] if self.series else []
        telling = [column for column in varying if follows_from(control, table[column])]
        holders = [column for column in holders if column not in (*self.wells, self.dose)]
        for candidates in (holders, telling):
            if named := [column for column in given if column in candidates]:
                return named[:1]
            if usual := usual_column(candidates, "series", "treatment"):
                return [usual]
        if holders:  # of a compound and its mechanism, the finer
            return [max(holders, key=lambda column: table[column].nunique())]
        usual = usual_column(varying, "series", "treatment")
        return given[:1] or telling[:1] or ([usual] if usual else self._last_resort(varying))

    def _last_resort(self, varying: list[str]) -> list[str]:
        resorts = [self.last_resort, *self.wells[-1:], "file"]
        if present := [column for column in resorts if column in self.table]:
            return present[:1]
        if varying:
            raise InputError(
                f"Say which column names the populations, with --population: {listed(varying)}."
            )
        return []

    def _named_by(self, columns: Sequence[str], separator: str) -> NDArray[Any]:
        """Names from some columns. A well follows its plate, and a time point its "t"."""
        parts = []
        for column in sorted(columns, key=lambda column: column == self.time):
            values = self.table[column]
            if [column] == self.wells[1:] and self.table[self.wells[0]].nunique() > 1:
                values = (self.table[self.wells[0]] + "/" + values).where(values != "", "")
            parts.append(values if column != self.time else ("t" + values).where(values != "", ""))
        return joined(parts, separator, len(self.table))

    def labels(self, roles: dict[str, str]) -> tuple[NDArray[Any], ...]:
        """Each sample's treatment, population and context, as names."""
        length = len(self.table)

        def having(role: str) -> list[str]:
            return [column for column, its in roles.items() if its == role]

        treatment = self._named_by(having(TREATMENT), " ")
        # Populations that the user named are not split by dose.
        if having(DOSE) and (self.control_is_dose or next(iter(roles)) not in self.given):
            doses = self._named_by([*having(DOSE), *filter(None, [self.dose_unit])], " ")
            titrated = count_within(treatment, doses) > 1
            titrated &= (treatment != "") | (not having(TREATMENT))
            treatment = joined([treatment, np.where(titrated, doses, "")], " ", length)
        if not having(TREATMENT):
            treatment = np.where(treatment == "", ONE_POPULATION, treatment)
        context, time = self._named_by(having(CONTEXT), " / "), self._named_by(having(TIME), " ")
        # A name that says its context already, as "MCF7 taxol" does, is left as it is.
        spans = (count_within(treatment, context) > 1).any()
        population = joined([treatment, context] if spans else [treatment], " / ", length)
        population = np.where(treatment == "", "", joined([population, time], " ", length))
        times = joined((self.table[column] for column in having(TIME)), " ", length)
        return treatment, population, joined([context, times], " / ", length)

    def design(self, controls: Choice) -> Design:
        table, named, control = self.table, self.named, controls.samples
        if not self.dose and named.dose is None:
            self.dose = self._unnamed_doses(control)
        roles = self.treatment(controls)
        populations = self._classes_compared(roles, controls)
        wells = self._real_wells(roles)
        replicate = self.columns("replicate")
        known = {*roles, self.dose_unit, self.series if self.dose and not populations else None}
        if self.stainings is not None and combine(self.stainings).any():
            # Populations that were split by their staining would have no markers in common.
            sets = [c for c in self.free if (combine(table[c]) == combine(self.stainings)).all()]
            roles |= dict.fromkeys([c for c in sets if c not in known][:1], BLOCK)
            known |= {*roles}
        if "file" in table:  # which then names the replicates better than its copy does
            known.add(self.last_resort)
        finder = RoleFinder(table, roles, control, wells)
        roles = finder.find(
            [column for column in self.free if column not in known],
            blocks=not named.block,
            units=not replicate,
        )
        roles |= {c: UNIT for c in replicate if roles.get(c, ANNOTATION) in (ANNOTATION, UNIT)}
        treatment, compared, context = self.labels(roles)
        population = self.labels(populations)[1] if populations else compared
        partly = control & (count_within(compared, control) > 1)
        compared = np.where(partly, compared + " (control)", compared)
        searched = table[self.free], [treatment, compared, population]
        positive = choose("positives", named.positives, *searched).samples
        if (control & positive).any():
            both = listed(pd.unique(population[control & positive]))
            raise InputError(f"{both} cannot be both a control and a positive control.")
        labels = {"population": population, "compared": compared, "treatment": treatment}
        labels |= {"context": context, "control": control, "positive": positive}

        named_by, roles = roles, {column: roles.get(column, ANNOTATION) for column in table}
        key = [c for c in (self.free if not wells else ()) if c not in replicate]
        key = [*wells, *(c for c, role in roles.items() if role != ANNOTATION), *key, *replicate]
        if self.dose:
            key += filter(None, [self.series, self.dose_unit])
        return Design(
            roles=pd.Series(roles, dtype=object, name="role").rename_axis("column"),
            samples=table,
            labels=pd.DataFrame(labels),
            populations=tuple(
                c for c, role in (populations or named_by).items() if role == TREATMENT
            ),
            sample_key=tuple(dict.fromkeys(key)),
            wells=tuple(finder.wells_apart()),
            classes=self.column("classes", None),
            series=self.series,
            dose_unit=self.dose_unit,
        )

    def _classes_compared(self, roles: dict[str, str], controls: Choice) -> dict[str, str]:
        """Compare the controls' own column, if it is the classes' or the populations are samples.

        Returns the roles that name the populations then, and changes `roles`.
        """
        first = next(iter(roles), None)
        if first not in self.given or first in controls.columns or not controls.columns:
            return {}
        classes = self.column("classes", None)
        if classes not in controls.columns:
            samples = levels_of(self.table, self.wells or self.free)
            classes = controls.columns[0]
            is_sample = follows_from(samples, self.table[first]) and first not in self.wells
            if not is_sample or classes in roles:
                return {}
        populations, others = dict(roles), {c: r for c, r in roles.items() if c != first}
        roles.clear()
        roles.update({classes: TREATMENT} | others)
        return populations

    def _real_wells(self, roles: dict[str, str]) -> list[str]:
        """None where tubes of different treatments all claim one well."""
        if "file" not in self.table or not self.wells:
            return self.wells
        wells, files = levels_of(self.table, self.wells), combine(self.table["file"])
        treatments = levels_of(self.table, [c for c, role in roles.items() if role == TREATMENT])
        in_tubes = follows_from(treatments, files) and follows_from(wells, files)
        return [] if in_tubes and not follows_from(treatments, wells) else self.wells
