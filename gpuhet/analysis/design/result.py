"""The design, as the analyses are given it and as it is stated."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Mask
from gpuhet.analysis.design.structure import combine, follows_from, joined, levels_of
from gpuhet.core.names import find_roles, listed

TREATMENT, DOSE, CONTEXT, TIME = "treatment", "dose", "context", "time"
BLOCK, UNIT, ANNOTATION = "block", "unit", "annotation"


@dataclass(frozen=True, repr=False)
class Design:
    """What is compared with what. Its tables have a row for each sample.

    `roles` gives each descriptive column one of these:

    - treatment, dose: what is compared with the controls;
    - context, time: each level has its own controls and its own answer;
    - block: treatments are compared within each level, and the answer is their average;
    - unit: the replicate, such as an animal, a guide or a well;
    - annotation: it changes no number.
    """

    roles: pd.Series
    samples: pd.DataFrame  # those columns, as text
    # population; compared (the population, or its class), and its two parts, treatment and
    # context; and whether it is a control or a positive control.
    labels: pd.DataFrame
    populations: tuple[str, ...]  # the columns that name them, without contexts and doses
    sample_key: tuple[str, ...]  # rows that agree in these columns are one sample, as a well's are
    wells: tuple[str, ...]  # the columns that tell wells apart, if there are wells
    classes: str | None  # the column of known classes
    series: str | None  # the column that says what was dosed
    dose_unit: str | None  # the column of the doses' units

    def __len__(self) -> int:
        return len(self.samples)

    def columns(self, *roles: str) -> tuple[str, ...]:
        """The columns that have one of these roles."""
        return tuple(self.roles.index[self.roles.isin(roles)])

    def text(self, column: str | None) -> NDArray[Any]:
        """Each sample's value in a column; blank for None."""
        return np.array(self.samples[column] if column else [""] * len(self), object)

    def label(self, name: str) -> NDArray[Any]:
        """A column of `labels`."""
        return np.asarray(self.labels[name].to_numpy(object))

    @property
    def control(self) -> Mask:
        return np.asarray(self.labels["control"].to_numpy(bool))

    @property
    def positive(self) -> Mask:
        return np.asarray(self.labels["positive"].to_numpy(bool))

    def take(self, rows: Any) -> "Design":
        """The design of some of the samples."""
        samples, labels = (t.iloc[rows].reset_index(drop=True) for t in (self.samples, self.labels))
        return replace(self, samples=samples, labels=labels)

    def names(self, role: str) -> NDArray[Any]:
        """What each sample's block or unit is called, as "P1/A01"."""
        return joined((self.samples[c] for c in self.parts(self.columns(role))), "/", len(self))

    def parts(self, columns: tuple[str, ...]) -> tuple[str, ...]:
        """`columns`, with the plate before a well: A01 is another well on each plate."""
        has_well = bool(self.wells) and self.wells[-1] in columns
        return tuple(dict.fromkeys((*self.wells * has_well, *columns)))

    def blocks(self) -> list[Codes]:
        """For each block column, each sample's level."""
        return [levels_of(self.samples, self.parts((column,))) for column in self.columns(BLOCK)]

    def units(self) -> Codes:
        """Each sample's replicate. A sample that names no unit is its own."""
        names = self.names(UNIT)
        own = np.where(names == "", np.arange(len(self)), -1)
        return combine(self.label("compared"), names, own)

    def describe(self) -> str:
        """The design in a few sentences."""

        def named(*roles: str) -> str:
            return listed(self.columns(*roles))

        others = self._annotations()
        subject, treatments = self.columns(TREATMENT, DOSE), self.label("treatment")
        pooled = [column for column in (*subject, *others) if self._is_pooled(column)]
        if not (naming := listed(column for column in subject if column not in pooled)):
            text = "All cells are one population"
        elif self.control.any():
            controls = listed(pd.unique(treatments[self.control]), 3)
            text = f"Treatments are named by {naming} and compared with {controls}"
        else:
            text = f"Populations are named by {naming}"
        if self.columns(CONTEXT, TIME):
            text += f", apart for each {named(CONTEXT, TIME)}"
        if self.columns(BLOCK):
            text += f", within each {named(BLOCK)} and averaged over those"
        text += f". Each {named(UNIT)} is a replicate." if self.columns(UNIT) else "."
        if pooled:
            text += f" Pooled over {listed(pooled)}, unless --within names it."
        if describing := [column for column in others if column not in pooled]:
            text += f" Annotations: {listed(describing)}."
        return text

    def _is_pooled(self, column: str) -> bool:
        """Whether some treatment has several values in a column. A blank dose is none."""
        known = (self.text(column) != "") | (self.roles[column] != DOSE)
        rows = ~self.control & ~self.positive & known
        return not follows_from(self.text(column)[rows], self.label("compared")[rows])

    def _annotations(self) -> list[str]:
        """Those that say something new: no copy of another column, and no number of the samples."""
        used = [self.text(column) for column in self.roles.index[self.roles != ANNOTATION]]
        used += [self.label("population"), levels_of(self.samples, self.sample_key)]
        places = [name for role, name in find_roles(self.samples).items() if role != "population"]
        places += [column for column in self.samples if "well" in find_roles([column])]
        known = {combine(values).tobytes() for values in (*used, np.zeros(len(self)))}
        return [
            column
            for column in self.columns(ANNOTATION)
            if column not in (self.series, self.dose_unit, "file")
            and column not in places
            and combine(self.text(column)).tobytes() not in known
            and not follows_from(used[-1], self.text(column))
        ]

    def __repr__(self) -> str:
        return f"Design: {self.describe()}"
