"""Name each state by the markers that set it apart."""

import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.arrays import Codes, Mask
from gpuhet.analysis.states.boundaries import Labels, Reals
from gpuhet.analysis.states.space import Space

LOW, MID, HIGH = range(3)
STAIN_GRADES = (0.35, 0.55)  # the ends of "mid", as shares of the way up the range of the states
MEASURE_GRADES = (-0.4, 0.4)  # the same for sizes and intensities, as z-scores among the cells
MIN_RANGE = 0.7  # in standard deviations: a marker that varies less among the states says nothing
MIN_GAP = 0.6  # in standard deviations: two states that differ less are not told apart by it
MIN_POSITIVE = 0.25  # z-score: a name does not start with what nearly all cells have
MAX_MODERATE = 2  # stains that start the name of a state in which none is high
MIN_FOR_ALL = 3  # markers: a state that is low in fewer is named by them
POSITIVE = 3.0  # in standard deviations of the negative cells, above their mean
MIN_NEGATIVE = 0.05  # the least share of the cells that can show what negative is
COMPARED_CELLS = 16_384
# A stain's name is one short word with a capital or a digit, such as CD4, pS6 or HLA-DR.
_STAIN = re.compile(r"(?=.*[A-Z\d])[^\s_]{1,12}")
_MEASURE = re.compile(r"[A-Z]?[a-z]{3,}(?:[A-Z][a-z]+)*")  # but Area and MeanRadius are no stains


class _Wording(NamedTuple):
    grades: tuple[str, str, str]
    all_low: str
    comparisons: tuple[str, str]  # for two states that are alike in every grade
    separator: str
    leading: int  # how many of a state's high markers start its name
    max_terms: int


_OF_STAINS = _Wording(
    ("{} low", "{} mid", "{} high"), "low in all markers", ("{} lower", "{} higher"), " ", 3, 5
)
_OF_MEASURES = _Wording(
    ("low {}", "mid {}", "high {}"),
    "below average in all measurements",
    ("lower {}", "higher {}"),
    ", ",
    1,
    3,
)


def _is_stain(marker: str) -> bool:
    return bool(_STAIN.fullmatch(marker)) and not _MEASURE.fullmatch(marker)


def find_positive(
    space: Space, medians: Reals, labels: Labels, clouds: Codes, samples: Codes
) -> Mask:
    """(states, markers): where a state stands clear above the cells of some other cloud.

    The top of one cloud is never positive. Only the samples that are rich in the state count, so
    a batch with a brighter background is not positive either.
    """
    rich = [
        np.bincount(samples, labels == state) >= np.mean(labels == state) * np.bincount(samples)
        for state in range(len(medians))
    ]
    centred = space.values[:, :COMPARED_CELLS].T - space.origin
    in_cloud = clouds[labels[:COMPARED_CELLS]] == np.unique(clouds)[:, None]
    positive = np.zeros(medians.shape, bool)
    for state, is_rich in enumerate(rich):
        beside = in_cloud & is_rich[samples[:COMPARED_CELLS]]
        enough = beside.sum(1) > MIN_NEGATIVE * beside.sum()
        others = beside[enough & (np.unique(clouds) != clouds[state])]
        weights = others / others.sum(1, keepdims=True)
        means = weights @ centred
        spreads = np.sqrt((weights @ centred**2 - means**2).clip(space.resolution**2))
        positive[state] = (medians[state] - space.origin > means + POSITIVE * spreads).any(0)
    return positive


def _distinguishing(
    state: int, chosen: list[Any], levels: Reals, grades: NDArray[np.intp], max_terms: int
) -> list[Any]:
    """Add to the `chosen` markers those that tell a state from the others."""
    gaps = np.abs(levels - levels[state])
    differs = (grades != grades[state]) & (gaps >= MIN_GAP)  # (states, markers)
    while len(chosen) < max_terms:
        alike = ~differs[:, chosen].any(1)
        # A plain positive or negative is easier to read than a middle level.
        gains = (differs * np.sqrt(gaps))[alike].sum(0) * np.where(grades[state] == MID, 0.5, 1)
        if not gains.any():
            break
        chosen.append(int(gains.argmax()))
    return chosen


def name_states(markers: Sequence[Hashable], levels: Reals, positive: Mask) -> tuple[str, ...]:
    """Distinct names, such as "CD20+ IgM+" or "high nucleus area", from state x marker z-scores.

    A stain reads + only where it is `positive`, and - only among the lowest, if another is +.
    """
    if len(levels) == 1:
        return ("all cells",)
    texts = [str(marker) for marker in markers]
    ranges = np.ptp(levels, axis=0)
    telling = ranges >= min(MIN_RANGE, ranges.max())
    places = (levels - levels.min(0)) / ranges.clip(1e-12)
    if of_stains := 2 * sum(map(_is_stain, texts)) > len(texts):
        wording, grades = _OF_STAINS, np.digitize(places, STAIN_GRADES)
    else:
        wording, grades = _OF_MEASURES, np.digitize(levels, MEASURE_GRADES)
        texts = [text.replace("_", " ") for text in texts]
    present = telling & (grades > LOW if of_stains else levels >= 0)
    high = telling & (grades == HIGH) & (levels > MIN_POSITIVE)

    plus = positive & (grades == HIGH) & of_stains
    minus = plus.any(0) & (grades == LOW) & (levels - levels.min(0) < MIN_GAP)

    def term(state: int, marker: int) -> str:
        if plus[state, marker] or minus[state, marker]:
            return texts[marker] + ("+" if plus[state, marker] else "-")
        return str(wording.grades[grades[state, marker]].format(texts[marker]))

    def terms(state: int) -> list[str]:
        if not present[state].any() and telling.sum() >= MIN_FOR_ALL:
            return [wording.all_low]
        chosen = [m for m in np.argsort(-levels[state]) if high[state, m]][: wording.leading]
        if of_stains and not chosen:
            chosen = [m for m in np.argsort(-places[state]) if present[state, m]][:MAX_MODERATE]
        chosen = _distinguishing(state, chosen, levels, grades * telling, wording.max_terms)
        chosen = chosen or [np.abs(levels[state]).argmax()]
        chosen.sort(key=lambda marker: -grades[state, marker])
        return [term(state, marker) for marker in chosen]

    return _distinct([terms(state) for state in range(len(levels))], texts, levels, wording)


def _distinct(
    terms: list[list[str]], markers: list[str], levels: Reals, wording: _Wording
) -> tuple[str, ...]:
    """Join each state's terms. States with the same ones are ranked where they differ most."""
    names = [wording.separator.join(words) for words in terms]
    for state, words in enumerate(terms):
        twins = [index for index, other in enumerate(terms) if set(other) == set(words)]
        marker = np.ptp(levels[twins], axis=0).argmax()
        rank = sorted(twins, key=lambda twin: levels[twin, marker]).index(state)
        if len(twins) == 2:
            names[state] += f" ({wording.comparisons[rank].format(markers[marker])})"
        elif len(twins) > 2:
            names[state] += f" ({markers[marker]} level {rank + 1} of {len(twins)})"
    return tuple(names)
