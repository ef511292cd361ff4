"""Give a run's cells and settings to the analysis of states."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuhet.analysis.states.counts import BATCHES, SAMPLES
from gpuhet.core.names import listed
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.progress import OnProgress

if TYPE_CHECKING:
    from gpuhet.analysis.states.result import States


def find_states(study: Study, options: dict[str, Any], report: OnProgress) -> States:
    """Fitted to the cells in memory, and counted in all."""
    unusual = list(study.answers["populations"].query("unusual").index)
    states = _fit(study, unusual, options, report)
    if study.draw.is_whole:
        return states
    counts = study.totals(states).cells[:, 1:]
    rows, labels = np.nonzero(counts)
    names = study.design.samples.filter(["population", *BATCHES, *SAMPLES]).astype("category")
    return states.counted(
        names.iloc[rows], labels.astype(np.int16), "population", unusual, counts[rows, labels]
    )


def _fit(study: Study, unusual: list[str], options: dict[str, Any], report: OnProgress) -> States:
    from gpuhet.analysis.states import find
    from gpuhet.analysis.states.markers import choose_state_markers

    labels, n_states = study.questions.state_labels, study.settings.n_states
    if study.reference.states is not None and not (labels or n_states):
        return study.reference.states.apply(study.table, population="population", unusual=unusual)
    columns: Any = study.questions.state_columns
    controls = study.names(study.design.samples["control"] & (study.cell_counts > 0))
    if controls and not (study.settings.state_markers or labels):
        columns = choose_state_markers(
            study.table,
            markers=columns,
            population=study.compared_by,
            controls=controls,
            device=study.device,
            **options,
        )
    states = find.find_states(
        # A rare label may be on no cell that was drawn.
        study.every_cell(study.questions.measured) if labels else study.table,
        markers=columns,
        n_states=n_states,
        labels=labels,
        unusual=unusual,
        device=study.device,
        progress=report,
        **options,
    )
    if not (moved := [name for name in study.questions.state_columns if name not in columns]):
        return states
    note = (
        f"States were found without {listed(moved)}, which the treatments move, so that a cell "
        "keeps its state when it responds. --state-marker overrules that."
    )
    return replace(states, notes=(note, *states.notes))


def rename_states(study: Study, options: dict[str, Any], report: OnProgress) -> States | None:
    """A name that no state has is passed over with a note, since saved names outlive a new fit."""
    states: States | None = study.answers["found_states"]
    names = new_names(study)
    if states is None or not names:
        return states
    gone = [state for state in names if state not in states.names and not state.isdecimal()]
    renamed = states.rename({state: names[state] for state in names if state not in gone})
    notes = [f"No state is called {listed(gone)}, so state_names passed over that."] if gone else []
    return replace(renamed, notes=(*renamed.notes, *notes))


def new_names(study: Study) -> dict[str, str] | None:
    """`state_names` by the states' own names: after a new fit, a number is another state's."""
    names, states = study.settings.state_names, study.answers["found_states"]
    if not names or states is None:
        return names
    by_number = {str(number): name for number, name in enumerate(states.names)}
    return {
        state if state in states.names else by_number.get(state, state): name
        for state, name in names.items()
    }
