"""Name each state by the markers that set it apart."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.states.boundaries import Floats

LOW, MID, HIGH = range(3)
STAIN_GRADES = (0.35, 0.55)  # the ends of "mid", as shares of the way up the range of the states
MEASURE_GRADES = (-0.4, 0.4)  # the same for sizes and intensities, as z-scores among the cells
MIN_RANGE = 0.7  # in standard deviations: a marker that varies less among the states says nothing
MIN_GAP = 0.6  # in standard deviations: two states that differ less are not told apart by it
MIN_POSITIVE = 0.25  # z-score: a name does not start with what nearly all cells have
# A stain's name is one short word with a capital or a digit, such as CD4, pS6 or HLA-DR.
_STAIN = re.compile(r"(?=.*[A-Z\d])[^\s_]{1,12}")
_MEASURE = re.compile(r"[A-Z]?[a-z]{3,}(?:[A-Z][a-z]+)*")  # but Area and MeanRadius are no stains


class _Wording(NamedTuple):
    grades: tuple[str, str, str]
    comparisons: tuple[str, str]  # for states that are alike in every grade
    separator: str
    leading: int  # how many of a state's high markers start its name
    max_terms: int


_OF_STAINS = _Wording(("{}-", "{} mid", "{}+"), ("{} lower", "{} higher"), " ", 3, 5)
_OF_MEASURES = _Wording(("low {}", "mid {}", "high {}"), ("lower {}", "higher {}"), ", ", 1, 3)


def _is_stain(marker: str) -> bool:
    return bool(_STAIN.fullmatch(marker)) and not _MEASURE.fullmatch(marker)


def _choose_markers(
    state: int, levels: Floats, grades: NDArray[np.intp], wording: _Wording
) -> list[int]:
    """The markers that a state is highest in, then those that tell it from the other states."""
    ranges = np.ptp(levels, axis=0)
    telling = ranges >= min(MIN_RANGE, ranges.max())
    positive = telling & (grades[state] == HIGH) & (levels[state] > MIN_POSITIVE)
    chosen = [int(m) for m in np.argsort(-levels[state]) if positive[m]][: wording.leading]
    gaps = np.abs(levels - levels[state])
    differs = telling & (grades != grades[state]) & (gaps >= MIN_GAP)  # (states, markers)
    while len(chosen) < wording.max_terms:
        alike = ~differs[:, chosen].any(1)
        # A plain positive or negative is easier to read than a middle level.
        gains = (differs * np.sqrt(gaps))[alike].sum(0) * np.where(grades[state] == MID, 0.5, 1)
        if not gains.any():
            break
        chosen.append(int(gains.argmax()))
    chosen = chosen or [int(np.abs(levels[state]).argmax())]
    return sorted(chosen, key=lambda marker: -grades[state, marker])


def name_states(markers: Sequence[Hashable], levels: Floats) -> tuple[str, ...]:
    """Distinct names, such as "CD20+ IgM+" or "high nucleus area", from state x marker z-scores."""
    if len(levels) == 1:
        return ("all cells",)
    texts = [str(marker) for marker in markers]
    if 2 * sum(map(_is_stain, texts)) > len(texts):
        places = (levels - levels.min(0)) / np.ptp(levels, axis=0).clip(1e-12)
        wording, grades = _OF_STAINS, np.digitize(places, STAIN_GRADES)
    else:
        wording, grades = _OF_MEASURES, np.digitize(levels, MEASURE_GRADES)
        texts = [text.replace("_", " ") for text in texts]
    terms = [
        [
            wording.grades[grades[state, marker]].format(texts[marker])
            for marker in _choose_markers(state, levels, grades, wording)
        ]
        for state in range(len(levels))
    ]

    names, seen = [], Counter[str]()
    for state, words in enumerate(terms):
        twins = [i for i, other in enumerate(terms) if i != state and set(other) == set(words)]
        name = wording.separator.join(words)
        if twins:
            differences = levels[state] - levels[twins].mean(0)
            marker = int(np.abs(differences).argmax())
            name += f" ({wording.comparisons[int(differences[marker] > 0)].format(texts[marker])})"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return tuple(names)
