"""The files of a results folder that people open: its tables, its settings and its report."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gpuhet.io.export import pycytominer_names, write_csv, write_toml
from gpuhet.store.findings import Findings

if TYPE_CHECKING:
    from gpuhet.analysis.effects.result import Effects
    from gpuhet.analysis.states.result import States

REPORT_FILE = "report.html"
FINDINGS_IN_HITS = 3
MAX_REPEATED_LEVELS = 1_000_000  # in states.csv, 20 MB; a screen would have 2 GB
MAX_EFFECT_ROWS = 200_000  # 30 MB; beyond that the file has only the rows with q < 0.05


def outputs(results: Findings, *, report: bool) -> dict[str, Callable[[Path], None]]:
    """A writer for each file that `results` has something for."""
    tables: dict[str, Callable[[], pd.DataFrame]] = {
        "fields.csv": lambda: results.fields,
        "features.csv": results.features.reset_index,
    }
    if results.model is not None:
        tables["profiles.csv"] = results.model.profiles_table
    if (scores := results.s3) is not None:
        tables["s3.csv"] = lambda: _matrix(scores.scores, "source")
        tables["s3_pairs.csv"] = scores.pairs
    if (information := results.mutual_information) is not None:
        tables["mutual_information.csv"] = lambda: _matrix(information, "marker")
    if (panel := results.panel) is not None:
        tables["panel.csv"] = panel.coverage.reset_index
    if (subtypes := results.subtypes) is not None:
        groups = {"group": subtypes.groups, "firmness": subtypes.firmness}
        tables["subtypes.csv"] = pd.DataFrame(groups).rename_axis("population").reset_index
    if (wells := results.well_profiles) is not None:
        tables["wells.csv"] = lambda: _wells(wells)
    if (states := results.states) is not None:
        tables["states.csv"] = lambda: _states(states)
    if (effects := results.effects) is not None:
        if len(effects.shifts):
            tables["effects.csv"] = lambda: _effects(effects)
        if len(effects.populations):
            tables["hits.csv"] = lambda: _hits(effects)
        if len(effects.curves):
            tables["dose_response.csv"] = lambda: effects.curves

    def csv(table: Callable[[], pd.DataFrame]) -> Callable[[Path], None]:
        return lambda path: write_csv(table(), path)

    writers = {name: csv(table) for name, table in tables.items()}
    writers["settings.toml"] = lambda path: write_toml(results.settings, path)
    if report:
        writers[REPORT_FILE] = lambda path: _draw(results, path)
    return writers


def _matrix(matrix: pd.DataFrame, corner: str) -> pd.DataFrame:
    return matrix.rename_axis(corner).reset_index(allow_duplicates=True)


def _wells(wells: pd.DataFrame) -> pd.DataFrame:
    features = wells.columns[wells.columns.get_loc("cells") + 1 :]
    names = pycytominer_names(wells.columns, features)
    return wells[list(names.values())].set_axis(list(names), axis=1)


def _states(states: "States") -> pd.DataFrame:
    """A row for each state in each population, with the state's marker levels."""
    shares = pd.DataFrame({"share": states.profiles.stack(), "cells": states.counts.stack()})
    rows = shares.reset_index()
    rows.insert(2, "name", np.array(states.names, object)[rows["state"]])
    found = pd.Series(range(len(states.found_as)), list(states.found_as.values())).astype(str)
    rows["found_as"] = rows["state"].map(found.groupby(level=0).agg(" ".join))
    rows["continuum"] = rows["state"].isin(states.continuum)
    rows["confined_to"] = rows["state"].map(states.confined)
    if len(rows) * len(states.markers) > MAX_REPEATED_LEVELS:
        return rows[rows["cells"] > 0]
    levels = states.levels.iloc[rows["state"]].add_prefix("median_").reset_index(drop=True)
    return pd.concat([rows, levels], axis=1)


def _effects(effects: "Effects") -> pd.DataFrame:
    """The shifts, and under them the changes in the number of cells and in the states' shares."""
    numbers = effects.abundances.rename(columns={"log2_ratio": "effect"})
    of_all = numbers["state"].astype(str) == "all"
    numbers = numbers.assign(
        feature=np.where(of_all, "cell_count", "state_share"),
        unit=np.where(of_all, "log2 ratio", "log2 odds ratio"),
    )
    shifts = effects.shifts
    if len(shifts) > MAX_EFFECT_ROWS:
        shifts = shifts[shifts["q_value"] < 0.05]
    parts = [shifts.assign(unit="control SD"), numbers]
    rows = pd.concat([part.astype({"state": str}) for part in parts if len(part)])
    names = {str(number): name for number, name in enumerate(effects.state_names)}
    rows.insert(3, "state_name", rows["state"].map(names))
    return rows.drop(columns=["share", "control_share"], errors="ignore")


def _hits(effects: "Effects") -> pd.DataFrame:
    """The populations by rank, each with its first few findings."""
    first = effects.findings[effects.findings["rank"] <= FINDINGS_IN_HITS]
    changes = first["feature"].astype(str) + first["effect"].map(" ({:+.2g})".format).astype(str)
    table = effects.ranked_populations()
    table = table.assign(changes=changes.groupby(first["population"]).agg("; ".join))
    leading = ["score", "hit", "toxic", "phenotype", "nearest", "changes"]
    table = table[[*leading, *table.columns.drop(leading)]].reset_index()
    table.insert(0, "rank", np.arange(1, len(table) + 1))
    return table


def _draw(results: Findings, path: Path) -> None:
    from gpuhet.report.page import write_page

    write_page(results, path)
