"""All that an analysis of a run may draw on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.design.result import TREATMENT
from gpuhet.experiment.design import Design
from gpuhet.pipeline.analyses.questions import Questions
from gpuhet.pipeline.analyses.reference import Reference
from gpuhet.pipeline.cells.base import SAMPLE, Cells
from gpuhet.pipeline.cells.images import CROP, ImageCells
from gpuhet.settings import Settings


@dataclass(frozen=True)
class Study:
    cells: Cells
    design: Design
    left_out: pd.Series  # by sample, why its cells are not analysed; "" if they are
    questions: Questions
    settings: Settings
    reference: Reference
    device: Literal["cpu", "cuda"]
    answers: dict[str, Any]  # of the analyses so far, by their names in `Findings`
    has_no_single_cells: bool  # a table of wells' profiles

    @cached_property
    def table(self) -> pd.DataFrame:
        """The analysed cells, with their design. They are read only if some analysis is to do."""
        available, measured = self.cells.columns(), self.questions.measured
        names = {*self.design.samples, "staining_set", self.questions.state_labels}
        extra = [SAMPLE, CROP] if isinstance(self.cells, ImageCells) else [SAMPLE]
        return self.cells.read([*(c for c in available if c in names), *measured, *extra])

    @cached_property
    def cell_counts(self) -> NDArray[np.intp]:
        """The analysed cells of each sample."""
        return np.bincount(self.table[SAMPLE], minlength=len(self.design.samples))

    @cached_property
    def state_labels(self) -> pd.Series | None:
        states = self.answers["states"]
        return None if states is None else states.assign(self.table)

    def options(self, *names: str) -> dict[str, Any]:
        """Some settings, as keywords."""
        return {name: getattr(self.settings, name) for name in names}

    @property
    def compared_by(self) -> str:
        """The column whose values are compared with the controls: the classes, if those are."""
        design = self.design.design
        same = (design.label("compared") == design.label("population")) | design.control
        return "population" if same.all() else design.columns(TREATMENT)[0]

    def names(self, samples: pd.Series) -> list[str]:
        """What some samples are called in the column `compared_by`."""
        return list(self.design.samples[self.compared_by][samples].dropna().unique())
