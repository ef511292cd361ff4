"""Compare treatments with their controls, with wells or samples as the replicates."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gpuhet.analysis.arrays import Codes, Mask
from gpuhet.analysis.design.cells import describing_columns
from gpuhet.analysis.design.find import NONE, Overrules, find_design
from gpuhet.analysis.design.result import BLOCK, TREATMENT, UNIT, Design
from gpuhet.analysis.design.structure import distinct_rows, joined
from gpuhet.analysis.effects.contrasts import Contrasts
from gpuhet.analysis.effects.doses.curves import fit_curves
from gpuhet.analysis.effects.doses.response import DoseCells, judge_responses, leading_quantiles
from gpuhet.analysis.effects.doses.scores import adjust_scores
from gpuhet.analysis.effects.doses.series import DoseSeries, dose_table, find_series
from gpuhet.analysis.effects.findings import Meanings, rank_findings
from gpuhet.analysis.effects.positive import find_positive_states
from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.samples import SampledCells, gather_samples, with_empty_wells
from gpuhet.analysis.effects.screen.bulk import Bulk, find_bulk, is_screen
from gpuhet.analysis.effects.screen.hits import (
    score_against_bulk,
    score_against_controls,
    with_hits,
)
from gpuhet.analysis.effects.screen.retrieval import retrieve_classes
from gpuhet.analysis.effects.summaries import ALL, DISCOVERY, Summaries, summarise
from gpuhet.analysis.effects.tables import Tables, tabulate, z_prime
from gpuhet.analysis.options import require_whole
from gpuhet.analysis.scale import Cofactor, Transform, find_scale
from gpuhet.analysis.states.result import States
from gpuhet.analysis.table import choose_columns, numeric_column, require_columns
from gpuhet.analysis.totals import Tally, Totals
from gpuhet.backend.device import Device, resolve_device
from gpuhet.core.annotated import takes_anndata
from gpuhet.core.errors import InputError
from gpuhet.core.names import find_column, listed
from gpuhet.core.notes import Note

Names = str | Sequence[str] | None
MIN_CELLS_PER_REPLICATE = 2  # on average; a column with fewer numbers the cells themselves


@takes_anndata
def compare_to_controls(
    cells: pd.DataFrame,
    *,
    features: Iterable[str] | None = None,
    population: Names = None,
    controls: Names = (),
    positives: Names = (),
    classes: str | None = None,
    within: Names = None,
    time: str | None = None,
    replicate: Names = None,
    block: Names = None,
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

    The design is read from the table, and `design` of the result states it. The options from
    `population` to `series` overrule it.

    Parameters
    ----------
    features
        The columns to compare; by default every measurement. NaN means "not stained".
    population
        The column or columns of the treatments; by default the one that holds the controls.
    controls, positives
        The untreated populations, which are pooled, and the positive controls, for Z'. Each is a
        name or COLUMN=VALUE. Dose curves need neither. Nor does a screen, which is then
        compared with the bulk of each plate.
    classes
        A column of known classes, such as mechanisms, which the signatures should retrieve.
    within, time
        Columns whose levels each have their own controls and effects, as cell lines do.
    replicate
        The column or columns of the unit of replication, such as an animal.
    block
        The column or columns that pair replicates, such as a donor, or "none".
    dose, series
        The columns of the dose and of what was dosed, or None for no such column. Left as they
        are, they also find columns under other names, such as "Concentration" and "Drug".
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
    named = Overrules(
        population=_several(population),
        controls=_several(controls),
        positives=_several(positives),
        classes=classes,
        within=_several(within),
        time=time,
        block=_several(block),
        replicate=_several(replicate),
        dose=None if dose == "dose" else dose or NONE,
        series=None if series == "compound" else series or NONE,
    )
    columns = [name for name in cells.columns if isinstance(name, str)]
    chosen = choose_columns(
        cells, features, "feature", [find_column(n, columns) for n in named.columns]
    )
    rows, row_of_cell = distinct_rows(cells, describing_columns(cells, named, {*chosen}))
    counted = fields = None
    if wells is not None:
        require_columns(wells, ["fields"], "wells'")
        wells = wells[numeric_column(wells, "fields") > 0]
        listing, row_of_well = distinct_rows(wells, [column for column in rows if column in wells])
        rows, fields = with_empty_wells(
            rows, listing.iloc[row_of_well], numeric_column(wells, "fields")
        )
        counted = fields > 0
    sampled = gather_samples(find_design(rows, named), row_of_cell, counted, fields)
    units = len(np.unique(sampled.design.units()))
    if replicate and not sampled.design.wells and len(cells) < MIN_CELLS_PER_REPLICATE * units:
        raise InputError(
            f"{listed(named.replicate)} tells single cells apart, and cells are not replicates. "
            "Name the column of wells, samples or donors."
        )
    codes, state_names = _state_labels(cells, states, labels)
    tally = Tally(
        find_scale(cells, chosen, transform, cofactor), sampled.of_row + 1, len(state_names)
    )
    totals = Totals(tally).add(tally.add_up(cells, row_of_cell, codes, resolve_device(device)))
    return find_effects(cells, sampled, totals, chosen, states, seed=seed, device=device)


def _several(names: Any) -> tuple[Any, ...]:
    if names is None:
        return ()
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


def find_effects(
    cells: pd.DataFrame,
    sampled: SampledCells,
    totals: Totals,
    features: Sequence[str],
    states: States | None,
    *,
    seed: int,
    device: Device,
    meanings: Meanings | None = None,
) -> Effects:
    """`compare_to_controls`, for cells whose design and `totals` are known.

    `totals` cover every cell, while `cells` may be only a random draw of them.
    """
    require_whole("seed", seed, 0)
    design, resolved = sampled.design, resolve_device(device)
    notes: list[str] = []
    dose_series, dosings = find_series(design, notes)
    titrated = sum(np.count_nonzero(one.doses) for one in dose_series) > len(design) / 2
    state_names = states.names if states else tuple(map(str, range(totals.tally.n_states)))
    reference = _reference(design, dose_series)
    summaries, raw_means = summarise(totals, features, sampled, reference, notes)
    bulk = find_bulk(design, summaries) if is_screen(design) and not titrated else None
    contrasts, wells = Contrasts(design, summaries, dosings), np.arange(len(design))
    if bulk:
        contrasts, wells = bulk.contrasts(design, summaries)
    positive = find_positive_states(states, summaries.scales.index)
    tables = tabulate(contrasts, positive, notes)
    if not (contrasts.names or dose_series or design.classes):
        notes.append("There is nothing to compare: no controls were named, and no doses found.")
    ranking = _rank(contrasts, tables, bulk, wells, seed)
    populations = ranking["populations"]
    leading = populations.sort_values(["hit", "toxic", "score"], ascending=False)
    leading = leading[leading["hit"] | leading["toxic"] | (bulk is None)]
    meanings = meanings or Meanings.unknown(len(features))
    findings = rank_findings(contrasts, tables, leading["hit"], cells, states, positive, meanings)
    replicates = _sample_table(design, summaries, contrasts.odd[: len(design)])
    if len(odd := replicates[replicates["odd"]]):
        names = listed(odd["name"] + " (" + odd["population"] + ")")
        notes.append(Note(f"Unlike their replicates, so look at them: {names}.", "odd replicates"))

    measured = raw_means if dose_series else None
    scores = adjust_scores(design, summaries, measured, dose_series, dosings, reference)
    if bulk:
        scores.values[:, : len(features)] = bulk.corrected
    curves = fit_curves(dose_series, scores, design.blocks(), resolved)
    dose_cells = DoseCells(cells, sampled.of_cell, dose_series, summaries, scores, seed)
    notes += [f"{one.name!r} has no curves: {one.problem}." for one in dose_series if one.problem]
    return Effects(
        **vars(tables) | ranking,
        findings=findings,
        faults=tuple(bulk.faults if bulk else ()),
        is_screen=bulk is not None,
        curves=judge_responses(curves, dose_cells, seed),
        z_prime=z_prime(design, summaries, notes),
        replicates=replicates.assign(**bulk.scores if bulk else {}),
        summaries=pd.DataFrame(scores.values.astype(np.float32), columns=scores.scales.index),
        doses=dose_table(dose_series),
        quantiles=leading_quantiles(curves, dose_cells),
        scales=scores.scales,
        controls=tuple(pd.unique(contrasts.design.label("compared")[contrasts.design.control])),
        positives=tuple(pd.unique(design.label("compared")[design.positive])),
        replicate=design.parts(design.columns(UNIT)) or design.parts(design.columns(BLOCK)),
        block=design.columns(BLOCK),
        state_names=state_names,
        seed=seed,
        device=resolved,
        notes=tuple(notes),
        design=design,
        sample_means=summaries,
        curves_on_scores=False,
    )


def _rank(
    contrasts: Contrasts, tables: Tables, bulk: Bulk | None, wells: Codes, seed: int
) -> dict[str, pd.DataFrame]:
    """The `populations`, `signatures` and `retrieval` of `Effects`."""
    design, populations = contrasts.design, tables.populations
    if bulk:
        scored = score_against_bulk(contrasts, bulk, wells)
    else:
        effects = tables.shifts["effect"][tables.shifts["state"] == ALL].to_numpy()
        effects = effects.reshape(len(populations), len(contrasts.summaries.features))
        differs = (populations["q_value"] < DISCOVERY).to_numpy()
        scored = score_against_controls(contrasts, effects, differs)
    named_by = [design.series] if design.series else design.columns(TREATMENT)
    compounds = contrasts.of_populations(joined(map(design.text, named_by), " ", len(design)))
    classes = contrasts.of_populations(design.text(design.classes))
    return {
        "populations": with_hits(populations, tables.abundances, scored, compounds),
        "signatures": pd.DataFrame(scored.signatures.astype(np.float32), populations.index),
        "retrieval": retrieve_classes(scored.signatures, classes, compounds, seed),
    }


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


def _reference(design: Design, series: Sequence[DoseSeries]) -> Mask:
    """The samples that scores are measured from: the controls, or else the lowest doses."""
    reference = design.control.copy()
    if not reference.any():
        for one in series:
            reference[one.replicates[one.doses == one.doses.min(initial=np.inf)]] = True
    return reference if reference.any() else np.ones(len(design), bool)


def _sample_table(design: Design, summaries: Summaries, odd: Mask) -> pd.DataFrame:
    """`Effects.replicates`."""
    names = joined((design.text(c) for c in design.wells), "/", len(design))
    for other in (design.names(UNIT), design.names(BLOCK), design.label("compared")):
        names = np.where(names == "", other, names)
    roles = np.select([design.control, design.positive], ["control", "positive"], "")
    return pd.DataFrame(
        {
            "name": names,
            "population": design.label("compared"),
            "role": roles.astype(object),
            "block": design.names(BLOCK),
            "cells": summaries.cells[0],
            "fields": np.nan if summaries.fields is None else summaries.fields,
            "odd": odd,
        }
    )
