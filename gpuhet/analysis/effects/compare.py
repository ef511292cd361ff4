"""Compare treatments with their controls, with wells or samples as the replicates."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gpuhet.analysis.effects.columns import usual_columns
from gpuhet.analysis.effects.contrasts import Comparison, compare_populations, z_prime
from gpuhet.analysis.effects.design import Codes, Replicates, combine, find_replicates
from gpuhet.analysis.effects.doses.curves import fit_curves
from gpuhet.analysis.effects.doses.response import DoseCells, judge_responses, leading_quantiles
from gpuhet.analysis.effects.doses.series import DoseSeries, find_series
from gpuhet.analysis.effects.linear import fit_by_pattern
from gpuhet.analysis.effects.result import CELL_COUNT, Effects
from gpuhet.analysis.effects.summaries import Floats, Summaries, summarise
from gpuhet.analysis.scale import find_cofactor, fixed_cofactors
from gpuhet.analysis.table import require_columns, require_whole
from gpuhet.backend.device import Device, resolve_device
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

if TYPE_CHECKING:
    from gpuhet.analysis.states.result import States

MAX_SUMMARIES = 200_000_000  # replicates x features x states: 800 MB
SCALE_VALUES = 2_000_000  # read to set the cofactors, over all the features ...
MIN_SCALE_CELLS = 4000  # ... but at least this many of each


def compare_to_controls(
    cells: pd.DataFrame,
    *,
    features: Iterable[str] | None = None,
    population: str = "population",
    controls: Sequence[str] = (),
    positives: Sequence[str] = (),
    replicate: str | Sequence[str] | None = None,
    block: str | Sequence[str] | None = None,
    dose: str | None = "dose",
    series: str | None = "compound",
    states: States | None = None,
    labels: ArrayLike | None = None,
    wells: pd.DataFrame | None = None,
    transform: Literal["asinh", "none"] = "asinh",
    cofactor: float | Mapping[str, float] | None = None,
    seed: int = 0,
    device: Device = "auto",
) -> Effects:
    """Say what each population's treatment changed, at what dose, and in which cells.

    Parameters
    ----------
    features
        The columns to compare; by default every measurement. NaN means "not stained".
    controls, positives
        The untreated populations, which are pooled, and the positive controls, for Z'. Dose
        curves need neither.
    replicate
        The column or columns of the unit of replication. By default the donor, where each donor
        got one treatment; else plate and well; else the donor, sample or file; else the population.
    block
        The column or columns that pair replicates, or "none". By default the plate, the batch,
        and a donor or cell line that is seen in several populations.
    dose, series
        The columns of the dose and of what was dosed, or None for no such column. Left as they
        are, they also find columns under other usual names, such as "Concentration" and "Drug".
    states, labels
        Also compare within each state, and the states' shares. `labels` holds each cell's state
        number, where that is known already.
    wells
        Every well that was imaged, with the design columns of `cells` and its number of `fields`.
        It tells of wells that lost all their cells, which have no row in `cells`.
    transform, cofactor
        "asinh" compares asinh(x / c). The cofactor c is one number, or one for each feature; by
        default the noise sets it.
    """
    require_columns(cells, [], "population")
    fixed = fixed_cofactors(cells, transform, cofactor)
    require_whole("seed", seed, 0)
    resolved = resolve_device(device)
    chosen = _features(cells, features, [population, replicate, block, dose, series])
    notes: list[str] = []
    design = find_replicates(
        cells,
        features=chosen,
        population=population,
        controls=controls,
        positives=positives,
        replicate=replicate,
        block=block,
        dose=dose,
        series=series,
        wells=wells,
        notes=notes,
    )
    dose_series, given = find_series(design, notes)
    if not design.controls and not dose_series:
        notes.append("There is nothing to compare: no controls were named, and no doses found.")
    codes, state_names = _state_labels(cells, states, labels)
    if len(design) * len(chosen) * (1 + len(state_names)) > MAX_SUMMARIES:
        raise InputError(
            f"{len(design):,} replicates, {len(chosen):,} features and {len(state_names)} states "
            f"make over {MAX_SUMMARIES:,} means. Name fewer features."
        )
    reference = _reference(design, dose_series)
    scale = partial(_cofactor, fixed, SCALE_VALUES // len(chosen))
    summaries = summarise(cells, chosen, design, reference, codes, len(state_names), scale)
    if constant := list(summaries.scales.index[summaries.scales["sd"].isna()]):
        notes.append(f"Constant or empty, and so not compared: {listed(constant)}.")

    shifts, abundances, populations = compare_populations(
        Comparison.of(design, given), summaries, notes
    )
    treatments = _treatments(design, dose_series, given)
    scores, weights, scales = _adjusted_scores(design, summaries, treatments, reference)
    blocks = design.block_codes()
    curves = fit_curves(
        dose_series, list(scales.index), scores, weights, treatments, blocks, resolved
    )
    dose_cells = DoseCells(cells, design, dose_series, summaries, scores, seed)
    notes += [f"{one.name!r} has no curves: {one.problem}." for one in dose_series if one.problem]
    return Effects(
        shifts=shifts,
        abundances=abundances,
        populations=populations,
        curves=judge_responses(curves, dose_cells, seed),
        z_prime=z_prime(design, summaries, notes),
        replicates=_replicate_table(design),
        summaries=pd.DataFrame(scores.astype(np.float32), columns=scales.index),
        doses=_dose_table(dose_series),
        quantiles=leading_quantiles(curves, dose_cells),
        scales=scales,
        controls=design.controls,
        positives=design.positives,
        replicate=design.replicate,
        block=design.block,
        state_names=state_names,
        seed=seed,
        device=resolved,
        notes=tuple(notes),
    )


def _features(cells: pd.DataFrame, features: Iterable[str] | None, design: list[Any]) -> list[str]:
    if features is None:
        taken = {name for names in design if names for name in np.atleast_1d(names)}
        taken |= {"state", *usual_columns(cells, ()).values()}
        features = [name for name in measurement_columns(cells) if name not in taken]
    chosen = list(dict.fromkeys([features] if isinstance(features, str) else features))
    require_columns(cells, chosen, "feature")
    if not chosen:
        raise InputError(f"There are no features to compare among {listed(cells.columns)}.")
    return chosen


def _cofactor(
    fixed: Mapping[Hashable, float], sample_size: int, feature: str, column: NDArray[Any]
) -> float:
    step = max(1, len(column) // max(sample_size, MIN_SCALE_CELLS))
    return fixed.get(feature) or find_cofactor(column[::step])


def _state_labels(
    cells: pd.DataFrame, states: States | None, labels: ArrayLike | None
) -> tuple[NDArray[Any] | None, tuple[str, ...]]:
    """Each cell's state number or -1, and the states' names."""
    if labels is None and states is None:
        return None, ()
    numbers = pd.Series(states.assign(cells) if states and labels is None else labels)
    if len(numbers) != len(cells) or numbers.dtype.kind not in "iuf":
        raise InputError("labels must hold a state's number for each row of the cell table.")
    codes = numbers.astype("Int32").to_numpy(np.int32, na_value=-1)
    names = states.names if states else tuple(map(str, range(codes.max() + 1)))
    if codes.min() < -1 or codes.max() >= len(names):
        raise InputError(f"labels must be numbers from 0 to {len(names) - 1}, or missing.")
    return codes, names


def _reference(design: Replicates, series: Sequence[DoseSeries]) -> NDArray[np.bool_]:
    """The replicates that scores are measured from: the controls, or else the lowest doses."""
    reference = design.among(design.controls)
    if not reference.any():
        for one in series:
            reference[one.replicates[one.doses == one.doses.min(initial=np.inf)]] = True
    return reference if reference.any() else ~reference


def _treatments(design: Replicates, series: Sequence[DoseSeries], given: Codes) -> Codes:
    """Number what the replicates were given, by series and dose where they have those."""
    names = np.where(design.among(design.controls), "", design.text("population"))
    for index, one in enumerate(series):
        names[one.replicates] = np.where(one.doses > 0, f"\0{index}", "")
    return combine(names, given, design.text("line"))


def _adjusted_scores(
    design: Replicates, summaries: Summaries, treatments: Codes, reference: NDArray[np.bool_]
) -> tuple[Floats, Floats, pd.DataFrame]:
    """The (replicates, features) scores less their blocks' offsets, their weights, and scales."""
    means, variance, scales = summaries.means[0], summaries.cell_variance[0], summaries.scales
    parts = [(means, design.cells, variance)]
    if design.fields is not None and CELL_COUNT not in scales.index:
        density = design.cells / design.fields
        usual = density[reference].mean() or density.mean()
        parts.append((density[None] / usual - 1, design.cells, np.zeros(1)))
        scales = scales.copy()
        scales.loc[CELL_COUNT] = np.nan, usual, usual
    scores, weights = (
        np.full((len(design), len(scales)), np.nan),
        np.zeros((len(design), len(scales))),
    )
    for start, part in zip((0, len(means)), parts, strict=False):
        for columns, rows, weight, fit in fit_by_pattern(*part, treatments, design.block_codes()):
            basis = reference[rows] if reference[rows].any() else slice(None)
            offsets = fit.offsets - fit.offsets[basis].mean(axis=0)
            scores[np.ix_(rows, start + columns)] = part[0][np.ix_(columns, rows)].T - offsets
            weights[np.ix_(rows, start + columns)] = weight[:, None]
    return scores, weights, scales


def _replicate_table(design: Replicates) -> pd.DataFrame:
    kinds = [design.among(design.controls), design.among(design.positives)]
    return pd.DataFrame(
        {
            "name": design.labels(design.replicate or [design.roles["population"]]),
            "population": design.text("population"),
            "role": np.select(kinds, ["control", "positive"], "").astype(object),
            "block": design.labels(design.block),
            "cells": design.cells,
            "fields": np.nan if design.fields is None else design.fields,
        }
    )


def _dose_table(series: Sequence[DoseSeries]) -> pd.DataFrame:
    rows = [
        (one.name, replicate, dose, one.unit)
        for one in series
        if not one.problem
        for replicate, dose in zip(one.replicates, one.doses, strict=True)
    ]
    table = pd.DataFrame(rows, columns=["series", "replicate", "dose", "unit"])
    return table.astype({"replicate": np.intp, "dose": float})
