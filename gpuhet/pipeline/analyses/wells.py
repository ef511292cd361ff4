"""Summaries of the analysed cells, by population and by well."""

import math
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.limits import MAX_POPULATIONS
from gpuhet.analysis.linear import indicator
from gpuhet.core.columns import is_panel_candidate
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.core.notes import Note, Notes
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.progress import OnProgress

MEDIAN_CELLS = 1 << 20  # a larger table is thinned for the wells' medians, which are only drawn
WELL_COLUMNS = ["plate", "well", "population", "control", "cells"]


def _samples_with_cells(study: Study) -> pd.DataFrame:
    added = {"positive": study.design.positive, "cells": study.cell_counts}
    return study.design.samples.rename(columns={n: f"{n}_in_design" for n in added}).assign(**added)


def describe_populations(study: Study, options: dict[str, Any], report: OnProgress) -> pd.DataFrame:
    """`Findings.populations`."""
    from gpuhet.analysis.unusual import find_unusual

    if not len(study.table):
        reasons = study.left_out[study.left_out != ""].str.replace(":.*", "", regex=True).unique()
        if study.cells.analysed.any() and study.settings.where:
            raise InputError("No cell is left to analyse: none passes the gate.")
        raise InputError(
            f"No cell is left to analyse: every field is left out ({listed(reasons, 3)}). "
            "--no-quality or --keep-field overrules that, and measures nothing again."
        )
    samples = _samples_with_cells(study).query("cells > 0")
    table = samples.groupby("population").agg({"cells": "sum", "control": "any", "positive": "any"})
    names = study.table["population"].cat.categories
    table = table.reindex(pd.Index(names[names.isin(table.index)], name="population"))
    antibodies = {
        m: columns for m, columns in study.questions.markers.items() if is_panel_candidate(m)
    }
    if study.has_no_single_cells or len(table) > MAX_POPULATIONS:
        antibodies = {}
    unusual = (
        find_unusual(study.table, antibodies, **options) if antibodies else pd.Series(dtype=bool)
    )
    return table.assign(unusual=unusual.reindex(table.index, fill_value=False))


def lost_populations(study: Study, notes: Notes) -> dict[str, str]:
    """The populations of the design that have no analysed cell, and why."""
    names = study.design.samples["population"][~study.design.excluded].dropna()
    lost = {}
    for name, rows in names[~names.isin(study.answers["populations"].index)].groupby(names):
        reasons = study.left_out[rows.index].str.replace(":.*", "", regex=True)
        nothing = "no cell passes the gate" if study.settings.where else "no whole cells"
        lost[str(name)] = ", ".join(reasons.replace("", nothing).unique())
    for reason in dict.fromkeys(lost.values()):
        which = listed(name for name in lost if lost[name] == reason)
        note = (
            f"No cell of {which} could be analysed ({reason}). That may itself be the strongest "
            "response, so look at those samples."
        )
        notes.add(Note(note, "lost populations"))
    return lost


def _well_keys(study: Study) -> list[str]:
    """Where there are plates or batches but no wells, each population there counts as a well."""
    keys = [name for name in ("plate", "well") if name in study.design.samples]
    return ["plate", "population"] if keys == ["plate"] else keys


def count_wells(study: Study, options: dict[str, Any], report: OnProgress) -> pd.DataFrame:
    """`Findings.wells`."""
    if not (keys := _well_keys(study)):
        return pd.DataFrame(columns=WELL_COLUMNS)
    how = {"control": "any", "cells": "sum"} | (
        {} if "population" in keys else {"population": "first"}
    )
    wells = _samples_with_cells(study).query("cells > 0").groupby(keys).agg(how).reset_index()
    wells = wells.reindex(columns=WELL_COLUMNS, fill_value="")
    return wells.astype(dict.fromkeys(WELL_COLUMNS[:3], str))


def raw_medians(study: Study, options: dict[str, Any], report: OnProgress) -> pd.DataFrame:
    """`Findings.well_medians`: each marker's first column, before normalisation."""
    if not (keys := _well_keys(study)):
        return pd.DataFrame()
    columns = {name: names[0] for name, names in study.questions.markers.items()}
    cells = study.table
    if study.cells.gains is not None:
        cells = study.draw.read([*keys, *columns.values()], raw=True)
    wells = cells.iloc[:: math.ceil(len(cells) / MEDIAN_CELLS)].groupby(keys, observed=True)
    medians = pd.DataFrame({name: wells[c].median() for name, c in columns.items()}, dtype=float)
    order = study.answers["wells"].set_index(keys).index
    return medians.reindex(order).reset_index(drop=True)


def profile_wells(study: Study, options: dict[str, Any], report: OnProgress) -> pd.DataFrame:
    """`Findings.well_profiles`. Where there are no wells, the rows are the samples."""
    samples, well = _samples_with_cells(study), study.well
    totals = study.totals(states := study.answers["states"])
    names = ["cells_mean" if column == "cells" else column for column in study.questions.measured]
    means = dict(zip(names, totals.measured_means(well).astype(np.float32).T, strict=True))
    if states is not None:
        counts = indicator(well, well.max() + 1) @ totals.cells[:, 1:]
        with np.errstate(invalid="ignore"):
            shares = counts / counts.sum(axis=1, keepdims=True)
        means |= {f"state_{state}_share": share for state, share in enumerate(shares.T)}
    groups = samples.drop(columns=["site", *names], errors="ignore").groupby(well)
    design = groups.first().assign(cells=groups["cells"].sum())
    wanted = (design["population"].notna() & ~study.design.excluded.groupby(well).all()).to_numpy()
    return pd.concat([design, pd.DataFrame(means)], axis=1)[wanted].reset_index(drop=True)
