"""Do the groups agree with known classes, or with the groups under another condition?"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuhet.analysis.discovery import q_values
from gpuhet.analysis.options import require_whole
from gpuhet.analysis.strata import stratify
from gpuhet.analysis.subtypes.permanova import PERMUTATIONS, Permanova, permanova
from gpuhet.analysis.subtypes.result import ClassAgreement, Subtypes
from gpuhet.core.errors import InputError
from gpuhet.core.names import as_name, listed

UNKNOWN = frozenset({"unknown", "unclassified", "n/a", "na", "nan", "?"})  # as people type them
MAX_PAIRED_CLASSES = 6  # more have too many pairs to read


def _pairs(sizes: NDArray[Any]) -> int:
    return int((sizes * (sizes - 1)).sum()) // 2


def rand_test(first: NDArray[Any], second: NDArray[Any], seed: int) -> tuple[float, float]:
    """The adjusted Rand index of two codings (Hubert and Arabie 1985) and its permutation p."""
    rows, columns = np.bincount(first), np.bincount(second)
    cells = first * len(columns) + second
    together, in_first, in_second = _pairs(np.bincount(cells)), _pairs(rows), _pairs(columns)
    expected = in_first * in_second / (len(first) * (len(first) - 1) / 2)
    most = (in_first + in_second) / 2
    index = 1.0 if most == expected else (together - expected) / (most - expected)

    # Shuffling keeps the margins, so the index rises with the pairs that are together in both.
    rng = np.random.default_rng(seed)
    first, second = np.divmod(np.sort(cells), len(columns))
    shuffled = first * len(columns) + rng.permuted(np.tile(second, (PERMUTATIONS, 1)), axis=1)
    shuffled.sort(axis=1)
    places = np.arange(len(first))
    run_starts = np.maximum.accumulate(np.where(np.diff(shuffled, prepend=-1), places, 0), axis=1)
    as_high = ((places - run_starts).sum(1) >= together).sum()
    return float(index), float((1 + as_high) / (1 + PERMUTATIONS))


def _compare(
    groups: pd.Series, classes: pd.Series, seed: int, *, axes: tuple[str, str], why_left_out: str
) -> ClassAgreement:
    require_whole("seed", seed, 0)
    shared = groups.index.intersection(classes.index, sort=False)
    first, group_names = pd.factorize(groups[shared], sort=True)
    second, class_names = pd.factorize(classes[shared], sort=True)
    counts = np.zeros((len(group_names), len(class_names)), np.int64)
    np.add.at(counts, (first, second), 1)
    left_out = tuple(groups.index.symmetric_difference(classes.index, sort=False))
    notes = [f"Left out of the comparison, {why_left_out}: {listed(left_out)}."] * any(left_out)
    if 1 in counts.shape:
        notes.append("One side has all the populations together, so its Rand index says nothing.")
    return ClassAgreement(
        pd.DataFrame(counts, group_names.rename(axes[0]), class_names.rename(axes[1])),
        *rand_test(first, second, seed),
        mismatched=tuple(shared[counts[first, second] < counts.max(1)[first]]),
        left_out=left_out,
        notes=tuple(notes),
    )


def _test_classes(
    subtypes: Subtypes, classes: pd.Series, plates: pd.Series | None, seed: int
) -> Permanova | None:
    """The PERMANOVA. Its p-value is the larger, with the unusual populations or without."""

    def test(known: pd.Series) -> Permanova | None:
        codes, names = pd.factorize(known.sort_index(), sort=True)
        if not 1 < len(names) < len(known):
            return None
        order = known.index.sort_values()
        strata, _ = stratify([""] * len(order) if plates is None else list(plates[order]))
        distances = 1 - subtypes.consensus.loc[order, order].to_numpy()
        return permanova(distances, codes, np.array(strata), seed)

    everyone, typical = test(classes), classes[~classes.index.isin(subtypes.unusual)]
    if everyone and len(typical) < len(classes) and (without := test(typical)):
        return everyone._replace(p_value=max(everyone.p_value, without.p_value))
    return everyone


def _test_pairs(subtypes: Subtypes, classes: pd.Series, seed: int) -> pd.DataFrame | None:
    """`ClassAgreement.pairs`."""
    if not 2 < classes.nunique() <= MAX_PAIRED_CLASSES:
        return None
    rows = []
    for pair in combinations(sorted(set(classes)), 2):
        outcome = _test_classes(subtypes, classes[classes.isin(pair)], subtypes.plates, seed)
        rows.append((*pair, *(outcome or (np.nan, np.nan))))
    pairs = pd.DataFrame(rows, columns=["first", "second", "explained", "p_value"])
    return pairs.assign(q_value=q_values(pairs["p_value"].to_numpy()))


def _with_explained(
    agreement: ClassAgreement, subtypes: Subtypes, classes: pd.Series, *, by_plate: bool, seed: int
) -> ClassAgreement:
    """Add the share of the distances that the classes explain."""
    plates = subtypes.plates if by_plate else None
    if (outcome := _test_classes(subtypes, classes, plates, seed)) is None:
        return agreement
    (explained, p_value), notes = outcome, list(agreement.notes)
    if plates is not None:
        placed = classes.groupby(plates[classes.index])
        if placed.nunique().max() == 1 < placed.size().max():
            notes.append("No plate holds two classes, so class and plate cannot be told apart.")
    return replace(
        agreement,
        explained=explained,
        explained_p_value=p_value,
        explained_by_chance=(classes.nunique() - 1) / (len(classes) - 1),
        notes=tuple(notes),
    )


def compare_plates(subtypes: Subtypes, seed: int) -> ClassAgreement | None:
    """Take the plates for classes. None unless they sort the populations into several sets."""
    if subtypes.plates is None:
        return None
    plates = subtypes.plates[subtypes.plates != ""]
    if not 1 < plates.nunique() < len(plates):
        return None
    agreement = _compare(
        subtypes.groups, plates, seed, axes=("group", "plate"), why_left_out="being on every plate"
    )
    return _with_explained(agreement, subtypes, plates, by_plate=False, seed=seed)


def _require_subtypes(name: str, value: object) -> None:
    if not isinstance(value, Subtypes):
        raise InputError(f"{name} must be a result of subtype(), not a {type(value).__name__}.")


def known_classes(classes: pd.Series, populations: pd.Index) -> pd.Series:
    """The class of each of `populations` that has one, as text. `classes` may repeat a name."""
    rows = pd.DataFrame({"population": classes.index, "class": classes.array}).drop_duplicates()
    pairs = {
        (as_name(population), name)
        for population, value in rows.dropna().itertuples(index=False)
        if (name := as_name(value).strip()) and name.casefold() not in UNKNOWN
    }
    known = pd.Series([name for _, name in pairs], [name for name, _ in pairs], dtype=object)
    known = known[known.index.isin(populations)].sort_index()
    if known.index.has_duplicates:
        name = known.index[known.index.duplicated()][0]
        raise InputError(
            f"Population {name!r} has several classes ({listed(sorted(known[name]))}). "
            "A class must be a property of the whole population."
        )
    return known


def compare_classes(
    subtypes: Subtypes, classes: pd.Series | Mapping[Any, Any], *, seed: int = 0
) -> ClassAgreement:
    """Compare the groups with known classes, given as a mapping from population to class.

    Also gives the share of the squared distances between populations that the classes explain,
    groups or none; for its p-value, classes are shuffled among populations on the same plates.
    Populations whose class is absent, blank or "unknown" are left out.
    """
    _require_subtypes("subtypes", subtypes)
    if not isinstance(classes, pd.Series | Mapping):
        raise InputError(
            f"classes must map each population to its class, as a dict or a Series does, not be a "
            f"{type(classes).__name__}. To name a column, use subtype(cells, classes=...)."
        )
    known = known_classes(pd.Series(classes), subtypes.groups.index)
    if len(known) < 2:
        raise InputError(
            f"classes gives the class of {len(known)} of the populations "
            f"({listed(subtypes.groups.index)}), and at least 2 are needed."
        )
    agreement = _compare(
        subtypes.groups, known, seed, axes=("group", "class"), why_left_out="of unknown class"
    )
    agreement = _with_explained(agreement, subtypes, known, by_plate=True, seed=seed)
    return replace(agreement, pairs=_test_pairs(subtypes, known, seed))


def compare_subtypes(before: Subtypes, after: Subtypes, *, seed: int = 0) -> ClassAgreement:
    """Say whether the groups persist between two conditions, such as before and after a drug.

    Populations are matched by name, and `mismatched` lists those that left their companions.
    """
    _require_subtypes("before", before)
    _require_subtypes("after", after)
    if len(before.groups.index.intersection(after.groups.index)) < 2:
        raise InputError(
            f"The two results share fewer than 2 populations: one has "
            f"{listed(before.groups.index, 4)}, the other {listed(after.groups.index, 4)}."
        )
    return _compare(
        before.groups,
        after.groups,
        seed,
        axes=("before", "after"),
        why_left_out="being in one condition only",
    )
