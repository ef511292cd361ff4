"""Name each state by the markers that set it apart."""

import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
from numpy.typing import NDArray

from gpuhet.analysis.states.boundaries import Floats

LOW, MID, HIGH = range(3)
GRADES = (
    0.35,
    0.55,
)  # the ends of "mid", as shares of the way up the range of the states
MIN_RANGE = 0.7  # in standard deviations: a marker that varies less among the states says nothing
MIN_GAP = 0.3  # of a marker's range: two states that differ less are not told apart by it
LEADING = 3  # markers for which a state is positive, which start its name
MAX_TERMS = 5
# A stain's name is one short word with a capital or a digit, such as CD4, pS6 or HLA-DR.
_STAIN = re.compile(r"(?=.*[A-Z\d])[^\s_]{1,12}")
_MEASURE = re.compile(r"[A-Z]?[a-z]{3,}(?:[A-Z][a-z]+)*")  # but Area and MeanRadius are no stains


def _is_stain(marker: str) -> bool:
    return bool(_STAIN.fullmatch(marker)) and not _MEASURE.fullmatch(marker)


def _choose_markers(
    state: int, levels: Floats, grades: NDArray[np.intp], leading: int
) -> list[int]:
    """The markers that a state is highest in, then those that tell it from the other states."""
    ranges = np.ptp(levels, axis=0)
    telling = ranges >= min(MIN_RANGE, ranges.max())
    positive = telling & (grades[state] == HIGH) & (levels[state] > 0.25)
    chosen = [int(m) for m in np.argsort(-levels[state], kind="stable") if positive[m]][:leading]
    gaps = np.abs(levels - levels[state])
    differs = telling & (grades != grades[state]) & (gaps >= MIN_GAP * ranges)  # (states, markers)
    while len(chosen) < MAX_TERMS:
        alike = ~differs[:, chosen].any(1)
        # A plain positive or negative is easier to read than a middle level.
        gains = (differs * np.sqrt(gaps))[alike].sum(0) * np.where(grades[state] == MID, 0.5, 1)
        if not gains.any():
            break
        chosen.append(int(gains.argmax()))
    return chosen or [int(np.abs(levels[state]).argmax())]


def name_states(markers: Sequence[Hashable], levels: Floats) -> tuple[str, ...]:
    """Distinct names, such as "CD20+ IgM+" or "high nucleus area", from state x marker z-scores."""
    if len(levels) == 1:
        return ("all cells",)
    texts = [str(marker) for marker in markers]
    stains = 2 * sum(map(_is_stain, texts)) > len(texts)
    grades = np.digitize((levels - levels.min(0)) / np.ptp(levels, axis=0).clip(1e-12), GRADES)

    def word(state: int, marker: int) -> str:
        if stains:
            return texts[marker] + ("-", " mid", "+")[grades[state, marker]]
        grade = ("low", "mid", "high")[grades[state, marker]]
        return f"{grade} {texts[marker].replace('_', ' ')}"

    names, seen = [], Counter[str]()
    for state in range(len(levels)):
        chosen = _choose_markers(state, levels, grades, LEADING if stains else 1)
        chosen.sort(key=lambda marker: -grades[state, marker])
        name = (" " if stains else ", ").join(word(state, marker) for marker in chosen)
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return tuple(names)
