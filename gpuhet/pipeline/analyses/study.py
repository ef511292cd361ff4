"""All that an analysis of a run may draw on."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Mask
from gpuhet.analysis.design.result import TREATMENT
from gpuhet.analysis.table import numeric_column
from gpuhet.experiment.design import Design
from gpuhet.pipeline.analyses.questions import Questions
from gpuhet.pipeline.analyses.reference import Reference
from gpuhet.pipeline.cells.base import SAMPLE, Cells
from gpuhet.pipeline.cells.images import CROP, ImageCells
from gpuhet.settings import Settings


@dataclass(frozen=True)
class Study:
    whole: Cells
    design: Design
    left_out: pd.Series  # by sample, why its cells are not analysed; "" if they are
    questions: Questions
    settings: Settings
    reference: Reference
    device: Literal["cpu", "cuda"]
    answers: dict[str, Any]  # of the analyses so far, by their names in `Findings`
    has_no_single_cells: bool  # a table of wells' profiles
    _labelled: list[tuple[Any, Any]] = field(default_factory=list)  # states, and `all_labels`

    @cached_property
    def _drawn(self) -> tuple[Cells, Mask | None]:
        return self.whole.drawn(len(self.questions.measured))

    @property
    def cells(self) -> Cells:
        """All the cells, or of a large table a draw that fits in memory."""
        return self._drawn[0]

    @property
    def drawn(self) -> Mask | None:
        """Which of all the analysed cells are in `table`; None if all are."""
        return self._drawn[1]

    def _read(self, cells: Cells, measured: Sequence[str]) -> pd.DataFrame:
        names = {*self.design.samples, "staining_set", self.questions.state_labels}
        extra = [SAMPLE, CROP] if isinstance(cells, ImageCells) else [SAMPLE]
        return cells.read([*(c for c in cells.columns() if c in names), *measured, *extra])

    @cached_property
    def table(self) -> pd.DataFrame:
        """`cells`, with their design. They are read only if some analysis is to do."""
        return self._read(self.cells, self.questions.measured)

    def every_cell(self, measured: Sequence[str] = ()) -> pd.DataFrame:
        """All the analysed cells, with their design and at least those measurements."""
        return self.table if self.drawn is None else self._read(self.whole, measured)

    def column(self, name: str) -> NDArray[Any]:
        """One measurement of all the analysed cells."""
        return numeric_column(self.table, name) if self.drawn is None else self.whole.column(name)

    @cached_property
    def sample_of_cell(self) -> NDArray[np.int32]:
        """Of all the analysed cells."""
        table = self.table if self.drawn is None else self.whole.read([SAMPLE])
        return np.asarray(table[SAMPLE])

    @cached_property
    def cell_counts(self) -> NDArray[np.intp]:
        """The analysed cells of each sample."""
        return np.bincount(self.sample_of_cell, minlength=len(self.design.samples))

    def all_labels(self, states: Any) -> NDArray[np.int16]:
        """The state of each of all the analysed cells, or -1."""
        for known, labels in self._labelled:
            if known.mixture is states.mixture and known.found_as == states.found_as:
                return np.asarray(labels)

        def label(table: pd.DataFrame) -> Any:
            return states.assign(table).to_numpy(np.int16, na_value=-1) if len(table) else []

        if self.drawn is None:
            labels = label(self.table)
        else:
            chunks = self.whole.chunks(len(states.inputs))
            parts = [label(chunk.read(states.inputs)) for chunk in chunks]
            labels = np.concatenate(parts).astype(np.int16)
        self._labelled.append((states, labels))
        return np.asarray(labels)

    @cached_property
    def state_labels(self) -> pd.Series | None:
        """Of the cells in `table`."""
        if (states := self.answers["states"]) is None:
            return None
        labels = self.all_labels(states)[slice(None) if self.drawn is None else self.drawn]
        return pd.Series(pd.arrays.IntegerArray(labels, labels < 0), name="state")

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
