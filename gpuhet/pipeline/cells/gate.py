"""Gates such as ``GFP_cell_mean > 200``. They are parsed as comparisons, and never run as code."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.table import code_names, numeric_column
from gpuhet.core.errors import InputError
from gpuhet.core.names import find_column, listed, match_column

COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "=": operator.eq,
}
_MIRRORED = str.maketrans("<>", "><")
_QUOTED = r"""(?:"[^"]*"|'[^']*'|`[^`]*`)"""
_SIGN = re.compile(rf"({_QUOTED}|{'|'.join(COMPARISONS)}|&&?|\|+|\s(?:and|or)\s)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Gate:
    column: str
    sign: str
    value: str

    @property
    def is_order(self) -> bool:
        """Whether it takes numbers, and not names."""
        return self.sign[0] in "<>"

    def passes(self, cells: pd.DataFrame) -> NDArray[np.bool_]:
        """A cell with no value in the column fails."""
        compare = COMPARISONS[self.sign]
        if cells[self.column].dtype.kind in "fiu" or self.is_order:
            if not _NUMBER.fullmatch(self.value):
                raise InputError(f"where compares {self.column!r} with {self.value!r}: no number.")
            values = numeric_column(cells, self.column)
            return np.asarray(compare(values, float(self.value)) & ~np.isnan(values))
        # A chunk may lack the name, but its categories are those of the whole table.
        column = cells[self.column].astype("category")
        coded = code_names(pd.Series(column.cat.categories))
        if (name := find_column(self.value, coded.names)) is None:
            raise InputError(
                f"where looks for {self.value!r} in {self.column!r}, which holds "
                f"{listed(coded.names)}."
            )
        codes = np.r_[coded.codes, -1][column.cat.codes]
        return np.asarray(compare(codes, coded.names.index(name)) & (codes >= 0))


def parse_gates(gates: Sequence[str], columns: Sequence[str] = ()) -> tuple[Gate, ...]:
    """Read comparisons of a column with a value, or ranges as ``1 < x < 5``, joined by "and".

    Names are spelled as in `columns`, if those are given.
    """
    comparisons = []
    for gate in gates:
        clause: list[str] = []
        for token in [*filter(None, map(str.strip, _SIGN.split(gate))), "and"]:
            if token.lower() not in ("and", "&", "&&"):
                clause.append(token)
                continue
            signs, terms = clause[1::2], [term.strip("\"'`") for term in clause[::2]]
            if len(clause) not in (3, 5) or not COMPARISONS.keys() >= set(signs):
                raise InputError(
                    f"where takes comparisons, such as 'GFP_cell_mean > 200 and 50 < area < 900', "
                    f"and cannot read {gate!r}."
                )
            place = int(len(terms) == 3 or bool(_NUMBER.fullmatch(clause[0])))
            column = terms[place]
            column = match_column(column, columns, where="the cells") if columns else column
            if place:
                comparisons.append(Gate(column, signs[0].translate(_MIRRORED), terms[0]))
            if place < len(signs):
                comparisons.append(Gate(column, signs[-1], terms[-1]))
            clause = []
    return tuple(comparisons)
