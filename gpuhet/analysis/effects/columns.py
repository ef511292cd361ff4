"""Find the columns that describe an experiment, and reduce the cells to their distinct rows."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.effects.doses.amounts import unit_in_name
from gpuhet.analysis.table import code_names, require_columns
from gpuhet.core import names

_ID = "(?:id|name|number|no)?"
# Usual names, in order of preference, without case, punctuation or a Metadata_ prefix.
_USUAL = {
    "donor": [f"{word}{_ID}" for word in ("donor", "patient", "subject", "mouse", "animal")],
    "repeat": [f"(?:bio|biological)?rep(?:licate)?{_ID}"],
    "sample": [f"sample{_ID}"],
    "file": ["file(?:name)?"],
    "batch": [f"batch{_ID}", f"experiment{_ID}"],
    "line": [f"(?:cell)?line{_ID}"],
    "dose": [
        "(?:drug|compound|treatment|pert|final)?(?:dose|dosage|conc|concentration)",
        "pertidose|mmolesperliter|mgperml",
    ],
    "unit": ["(?:drug|compound|treatment|pert)?(?:dose|conc|concentration)units?", "units?"],
    "series": [
        *(f"{word}{_ID}" for word in ("compound", "drug", "inhibitor", "agent", "ligand")),
        "pertiname|perturbation|broadsample|stimulus",
        f"treatment{_ID}",
    ],
}


def usual_columns(cells: pd.DataFrame, features: Sequence[str]) -> dict[str, str]:
    """For each role (plate, well, donor, dose and so on), the column that has a usual name."""
    measured = set(features)
    columns = [name for name in cells.columns if isinstance(name, str) and name not in measured]
    usual = names.find_roles(columns)
    roles = {role: column for role, column in usual.items() if role in ("plate", "well", "site")}
    if "well" not in roles and {"row", "column"} <= usual.keys():
        roles |= {"row": usual["row"], "column": usual["column"]}
    spelled = {column: names.column_key(column) for column in sorted(columns, key=len)}
    for role, patterns in _USUAL.items():
        matches = (
            column
            for pattern in patterns
            for column, text in spelled.items()
            if re.fullmatch(pattern, text)
            or (role == "dose" and re.fullmatch(pattern, _without_unit(column)))
        )
        if column := next(matches, None):
            roles[role] = column
    return roles


def _without_unit(column: str) -> str:
    return names.column_key(column).removesuffix(names.column_key(unit_in_name(column)))


def named_column(cells: pd.DataFrame, name: str, role: str) -> str:
    """The column that the user means by `name`, whatever its case."""
    column = names.find_column(name, [c for c in cells.columns if isinstance(c, str)]) or name
    require_columns(cells, [column], role)
    return column


def distinct_rows(
    cells: pd.DataFrame, limits: Mapping[str, float]
) -> tuple[pd.DataFrame, NDArray[np.int32]]:
    """The distinct rows of some columns, as text with "" for blanks, and each cell's row.

    `limits` gives the columns, and for each the number of values above which it is left out.
    """
    rows = np.zeros(len(cells), np.int64)
    table = pd.DataFrame(index=range(1))
    for column, limit in limits.items():
        require_columns(cells, [column], "design")
        coded = code_names(cells[column])
        if len(coded.names) > limit:
            continue
        texts = np.array(["", *coded.names], object)
        rows *= len(texts)
        rows += coded.codes + 1
        rows, pairs = pd.factorize(rows, size_hint=1024)
        table = table.iloc[pairs // len(texts)].reset_index(drop=True)
        table[column] = texts[pairs % len(texts)]
    return table, rows.astype(np.int32)
