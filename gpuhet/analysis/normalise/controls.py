"""Which controls can be trusted, and which plates they link."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gpuhet.analysis.arrays import Codes, Mask
from gpuhet.core.names import listed

MIN_CELLS = 20  # the median of fewer is uncertain by more than most plates differ
PLENTY_CELLS = 100  # with fewer, and with under ...
MIN_SURVIVING = 0.1  # ... this share of the usual number, the cells are survivors of a failed well

NONE_FOUND = "No control populations were found, so the plates were not normalised."
NO_CONTROLS = "Plates without control cells were left unscaled ({})"
TOO_FEW = "Plates with too few control cells were left unscaled ({})"
UNLINKED = "Plates that share no control with the others were not scaled to them ({})"
NOT_IN_REFERENCE = "Plates that share no control with the reference were not scaled to it ({})"
AT_ZERO = "Plates were left unscaled, as the controls' median is about 0 or less ({})"
FEW_VALUES = "Plates were left unscaled, as the controls have only a few distinct values ({})"

# For one marker: each of the sentences above that has a gap, and the plates that it is about.
Unscaled = dict[str, list[str]]


def enough_cells(cells: ArrayLike) -> Mask:
    """Which of some controls, given their numbers of cells, can stand for their plate."""
    counts = np.asarray(cells, float)
    usual = np.median(counts[counts > 0]) if (counts > 0).any() else 0
    return np.asarray(counts >= np.clip(MIN_SURVIVING * usual, MIN_CELLS, PLENTY_CELLS))


def link_plates(has_control: Mask) -> Codes:
    """Number the sets of plates that share controls, directly or through other plates.

    `has_control` is (plates, controls). The largest set is number 0.
    """
    if has_control.all(0).any():
        return np.zeros(len(has_control), np.intp)
    from scipy.sparse.csgraph import connected_components

    sets = connected_components(has_control @ has_control.T, directed=False)[1]
    return np.asarray(np.argsort(np.argsort(-np.bincount(sets), kind="stable"))[sets])


def describe_unscaled(
    unscaled: Mapping[Any, Unscaled], any_controls: bool
) -> tuple[dict[str, tuple[str, ...]], tuple[str, ...]]:
    """By marker, the plates that are not normalised; and a note for each cause."""
    markers_of: dict[str, list[str]] = {}
    left_out = {}
    for marker, causes in unscaled.items():
        if plates := tuple(dict.fromkeys(chain(*causes.values()))):
            left_out[marker] = plates
        for sentence, about in causes.items():
            if about:
                markers_of.setdefault(sentence.format(listed(about)), []).append(marker)
    if markers_of and not any_controls:
        return left_out, (NONE_FOUND,)
    return left_out, tuple(f"{text}, for {listed(names)}." for text, names in markers_of.items())
