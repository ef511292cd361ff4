"""Give a run's design to the analysis of effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from gpuhet.analysis.design.result import DOSE
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.cells.base import SAMPLE
from gpuhet.pipeline.cells.images import ImageCells
from gpuhet.pipeline.images.faults import EMPTY
from gpuhet.pipeline.progress import OnProgress

if TYPE_CHECKING:
    from gpuhet.analysis.effects.result import Effects


def find_effects(study: Study, options: dict[str, Any], report: OnProgress) -> Effects | None:
    """None where the design has neither controls nor doses."""
    design = study.design.design
    if not (design.control & (study.cell_counts > 0)).any() and not design.columns(DOSE):
        return None
    from gpuhet.analysis.effects import compare
    from gpuhet.analysis.effects.samples import gather_samples

    counted = fields = None
    if isinstance(study.cells, ImageCells):
        # A field with no cells is a count of zero, and not a failure.
        counted = np.asarray(study.left_out.isin(["", EMPTY]) & ~study.design.excluded)
        fields = np.ones(len(design))
    return compare.find_effects(
        study.table,
        gather_samples(design, study.table[SAMPLE].to_numpy(), counted, fields),
        study.questions.effect_features,
        study.answers["states"],
        study.state_labels,
        device=study.device,
        **options,
    )
