"""Compare treatments with their controls, with wells or samples as the replicates."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.effects.columns import usual_columns
from gpuhet.analysis.effects.contrasts import Comparison, compare_populations, z_prime
from gpuhet.analysis.effects.design import Replicates, find_replicates
from gpuhet.analysis.effects.doses.curves import fit_curves
from gpuhet.analysis.effects.doses.response import DoseCells, judge_responses, leading_quantiles
from gpuhet.analysis.effects.doses.scores import adjust_scores
from gpuhet.analysis.effects.doses.series import DoseSeries, dose_table, find_series
from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import summarise
from gpuhet.analysis.options import require_whole
from gpuhet.analysis.scale import Cofactor, Transform, fixed_cofactors
from gpuhet.analysis.states.result import States
from gpuhet.analysis.table import choose_columns, require_columns
from gpuhet.backend.device import Device, resolve_device
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

MAX_SUMMARIES = 200_000_000  # replicates x features x states: 800 MB


@takes_anndata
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
    transform: Transform = "asinh",
    cofactor: Cofactor = None,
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
    cofactors = fixed_cofactors(cells, transform, cofactor)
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
    dose_series, dosings = find_series(design, notes)
    if not design.controls and not dose_series:
        notes.append("There is nothing to compare: no controls were named, and no doses found.")
    codes, state_names = _state_labels(cells, states, labels)
    if len(design) * len(chosen) * (1 + len(state_names)) > MAX_SUMMARIES:
        raise InputError(
            f"{len(design):,} replicates, {len(chosen):,} features and {len(state_names)} states "
            f"make over {MAX_SUMMARIES:,} means. Name fewer features."
        )
    reference = _reference(design, dose_series)
    summaries = summarise(cells, chosen, design, reference, codes, len(state_names), cofactors)
    if constant := list(summaries.scales.index[summaries.scales["sd"].isna()]):
        notes.append(f"Constant or empty, and so not compared: {listed(constant)}.")

    shifts, abundances, populations = compare_populations(
        Comparison.of(design, dosings), summaries, notes
    )
    scores = adjust_scores(design, summaries, dose_series, dosings, reference)
    curves = fit_curves(dose_series, scores, design.block_codes(), resolved)
    dose_cells = DoseCells(cells, design, dose_series, summaries, scores.values, seed)
    notes += [f"{one.name!r} has no curves: {one.problem}." for one in dose_series if one.problem]
    return Effects(
        shifts=shifts,
        abundances=abundances,
        populations=populations,
        curves=judge_responses(curves, dose_cells, seed),
        z_prime=z_prime(design, summaries, notes),
        replicates=_replicate_table(design),
        summaries=pd.DataFrame(scores.values.astype(np.float32), columns=scores.scales.index),
        doses=dose_table(dose_series),
        quantiles=leading_quantiles(curves, dose_cells),
        scales=scores.scales,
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
    taken = {name for names in design if names for name in np.atleast_1d(names)}
    if features is None:
        taken |= set(usual_columns(cells, ()).values())
    return choose_columns(cells, features, "feature", taken)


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


def _reference(design: Replicates, series: Sequence[DoseSeries]) -> Mask:
    """The replicates that scores are measured from: the controls, or else the lowest doses."""
    reference = design.among(design.controls)
    if not reference.any():
        for one in series:
            reference[one.replicates[one.doses == one.doses.min(initial=np.inf)]] = True
    return reference if reference.any() else np.ones(len(design), bool)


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
