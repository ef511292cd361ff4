"""Give a run's cells and settings to the analysis of states."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from gpuhet.core.names import listed
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.progress import OnProgress

if TYPE_CHECKING:
    from gpuhet.analysis.states.result import States


def find_states(study: Study, options: dict[str, Any], report: OnProgress) -> States:
    from gpuhet.analysis.states import find
    from gpuhet.analysis.states.markers import choose_state_markers

    if study.reference.states is not None:
        return study.reference.states.apply(study.table, population="population")
    columns: Any = study.questions.state_columns
    controls = study.names(study.design.samples["control"] & (study.cell_counts > 0))
    if controls and not study.settings.state_markers:
        columns = choose_state_markers(
            study.table,
            markers=columns,
            population=study.compared_by,
            controls=controls,
            device=study.device,
            **options,
        )
    states = find.find_states(
        study.table, markers=columns, device=study.device, progress=report, **options
    )
    if not (moved := [name for name in study.questions.state_columns if name not in columns]):
        return states
    note = (
        f"States were found without {listed(moved)}, which treatments may move, so that a cell "
        "keeps its state when it responds. --state-marker overrules that."
    )
    return replace(states, notes=(note, *states.notes))
