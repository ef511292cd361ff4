"""What the pipeline asks of a source. Images and cell tables each answer in their own way."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gpuhet.core.names import listed
from gpuhet.experiment.design import Assignment, Samples
from gpuhet.pipeline.analyses.questions import SourceColumns
from gpuhet.pipeline.cells.base import Cells
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import Settings
from gpuhet.store.folder import Store
from gpuhet.store.records import Contents, TableRecord


@dataclass(frozen=True)
class Measured:
    """A source's cells, once the store has them all."""

    cells: Cells  # not yet normalised
    key: str  # of their values
    contents: Contents  # where they are
    settings: Settings  # with what was estimated filled in
    fields: pd.DataFrame  # `Findings.fields`
    left_out: pd.Series  # by sample, why its cells are not analysed; "" if they are
    inputs: dict[str, Any]  # for the provenance
    table: TableRecord | None = None


class Source(ABC):
    """A source that has been listed."""

    samples: Samples
    skipped: tuple[tuple[str, str], ...]  # the files that are not read, and why

    @abstractmethod
    def describe(self) -> list[str]:
        """Say what was found, for `gpuhet init`."""

    @abstractmethod
    def offer(self, design: Assignment, features: pd.DataFrame | None = None) -> SourceColumns:
        """Say which columns the cells will have; or, given their final dictionary, do have."""

    @abstractmethod
    def measure(
        self, design: Assignment, store: Store, workers: Callable[[], Workers], progress: Progress
    ) -> Measured:
        """Bring the store up to date. `workers` starts them, so it is called only if need be."""


def counted(title: str, names: Iterable[object]) -> str:
    """A line of `Source.describe`."""
    distinct = list(dict.fromkeys(names))
    return f"{title}: {len(distinct):,} ({listed(distinct)})" if distinct else f"{title}: none"


def describe_by_reason(title: str, entries: Iterable[tuple[str, str]]) -> list[str]:
    """A line for each reason that some files or columns were left out for."""
    groups = defaultdict(list)
    for name, reason in entries:
        groups[reason].append(name)
    return [f"{title}, {why}: {len(names):,} ({listed(names, 4)})" for why, names in groups.items()]
