"""All that an analysis of a run may draw on."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes
from gpuhet.analysis.design.result import TREATMENT
from gpuhet.analysis.design.structure import combine, levels_of
from gpuhet.analysis.scale import find_scale
from gpuhet.analysis.states.result import States
from gpuhet.analysis.totals import Chunk, Tally, Totals
from gpuhet.experiment.design import Assignment
from gpuhet.pipeline.analyses.questions import Questions
from gpuhet.pipeline.analyses.reference import Reference
from gpuhet.pipeline.cells.base import SAMPLE, Cells
from gpuhet.pipeline.cells.draw import Draw, draw_cells
from gpuhet.pipeline.cells.images import CROP, ImageCells
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import Settings

SCALE = ("transform", "cofactor")  # the settings that `Study.scale` is made from


@dataclass(frozen=True)
class Study:
    cells: Cells
    design: Assignment
    left_out: pd.Series  # by sample, why its cells are not analysed; "" if they are
    questions: Questions
    settings: Settings
    reference: Reference
    device: Literal["cpu", "cuda"]
    answers: dict[str, Any]  # of the analyses so far, by their names in `Findings`
    has_no_single_cells: bool  # a table of wells' profiles
    workers: Callable[[], Workers]  # starts them
    _totals: list[tuple[Any, Totals]] = field(default_factory=list)  # each with its states

    @cached_property
    def draw(self) -> Draw:
        return draw_cells(self.cells, self.questions.measured)

    def _columns(self, measured: Sequence[str]) -> list[str]:
        names = {*self.design.samples, "staining_set", self.questions.state_labels}
        extra = [SAMPLE, CROP] if isinstance(self.cells, ImageCells) else [SAMPLE]
        return [*(name for name in self.cells.columns() if name in names), *measured, *extra]

    @cached_property
    def table(self) -> pd.DataFrame:
        """The drawn cells, with their design. They are read only if some analysis is to do."""
        return self.draw.read(self._columns(self.questions.measured))

    def every_cell(self, measured: Sequence[str]) -> pd.DataFrame:
        """All the analysed cells, with their design and at least those measurements."""
        if self.draw.is_whole:
            return self.table
        return draw_cells(self.cells, measured, room=np.inf).read(self._columns(measured))

    @property
    def cell_counts(self) -> NDArray[np.intp]:
        """The analysed cells of each sample."""
        return self.draw.sizes

    @cached_property
    def scale(self) -> pd.DataFrame:
        """The scale that all analyses share, with a row for each analysed measurement."""
        return find_scale(self.table, self.questions.measured, **self.options(*SCALE))

    @cached_property
    def state_labels(self) -> pd.Series | None:
        """The state of each cell in `table`."""
        states: States | None = self.answers["states"]
        return None if states is None else states.assign(self.table)

    @cached_property
    def well(self) -> Codes:
        """Number each sample's well at its time. Where there are no wells, number the samples."""
        samples = self.design.samples
        if "well" not in samples:
            return np.arange(len(samples))
        return levels_of(samples, samples.filter(["plate", "well", "time", "population"]))

    def totals(self, states: States | None) -> Totals:
        """Add up every cell in one pass. The totals are reused if the states were only renamed."""
        for known, totals in self._totals:
            if known is states or (known and states and _label_alike(known, states)):
                return totals
        design = self.design.design
        replicates = levels_of(design.samples, design.sample_key)
        group = combine(self.well, replicates, design.label("compared"))
        tally = Tally(self.scale, group, states.n_states if states else 0)
        totals = Totals(tally)
        if self.draw.is_whole:
            rows = self.table[SAMPLE].to_numpy()
            totals.add(tally.add_up(self.table, rows, _as_codes(self.state_labels), self.device))
        else:
            workers, chunks = self.workers(), self.cells.chunks(len(self.scale))
            add_up = partial(_add_up, tally, states, workers.device)
            with Progress(self.settings.progress).stage("Adding up every cell") as report:
                for done, (_, chunk) in enumerate(workers.unordered(add_up, chunks), 1):
                    totals.add(chunk)
                    report(done / len(chunks))
        self._totals.append((states, totals))
        return totals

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


def _as_codes(labels: pd.Series | None) -> NDArray[np.int16] | None:
    """States' numbers, with -1 for none."""
    return None if labels is None else labels.to_numpy(np.int16, na_value=-1)


def _label_alike(one: States, other: States) -> bool:
    return one.mixture is other.mixture and one.found_as == other.found_as


def _add_up(tally: Tally, states: States | None, device: str, chunk: Cells) -> Chunk:
    """What a thread or a cluster's worker does with one chunk."""
    inputs = map(str, states.inputs) if states else ()
    table = chunk.read(list(dict.fromkeys([SAMPLE, *tally.scale.index, *inputs])))
    labels = states.assign(table) if states and len(table) else None
    return tally.add_up(table, table[SAMPLE].to_numpy(), _as_codes(labels), device)
