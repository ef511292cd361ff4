"""One row for each field: what it holds, where its cells are, and whether they are analysed."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.core.wells import normalise_well
from gpuhet.experiment.design import ON_REQUEST, Assignment
from gpuhet.experiment.joining import list_samples
from gpuhet.io.images.fields import Field
from gpuhet.pipeline.images.faults import PIXEL_TYPE, judge_fields
from gpuhet.pipeline.images.resume import Catalogue
from gpuhet.pipeline.images.survey import Staining
from gpuhet.settings import Settings


def named_fields(
    fields: Sequence[Field], names: Sequence[str], setting: str
) -> npt.NDArray[np.bool_]:
    """Which fields are among `names`, each written as [PLATE/]WELL[/SITE]."""
    chosen = np.zeros(len(fields), bool)
    rows = defaultdict(list)
    for row, field in enumerate(fields if names else ()):
        for well in (field.well, f"{field.plate}/{field.well}"):
            rows[well.casefold()].append(row)
            rows[f"{well}/{field.site}".casefold()].append(row)
    for name in names:
        parts = [part.strip() for part in name.split("/")]
        # A plate called P1 looks like a well too, so each part is tried as the well in turn.
        spellings = (
            "/".join([*parts[:i], normalise_well(part) or part, *parts[i + 1 :]]).casefold()
            for i, part in enumerate(parts)
        )
        matches = next((rows[spelling] for spelling in spellings if spelling in rows), None)
        if matches is None:
            example = f"{fields[0].plate}/{fields[0].well}/{fields[0].site}"
            raise InputError(f"{setting} names {name!r}, which is no field. One is {example!r}.")
        chosen[matches] = True
    return chosen


def describe_fields(
    settings: Settings,
    fields: Sequence[Field],
    design: Assignment,
    staining: Staining,
    catalogue: Catalogue,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `Findings.fields` and `Contents.placement`."""
    rows, placement = [], []
    for field, unmapped in zip(fields, design.unmapped, strict=True):
        stains = staining.wells.get((field.plate, field.well))
        place = catalogue.places.get(field.key)
        entry = catalogue.stored[place] if place else None
        if stains is None:
            status, reason = "excluded", unmapped or f"not stained for {staining.nuclei}"
        else:
            status, reason = ("ok", "") if entry else ("failed", catalogue.failures[field.key])
        rows.append(
            dict(zip(("plate", "well", "site", "time"), field.key, strict=True))
            | {"population": "", "status": status, "reason": reason}
            | ({"cells": entry.cells, **entry.quality} if entry else {"cells": 0})
            | {marker + PIXEL_TYPE: t for marker, t in (entry.pixel_types if entry else {}).items()}
        )
        span = (entry.start, entry.cells, entry.edge_cells) if entry else (0, 0, 0)
        markers = [staining.nuclei, *sorted([*stains.values()][1:])] if stains else []
        placement.append((*(place or ("", 0)), *span, " + ".join(markers)))
    table = pd.DataFrame(rows).assign(population=design.samples["population"].fillna(""))
    _exclude(table, settings, fields, design, staining)
    columns = ["shard", "index", "start", "cells", "edge_cells", "staining_set"]
    return table, pd.DataFrame(placement, columns=columns).assign(control=design.samples["control"])


def _exclude(
    table: pd.DataFrame,
    settings: Settings,
    fields: Sequence[Field],
    design: Assignment,
    staining: Staining,
) -> None:
    """Exclude the measured fields of poor quality, as far as the user lets that stand."""
    measured = (table["status"] == "ok").to_numpy()
    reasons = np.full(len(table), "", object)
    if settings.quality:
        judged = judge_fields(table[measured], markers=staining.markers, nuclei=staining.nuclei)
        reasons[measured] = judged.to_numpy()
    reasons[measured & named_fields(fields, settings.exclude_fields, "exclude_fields")] = ON_REQUEST
    doubted = reasons != ""
    kept = doubted & named_fields(fields, settings.keep_fields, "keep_fields")
    reasons[kept] = [f"kept on request ({reason})" for reason in reasons[kept]]
    table.loc[doubted, "reason"] = reasons[doubted]
    table.loc[doubted & ~kept, "status"] = "excluded"
    table.loc[measured & design.excluded, ["status", "reason"]] = "excluded", ON_REQUEST


def field_notes(fields: pd.DataFrame, placement: pd.DataFrame) -> list[str]:
    """Say how many fields failed or were excluded."""
    notes = []
    if len(failed := fields[fields["status"] == "failed"]):
        notes.append(
            f"{len(failed):,} of {len(fields):,} fields could not be read, in "
            f"{list_samples(failed)}; fields.csv gives each reason. The first: "
            f"{failed['reason'].iloc[0]}"
        )
    judged = (placement["shard"] != "") & (fields["reason"] != ON_REQUEST)
    if len(excluded := fields[judged & (fields["status"] == "excluded")]):
        notes.append(
            f"{len(excluded):,} of {len(fields):,} fields were excluded, in "
            f"{list_samples(excluded)}; fields.csv says why, and --keep-field overrules it."
        )
    types = fields[fields["status"] == "ok"].filter(regex=f"{PIXEL_TYPE}$")
    if mixed := [name.removesuffix(PIXEL_TYPE) for name in types if types[name].nunique() > 1]:
        notes.append(
            f"The images of {', '.join(mixed)} differ in bit depth (see fields.csv). Their levels "
            "can be compared only if controls normalise the plates."
        )
    return notes
