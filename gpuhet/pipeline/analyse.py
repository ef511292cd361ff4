"""From the cells as analysed to the answers. An analysis that cannot be done becomes a note."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.pipeline.progress import Progress
from gpuhet.settings import Settings

R = TypeVar("R")

MEDIAN_CELLS = 1 << 20  # a larger table is thinned for the wells' medians, which are only drawn


@dataclass(frozen=True)
class Questions:
    """What to ask of a table that has the columns population and control."""

    markers: Mapping[str, Sequence[str]]
    subtype_features: Sequence[str]
    classes: str | None
    nuclei: str | None = None  # the nuclear stain, which is scored once per staining set


def check_analyses(settings: Settings, device: str) -> None:
    """Refuse at the start what would otherwise fail after hours of measuring."""
    if settings.kmeans != "batched":
        from gpuhet.analysis.kmeans import check_kmeans_method

        check_kmeans_method(settings.kmeans)
    if device == "cuda":
        from gpuhet.backend.programs import jax_device

        jax_device(device)


def analyse(
    cells: pd.DataFrame, questions: Questions, settings: Settings, device: str, progress: Progress
) -> tuple[dict[str, Any], list[str]]:
    """Return the analyses by their names in `Results`, and their notes."""
    from gpuhet.analysis.panel.advice import suggest_panel
    from gpuhet.analysis.s3.information import mutual_information
    from gpuhet.analysis.s3.score import s3
    from gpuhet.analysis.subpopulations.fit import fit_subpopulations
    from gpuhet.analysis.subtypes.find import subtype

    notes: list[str] = []
    shared: dict[str, Any] = {"seed": settings.seed, "device": device}

    def attempt(what: str, function: Callable[..., R], *args: Any, **options: Any) -> R | None:
        try:
            answer = function(*args, **options)
        except InputError as error:
            notes.append(f"There are no {what}: {error}")
            return None
        notes.extend(vars(answer).get("notes", ()))
        return answer

    model = scores = information = panel = None
    if questions.markers:
        progress.say(f"Finding subpopulations in {len(cells):,} cells")
        model = attempt(
            "subpopulations",
            fit_subpopulations,
            cells,
            markers=dict(questions.markers),
            n_subpopulations=settings.n_subpopulations,
            transform=settings.transform,
            control_marker=questions.nuclei,
            staining_set="staining_set" if questions.nuclei else None,
            kmeans=settings.kmeans,
            **shared,
        )
    if model is not None and len(model.markers) > 1:
        progress.say(f"Comparing {len(model.markers)} markers")
        scores = attempt("S3 scores", s3, model, **shared)
        information = attempt(
            "mutual informations", mutual_information, model, cells, seed=settings.seed
        )
    if scores is not None:
        panel = attempt("suggested markers", suggest_panel, scores, size=settings.panel_size)
    progress.say("Grouping the populations")
    subtypes = attempt(
        "subtypes",
        subtype,
        cells,
        features=list(questions.subtype_features),
        n_groups=settings.n_groups,
        classes=questions.classes,
        kmeans=settings.kmeans,
        **shared,
    )
    found = {"model": model, "s3": scores, "mutual_information": information, "panel": panel}
    return found | {"subtypes": subtypes}, notes


def count_populations(cells: pd.DataFrame) -> pd.DataFrame:
    """`Results.populations`."""
    table = cells.groupby("population", observed=True)["control"].agg(cells="size", control="any")
    return table.set_axis(pd.Index(table.index.astype(str), name="population"))


def describe_wells(
    cells: pd.DataFrame, markers: Mapping[str, Sequence[str]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`Results.wells`, and the median of each marker's first column in them."""
    keys = [name for name in ("plate", "well") if name in cells]
    if not keys:
        return pd.DataFrame(
            columns=["plate", "well", "population", "control", "cells"]
        ), pd.DataFrame()
    groups = cells.groupby(keys, observed=True)
    wells = groups.agg(
        population=("population", "first"), control=("control", "any"), cells=("control", "size")
    )
    thinned = cells.iloc[:: -(-len(cells) // MEDIAN_CELLS)].groupby(keys, observed=True)
    medians = {name: thinned[columns[0]].median() for name, columns in markers.items()}
    medians = pd.DataFrame(medians, index=wells.index, dtype=np.float64).reset_index(drop=True)
    wells = wells.reset_index().reindex(columns=["plate", "well", *wells.columns], fill_value="")
    return wells.astype(dict.fromkeys(["plate", "well", "population"], str)), medians
