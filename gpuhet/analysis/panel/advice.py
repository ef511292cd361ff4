"""Panel advice: the few markers whose profiles best predict those of the rest."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subpopulations.mixtures import Floats
from gpuhet.analysis.subpopulations.model import require_marker
from gpuhet.analysis.table import require_whole
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed

MIN_SCORE = 0.7  # S3: most of the way from unrelated markers (0) to a repeated stain (about 0.9)
MAX_P_VALUE = 0.05  # among few populations, chance alone can give a high score
EXHAUSTIVE_PANELS = 20_000  # up to this many candidate panels, all are tried


@dataclass(frozen=True, repr=False)
class Panel:
    """The suggested markers, and which of them stands in for each of the others."""

    markers: list[str]
    # By marker: stand_in, s3, stderr, and a status of "in panel", "covered", "not covered" or
    # "not informative".
    coverage: pd.DataFrame
    min_score: float  # the S3 from which a marker counts as covered
    notes: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join([f"Panel({self.markers})", repr(self.coverage.round(2)), *self.notes])


def _best_rows(worth: Floats, floor: Floats, count: int) -> list[int]:
    """Choose `count` rows to maximise the sum over columns of their largest worth, or `floor`."""

    def reached(rows: Sequence[int]) -> Floats:
        return np.asarray(np.vstack([floor, worth[list(rows)]]).max(0))

    def best_addition(rows: list[int]) -> int:
        totals = np.maximum(worth, reached(rows)).sum(1)
        totals[rows] = -np.inf
        return int(totals.argmax())

    if count and math.comb(len(worth), count) <= EXHAUSTIVE_PANELS:
        panels = np.array(list(combinations(range(len(worth)), count)))
        best = floor
        for members in panels.T:
            best = np.maximum(best, worth[members])
        return list(panels[best.sum(1).argmax()])
    rows: list[int] = []
    for _ in range(count):
        rows.append(best_addition(rows))
    total = -np.inf
    while reached(rows).sum() > total:  # give each member's place to the best for it, in turn
        total = reached(rows).sum()
        for _ in range(count):
            rows = [*rows[1:], best_addition(rows[1:])]
    return rows


def suggest_panel(
    result: S3Result,
    *,
    size: int | None = None,
    keep: Sequence[str] = (),
    min_score: float = MIN_SCORE,
) -> Panel:
    """Choose the informative markers that best cover the rest.

    A marker stands in for another as well as S3(it, other) says. The panel of `size` markers,
    those in `keep` among them, has the highest sum of such scores. Without a size, it is the
    smallest found that covers every informative marker, at `min_score` and with p <= 0.05.
    """
    if not isinstance(result, S3Result):
        raise InputError(f"suggest_panel takes the result of s3, not a {type(result).__name__}.")
    keep = list(dict.fromkeys([keep] if isinstance(keep, str) else keep))
    for marker in keep:
        require_marker(marker, result.markers, "the S3 result")
    if size is not None:
        require_whole("size", size, 1)
        if size < len(keep):
            raise InputError(f"A panel of size {size} cannot keep {listed(keep)}.")
    if not isinstance(min_score, int | float) or not 0 < min_score <= 1:
        raise InputError(f"min_score must be above 0 and at most 1, not {min_score!r}.")

    names = result.scores.index
    usable, kept = result.informative.to_numpy(bool, na_value=True), names.isin(keep)
    itself = np.eye(len(names), dtype=bool)
    scores = np.nan_to_num(result.scores.to_numpy()).clip(0, 1) * np.outer(usable, usable)
    covers = (scores >= min_score) & ((result.p_values.to_numpy() <= MAX_P_VALUE) | itself)
    # Without a size, covering one more marker outweighs any gain in the scores.
    worth = scores + (len(names) * covers if size is None else 0)
    candidates, floor = np.flatnonzero(usable & ~kept), worth[kept].max(0, initial=0)
    counts = (
        range(len(candidates) + 1) if size is None else [min(size - len(keep), len(candidates))]
    )
    for count in counts:
        chosen = kept.copy()
        chosen[candidates[_best_rows(worth[candidates], floor, count)]] = True
        if covers[chosen].any(0)[usable].all():
            break

    offers = np.where(chosen[:, None], scores + covers + 2 * itself, 0)
    best, targets = offers.argmax(0), np.arange(len(names))
    has_one = offers.max(0) > 0
    status = np.select(
        [chosen, ~usable, covers[chosen].any(0)],
        ["in panel", "not informative", "covered"],
        "not covered",
    )
    coverage = pd.DataFrame(
        {
            "stand_in": np.where(has_one, names[best].to_numpy(object), np.array(None)),
            "s3": np.where(has_one, result.scores.to_numpy()[best, targets], np.nan),
            "stderr": np.where(has_one, result.stderr.to_numpy()[best, targets], np.nan),
            "status": status,
        },
        names.rename("marker"),
    )
    notes = _notes(result, coverage, size)
    return Panel(list(names[chosen]), coverage, float(min_score), notes)


def _notes(result: S3Result, coverage: pd.DataFrame, size: int | None) -> tuple[str, ...]:
    def having(status: str) -> list[str]:
        return list(coverage.index[coverage["status"] == status])

    notes = []
    if flat := having("not informative"):
        notes.append(
            f"Left out, since the populations do not differ in them: {listed(flat)}. "
            "These data cannot tell whether another marker could stand in for them."
        )
    if missed := having("not covered"):
        notes.append(f"No marker of the panel stands in well for {listed(missed)}.")
    if size is not None and (found := len(having("in panel"))) < size:
        notes.append(f"The panel has {found} markers, not {size}: no others are informative.")
    if result.informative.isna().any():
        notes.append(
            "Bare profiles do not say how noisy they are, so every marker that varies at all "
            "was taken to be informative."
        )
    return tuple(notes)
