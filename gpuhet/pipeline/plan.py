"""Plan a run: list the source, join the design to its samples, and check what is asked."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.core.notes import Notes
from gpuhet.experiment.design import Assignment, design_experiment
from gpuhet.experiment.platemap import read_platemap
from gpuhet.io.kind import source_kind
from gpuhet.pipeline.analyses.questions import Questions, SourceColumns, ask
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.images.source import ImageSource
from gpuhet.pipeline.source import Source
from gpuhet.pipeline.tables.source import TableSource
from gpuhet.settings import Settings
from gpuhet.store.records import TableRecord


@dataclass(frozen=True)
class Plan:
    design: Assignment
    offer: SourceColumns
    questions: Questions
    controls: tuple[str, ...]  # as named, here or by a reference


def holds_images(settings: Settings, earlier: EarlierResults) -> bool:
    if not settings.source:
        return False
    if earlier.is_source(settings.source) and not settings.drop_missing:
        return not isinstance(earlier.source, TableRecord)  # which holds when the source has gone
    first = settings.source[0]
    return (settings.pattern is not None and first.is_dir()) or source_kind(first) == "images"


def open_source(
    settings: Settings, frame: pd.DataFrame | None, earlier: EarlierResults, notes: Notes
) -> Source:
    """List the images or read the table. `frame` is a table in memory."""
    images, had_table = holds_images(settings, earlier), isinstance(earlier.source, TableRecord)
    if (earlier.source or earlier.contents) and images == had_table and not settings.drop_missing:
        held = "the results of a cell table" if images else "cells that were measured in images"
        raise InputError(
            f"{settings.out} holds {held}. Name another folder for the results, or replace them "
            "with --drop-missing."
        )
    if images:
        return ImageSource(settings, earlier, notes)
    return TableSource(settings, frame, earlier, notes)


def make_plan(
    source: Source,
    platemap: pd.DataFrame | None,
    settings: Settings,
    notes: Notes,
    usual_controls: Sequence[str] = (),
) -> Plan:
    """Whatever can be refused before the work is refused here.

    `usual_controls`, a reference's, are taken if the design has them and names no others.
    """
    design = design_experiment(source.samples, platemap, settings, notes)
    if usual_controls and not design.samples["control"].any():
        with suppress(InputError):
            controlled = replace(settings, controls=tuple(usual_controls))
            design = design_experiment(source.samples, platemap, controlled, notes)
            settings = controlled
    offer = source.offer(design)
    return Plan(design, offer, ask(settings, design, offer, notes), settings.controls)


def load_platemap(settings: Settings, earlier: EarlierResults, notes: Notes) -> pd.DataFrame | None:
    """Read the plate map, or take the stored one if that very file has gone."""
    path, contents = settings.platemap, earlier.contents
    if path is None:
        return None
    stored = contents and earlier.is_same_place(path, contents.settings.get("platemap"))
    if contents and stored and not path.exists():
        notes.add(f"The plate map {path.name} has gone, so its stored copy is used.")
        return contents.platemap
    return read_platemap(path)
