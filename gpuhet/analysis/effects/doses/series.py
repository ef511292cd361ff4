"""Sort the replicates into dose series, each with its untreated replicates at dose zero."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Floats, Mask
from gpuhet.analysis.design.result import DOSE, TREATMENT, Design
from gpuhet.analysis.design.structure import combine, count_within, joined
from gpuhet.analysis.effects.doses.amounts import (
    DIGITS,
    VEHICLES,
    Dose,
    in_one_unit,
    read_doses,
    unit_in_name,
    unit_size,
)
from gpuhet.core.names import natural_key

_AMOUNT = re.compile(r"(\d+(?:[.,]\d+)?)(?:[ _]?(?:[munpf\u00b5\u03bc]?M|[munp\u00b5]g/m[lL])\b)?")


@dataclass(frozen=True)
class DoseSeries:
    """One compound at several doses."""

    name: str
    replicates: Codes
    doses: Floats  # of each of `replicates`
    unit: str
    problem: str  # why the doses cannot be used, if so


def find_series(design: Design, notes: list[str]) -> tuple[list[DoseSeries], Codes]:
    """Return the series of two doses or more, and each replicate's dosing.

    A dosing is a number for one compound at one dose. It is 0 for the untreated replicates.
    """
    if not design.columns(DOSE):
        return [], np.zeros(len(design), np.intp)
    (column,), control = design.columns(DOSE), design.control
    units = [unit or unit_in_name(column) for unit in design.text(design.dose_unit)]
    doses = read_doses(list(design.text(column)), units)
    doses = [
        Dose(0.0) if c and dose.problem else dose for dose, c in zip(doses, control, strict=True)
    ]
    amounts = np.array([dose.amount for dose in doses])
    level = combine([_dose_key(dose) for dose in doses])
    dosed = (amounts > 0) | np.array([bool(dose.problem) for dose in doses])
    compounds = _compounds(design, amounts, level, dosed, notes)
    vehicle = np.array([name.casefold() in VEHICLES for name in compounds])
    titrated = _titrated(compounds, level, dosed) & (compounds != "") & ~vehicle
    # Beside a vehicle, another compound of dose 0 may be a positive control that was not named.
    may_be_untreated = (compounds == "") | (not vehicle.any())
    undosed = (vehicle | ((amounts == 0) & may_be_untreated)) & ~design.positive
    untreated = ~titrated & (control if control.any() else undosed)

    # Each context gets a curve, and so do populations that were given the same doses.
    lines, treatments = design.label("context"), design.label("treatment")
    spanning = titrated & dosed & _titrated(combine(compounds, treatments), level, dosed)
    if (count_within(combine(compounds, level)[spanning], treatments[spanning]) > 1).any():
        lines = joined([np.where(titrated, treatments, ""), lines], " / ", len(design))
    several_lines = len(set(lines[titrated & dosed])) > 1

    blocks, contexts = design.blocks(), design.label("context")
    series = []
    keys = pd.DataFrame({"compound": compounds, "line": lines if several_lines else ""})
    for (compound, line), rows in keys.groupby(["compound", "line"]).indices.items():
        if not titrated[rows[0]] or len(set(level[rows[dosed[rows]]])) < 2:
            continue
        converted, unit, problem = in_one_unit([doses[row] for row in rows])
        converted[np.isnan(converted) & control[rows]] = 0
        shared = untreated & (contexts == contexts[rows[0]])
        for codes in blocks:
            shared &= np.isin(codes, codes[rows])
        known = ~np.isnan(converted)
        members = np.r_[np.flatnonzero(shared), rows[known]]
        name = f"{compound} / {line}" if line and line != compound else compound
        zeros = np.zeros(shared.sum())
        series.append(DoseSeries(name, members, np.r_[zeros, converted[known]], unit, problem))
    dosings = np.where(dosed & ~untreated, combine(compounds, level) + 1, 0)
    return sorted(series, key=lambda one: natural_key(one.name)), dosings


def dose_table(series: Sequence[DoseSeries]) -> pd.DataFrame:
    """`Effects.doses`."""
    rows = [
        (one.name, replicate, dose, one.unit)
        for one in series
        if not one.problem
        for replicate, dose in zip(one.replicates, one.doses, strict=True)
    ]
    table = pd.DataFrame(rows, columns=["series", "replicate", "dose", "unit"])
    return table.astype({"replicate": np.intp, "dose": float})


def _dose_key(dose: Dose) -> str:
    """Text that is the same for equal doses, whatever their units."""
    kind, size = unit_size(dose.unit)
    return dose.problem or f"{dose.amount * size:.{DIGITS}g} {kind}"


def _titrated(groups: NDArray[Any], level: Codes, dosed: Mask) -> Mask:
    """Which replicates are in a group that was given at least two doses above zero."""
    levels = pd.Series(np.where(dosed, level, np.nan)).groupby(groups).transform("nunique")
    return np.asarray(levels.to_numpy() >= 2)


def _compounds(
    design: Design,
    amounts: NDArray[Any],
    level: Codes,
    dosed: Mask,
    notes: list[str],
) -> NDArray[Any]:
    """Each replicate's compound: from its column, or else from names such as "taxol_10nM"."""
    named_by = [design.series] if design.series else design.columns(TREATMENT)
    names = joined(map(design.text, named_by), " ", len(design))
    if _titrated(names, level, dosed)[names != ""].any():
        return names
    stems = np.array([_without_dose(*pair) for pair in zip(names, amounts, strict=True)], object)
    if _titrated(stems, level, dosed)[stems != ""].any():
        return stems
    if design.series and (stems != "").any():
        return names
    treated = dosed & ~design.control & ~design.positive
    one_each = len(set(names[treated])) == len(set(level[treated]))
    if one_each or {*named_by} <= {*design.wells}:
        return np.where(treated, design.columns(DOSE)[0], "").astype(object)
    if len(set(level[treated])) > 1:
        notes.append(
            "There are no dose curves, because no column says which populations got the same "
            "compound. Name one as the series."
        )
    return names


def _without_dose(name: str, amount: float) -> str:
    for match in reversed(list(_AMOUNT.finditer(name))):
        after_letter = name[: match.start()][-1:].isalpha() and match[0] == match[1]  # as in A01
        if float(match[1].replace(",", ".")) == amount and not after_letter:
            return (name[: match.start()] + name[match.end() :]).strip(" _-@:")
    return name
