"""Give a run's design to the analysis of effects."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gpuhet.analysis.design.result import DOSE
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.cells.base import SAMPLE
from gpuhet.pipeline.cells.images import ImageCells
from gpuhet.pipeline.images.faults import EMPTY
from gpuhet.pipeline.progress import OnProgress

if TYPE_CHECKING:
    from gpuhet.analysis.effects.findings import Meanings
    from gpuhet.analysis.effects.result import Effects

# The measurements that read most easily, by what follows the marker in their names.
PLAINEST = r"(?:nucleus|cell)_area|\w+_spots"
PLAIN = r"\w+_(?:mean|total|aspect_ratio|fibres|perinuclear|peripheral)"
GREY_LEVELS = 5.0  # a smaller change of brightness counts in proportion


def find_effects(study: Study, options: dict[str, Any], report: OnProgress) -> Effects | None:
    """None where the design has neither controls nor doses."""
    design = study.design.design
    controlled = (design.control & (study.cell_counts > 0)).any()
    if not (controlled or design.columns(DOSE) or design.classes or design.wells):
        return None
    from gpuhet.analysis.effects import compare
    from gpuhet.analysis.effects.samples import gather_samples
    from gpuhet.analysis.effects.screen.bulk import is_screen

    if not (controlled or design.columns(DOSE) or design.classes or is_screen(design)):
        return None

    counted = fields = None
    if isinstance(study.cells, ImageCells):
        # A field with no cells is a count of zero, and not a failure.
        counted = np.asarray(study.left_out.isin(["", EMPTY]) & ~study.design.excluded)
        fields = np.ones(len(design))
    states = study.answers["states"]
    return compare.find_effects(
        study.table,
        gather_samples(design, study.table[SAMPLE].to_numpy(), counted, fields, study.cell_counts),
        study.totals(states),
        study.questions.effect_features,
        states,
        seed=options["seed"],
        device=study.device,
        meanings=_meanings(study.cells.features.loc[study.questions.effect_features]),
    )


def _meanings(features: pd.DataFrame) -> Meanings:
    """What the dictionary says of the features. Of a table's columns it says nothing."""
    from gpuhet.analysis.effects.findings import Meanings

    if (features["family"] == "table").all():
        return Meanings.unknown(len(features))
    rows = zip(features.index, features["marker"], strict=True)
    statistics = pd.Series([name.removeprefix(f"{marker}_") for name, marker in rows])
    plain, brightness = statistics.str.fullmatch(PLAIN), features["gain_power"].to_numpy() == 1
    # A ratio of two levels is a step further from the picture than a count or a size.
    direct, ratio = statistics.str.fullmatch(PLAINEST), statistics == "nucleus_over_cytoplasm"
    known = features["family"].isin(["intensity", "shape"]).to_numpy()
    return Meanings(
        difficulty=np.select([direct, ratio, plain, known], [0, 0.1, 0.25, 1], 2),
        least=GREY_LEVELS * (brightness & ~statistics.str.endswith("_total")).to_numpy(),
        statistics=np.where(brightness, pd.factorize(statistics)[0], -1),
    )
