"""How the columns of a table of samples lie within or across each other."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes
from gpuhet.analysis.table import code_names


def combine(*columns: Any) -> Codes:
    """Number the distinct combinations of some equally long columns, as they first appear."""
    codes = np.zeros(len(columns[0]), np.intp)
    for column in columns:
        values, distinct = pd.factorize(np.asarray(column), use_na_sentinel=False)
        codes = pd.factorize(codes * len(distinct) + values)[0]
    return codes


def levels_of(table: pd.DataFrame, columns: Iterable[str]) -> Codes:
    """Number the combinations of some columns. With no columns, all rows have the level 0."""
    return combine(np.zeros(len(table)), *(table[column] for column in columns))


def first_of_each(codes: Codes) -> Codes:
    """The first row of each level."""
    return np.unique(codes, return_index=True)[1]


def count_within(groups: Any, values: Any) -> Codes:
    """For each row, the number of distinct `values` in its group."""
    codes = combine(groups)
    return np.bincount(codes[first_of_each(combine(codes, values))])[codes]


def follows_from(values: Any, groups: Any) -> bool:
    """Whether each group has a single value."""
    return bool((count_within(groups, values) == 1).all())


def as_text(values: pd.Series) -> NDArray[Any]:
    """A column of names or numbers as text, with "" for blanks."""
    coded = code_names(values)
    return np.array([*coded.names, ""], object)[coded.codes]


def joined(parts: Iterable[Any], separator: str, length: int) -> NDArray[Any]:
    """Join columns of text, without their blanks."""
    texts = np.full(length, "", object)
    for part in (np.asarray(part, object) for part in parts):
        both = (texts != "") & (part != "")
        texts[both] += separator
        texts += part
    return texts


def distinct_rows(
    cells: pd.DataFrame, columns: Iterable[str]
) -> tuple[pd.DataFrame, NDArray[np.int32]]:
    """The distinct rows of some columns, as text, and each cell's row."""
    rows = np.zeros(len(cells), np.int64)
    table = pd.DataFrame(index=range(1))
    for column in columns:
        coded = code_names(cells[column])
        texts = np.array(["", *coded.names], object)
        rows *= len(texts)
        rows += coded.codes + 1
        rows, pairs = pd.factorize(rows, size_hint=1024)
        table = table.iloc[pairs // len(texts)].reset_index(drop=True)
        table[column] = texts[pairs % len(texts)]
    return table, rows.astype(np.int32)
