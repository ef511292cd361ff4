"""Find the samples that a setting such as `controls` names."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Mask
from gpuhet.core.errors import InputError, did_you_mean
from gpuhet.core.names import as_name, find_column, listed, tidy

NO_TREATMENTS = " No column says what the samples were given: add a plate map, with --platemap."


class Choice(NamedTuple):
    """Some samples, and the columns in which all of their names stand."""

    samples: Mask
    columns: list[str]


def choose(
    setting: str, given: Sequence[Any], table: pd.DataFrame, populations: Sequence[Any]
) -> Choice:
    """Each name is a population, COLUMN=VALUE, or a value that other columns agree on.

    `populations` holds columns of the populations' names, which are searched first.
    """
    chosen, columns = np.zeros(len(table), bool), list(table)
    for text in map(tidy, map(as_name, given)):
        left, _, value = text.partition("=")
        column = find_column(left, list(table)) if value else None
        searched = {column: value} if column else dict.fromkeys(table, text)
        holders = {name: _equal(table[name], wanted) for name, wanted in searched.items()}
        holders = {name: samples for name, samples in holders.items() if samples.any()}
        named = [samples for names in populations if (samples := _equal(names, text)).any()]
        if not named and len({samples.tobytes() for samples in holders.values()}) != 1:
            known = [name for name in pd.unique(np.concatenate(populations)) if name]
            values = pd.unique(table.to_numpy().ravel())
            hint = f" The populations are {listed(known)}." if known else NO_TREATMENTS
            hint = did_you_mean(text, [*known, *values]) or hint
            if holders:
                hint = f" It stands in {listed(holders)}: say which, as COLUMN={text}."
            raise InputError(f"{setting} names {text!r}, which is no population.{hint}")
        samples = [*named, *holders.values()][0]
        chosen |= samples
        columns = [name for name in columns if np.array_equal(holders.get(name, ()), samples)]
    return Choice(chosen, columns if given else [])


def _equal(values: Any, text: str) -> Mask:
    """Where `values` is `text`, in any letter case."""
    names = np.asarray(values, object)
    spelling = find_column(text, [name for name in pd.unique(names) if name])
    return np.asarray(names == spelling)
