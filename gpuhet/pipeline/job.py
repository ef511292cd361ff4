"""What a run on images and a run on a cell table have in common."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gpuhet.settings import Settings
from gpuhet.store.folder import Contents


@dataclass(frozen=True)
class Findings:
    cells: pd.DataFrame  # as analysed
    parts: dict[str, Any]  # of `Results`, by name
    notes: list[str]
    contents: Contents
    inputs: dict[str, Any]  # for the provenance


@dataclass(frozen=True)
class Job:
    """An analysis that is ready to start, and need not if an earlier run did the same."""

    settings: Settings  # as resolved
    notes: list[str]
    inputs: str  # all but the settings that its results depend on
    finish: Callable[[str], Findings]  # given the device
