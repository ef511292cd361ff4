"""Give a run's design to the analysis of effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.columns import usual_columns
from gpuhet.experiment.joining import texts
from gpuhet.pipeline.analyses.questions import NO_BLOCK
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.cells.base import SAMPLE, per_cell
from gpuhet.pipeline.cells.images import ImageCells
from gpuhet.pipeline.images.faults import EMPTY
from gpuhet.pipeline.progress import OnProgress

if TYPE_CHECKING:
    from gpuhet.analysis.effects.result import Effects


def find_effects(study: Study, options: dict[str, Any], report: OnProgress) -> Effects | None:
    """None where the design has neither controls nor doses."""
    design, features, by = study.design, study.questions.effect_features, study.compared_by
    roles = usual_columns(study.table, features) | study.questions.roles
    control = design.samples["control"] & (study.cell_counts > 0)
    if not control.any() and "dose" not in roles:
        return None
    from gpuhet.analysis.effects.compare import compare_to_controls

    changed = _distinct_names(design.samples, by, roles.get("series"))
    samples = design.samples.assign(**changed)
    sample = study.table[SAMPLE].to_numpy()
    renamed = {name: per_cell(samples[name], sample) for name in changed}
    table = pd.DataFrame(dict(study.table.items()) | renamed, copy=False)
    wells = None
    if isinstance(study.cells, ImageCells):
        # A field with no cells is a count of zero, and not a failure.
        wells = samples[study.left_out.isin(["", EMPTY]) & ~design.excluded].assign(fields=1)
    block: Any = roles.get("block")
    if block and "plate" in changed:
        block = [block, "plate"]
    elif not block and study.settings.block == NO_BLOCK:
        block = "plate" if "plate" in changed else NO_BLOCK  # time points are never pooled
    effects = compare_to_controls(
        table,
        features=features,
        population=by,
        controls=list(samples[by][control].unique()),
        positives=list(samples[by][design.positive & (study.cell_counts > 0)].unique()),
        replicate=roles.get("replicate")
        or ("population" if by != "population" and "well" not in samples else None),
        block=block,
        dose=study.questions.roles.get("dose", "dose"),
        series=study.questions.roles.get("series", "compound"),
        states=study.answers["states"],
        labels=study.state_labels,
        wells=wells,
        device=study.device,
        **options,
    )
    return effects


def _distinct_names(samples: pd.DataFrame, by: str, series: str | None) -> dict[str, Any]:
    """New names for the samples that must not be pooled though they share one."""
    changed: dict[str, Any] = {}
    control = samples["control"]
    partly = control & samples[by].isin(samples[by][~control])
    if partly.any():
        changed[by] = samples[by].mask(partly, samples[by] + " (control)")
    if "time" in samples and samples["time"].nunique() > 1:
        # Each time point is compared with its own controls, and has its own dose curves.
        times = np.array(texts(samples, "time"), object)
        changed["plate"] = np.array(texts(samples, "plate"), object) + " t" + times
        if series and series in samples and series != by:
            changed[series] = samples[series].astype(object) + " t" + times
    return changed
