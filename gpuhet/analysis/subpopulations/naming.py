"""Words for a marker's subpopulations, such as "negative", "high" or "nuclear"."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from gpuhet.analysis.arrays import Floats

# Nucleus over cytoplasm: the line between the two lies midway between the extremes, within these.
# It is above 1 since a cell is thickest at its nucleus, and most of it is cytoplasm.
NUCLEAR_RATIOS = (1.1, 1.5)
LEVELS = {
    1: ("positive",),
    2: ("low", "high"),
    3: ("low", "medium", "high"),
    4: ("very low", "low", "high", "very high"),
    5: ("very low", "low", "medium", "high", "very high"),
}
_NUCLEUS = re.compile(r"(?<![a-z])nuc(?:leus|lei|lear)?(?![a-z])", re.IGNORECASE)
_CYTOPLASM = re.compile(r"(?<![a-z])cyto(?:plasm(?:ic)?)?(?![a-z])", re.IGNORECASE)
_TOTAL = re.compile(r"integrated|total|sum(?![a-z])|area", re.IGNORECASE)


def level_names(count: int) -> list[str]:
    """Words for `count` levels, from dim to bright."""
    if count in LEVELS:
        return list(LEVELS[count])
    return _numbered([LEVELS[3][(6 * rank + 3) // (2 * count)] for rank in range(count)])


def _numbered(names: Sequence[str]) -> list[str]:
    totals, seen = Counter(names), Counter[str]()
    numbered = []
    for name in names:
        seen[name] += 1
        numbered.append(f"{name} {seen[name]}" if totals[name] > 1 else name)
    return numbered


def _compartments(columns: Sequence[Hashable]) -> list[int] | None:
    """The places of the nucleus and the cytoplasm, if two columns are one measurement in each."""
    texts = list(map(str, columns))
    nucleus = [i for i, text in enumerate(texts) if _NUCLEUS.search(text)]
    cytoplasm = [i for i, text in enumerate(texts) if _CYTOPLASM.search(text)]
    if len(texts) != 2 or sorted(nucleus + cytoplasm) != [0, 1] or len(nucleus) != 1:
        return None
    measure = _NUCLEUS.sub("", texts[nucleus[0]])
    if measure != _CYTOPLASM.sub("", texts[cytoplasm[0]]) or _TOTAL.search(measure):
        return None
    return nucleus + cytoplasm


def name_by_level(columns: Sequence[Hashable], centres: Floats) -> list[str]:
    """Name subpopulations by their (k, columns) centres in the table's units, dim to bright.

    One that has its stain in the nucleus, or in the cytoplasm, is graded by its level there.
    """
    if (places := _compartments(columns)) is None:
        return level_names(len(centres))
    inside, outside = np.maximum(centres[:, places], 1e-3 * np.abs(centres).max()).T
    ratios, names = inside / outside, [""] * len(centres)
    nuclear = ratios > np.clip(np.sqrt(ratios.min() * ratios.max()), *NUCLEAR_RATIOS)
    for place, members, levels in ("nuclear", nuclear, inside), ("cytoplasmic", ~nuclear, outside):
        rising = sorted(np.flatnonzero(members), key=levels.__getitem__)
        for member, level in zip(rising, level_names(len(rising)), strict=True):
            names[member] = (
                level if members.all() else f"{place}, {level}" if len(rising) > 1 else place
            )
    return names


def name_by_column(columns: Sequence[Hashable], scores: Floats) -> list[str]:
    """Name each subpopulation by its most unusual column, from (k, columns) z-scores."""
    names: list[str] = []
    for row in scores:
        order = np.argsort(-np.abs(row), kind="stable")
        options = [f"{'high' if row[i] > 0 else 'low'} {columns[i]}" for i in order[: len(scores)]]
        names.append(next((name for name in options if name not in names), options[0]))
    return _numbered(names)
