"""Each marker's verdict with its reason, and the pairs of markers that go together."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from gpuhet.analysis.arrays import Floats, Mask
from gpuhet.analysis.panel.apart import brightness_correlation, shared_populations
from gpuhet.analysis.panel.result import pair_table
from gpuhet.analysis.panel.selection import MIN_R2, PAIR_R2, Evidence
from gpuhet.analysis.s3.result import S3Result

KEEP, DROP = "keep", "drop"

# Why a marker is kept. The first that applies is given.
NOT_AN_ANTIBODY = "not an antibody"
REQUESTED = "requested"
NUCLEAR = "finds the nuclei"
SHOWS_FINDING = "shows a finding"  # which no other kept marker does
STANDS_IN = "stands in for others"
NEEDED = "adds to the panel"  # the other kept markers predict it, but it helps them, or has room
LITTLE_SIGNAL = "little signal"
CANNOT_TELL = "cannot tell"
NO_STAND_IN = "no stand-in"
# Why a marker is dropped.
BY_CELLS = "predicted cell by cell"
BY_S3 = "predicted across populations"
NO_ROOM = "no room"


def single_r2(evidence: Evidence) -> Floats:
    """Source x target: the held-out R2 of one marker from another alone, in their levels."""
    sources = np.diag(evidence.predictors)
    r2 = np.array([evidence.levels.held_out_r2(source) for source in sources])
    np.fill_diagonal(r2, np.nan)
    return r2


def first_that_applies(cases: Mapping[str, Mask], otherwise: str) -> np.ndarray:
    """For each marker, the name of the first case that holds."""
    return np.select(list(cases.values()), list(cases), otherwise).astype(object)


def coverage_table(
    result: S3Result,
    markers: pd.Index,
    evidence: Evidence,
    r2_alone: Floats,
    kept: Mask,
    fixed: Mapping[str, Mask],
) -> pd.DataFrame:
    """`Panel.coverage`. `fixed` marks the markers that are kept whatever they show, by reason."""
    costained, apart, n = evidence.costained, evidence.apart, len(markers)
    sources, targets = kept & evidence.predictors, np.arange(n)
    r2 = evidence.held_out_r2(sources)
    for marker in np.flatnonzero(sources):
        r2[marker] = evidence.held_out_r2(sources & (targets != marker))[marker]
    by_cells = r2 >= MIN_R2
    by_s3 = ~by_cells & apart.stands_in[kept].any(0)
    r2[by_s3] = np.nan  # its stand-in never shared a cell with it

    strengths = np.where(by_cells, r2_alone, np.where(apart.stands_in, apart.scores, np.nan))
    stand_in = np.nan_to_num(np.where(kept[:, None], strengths, np.nan), nan=-np.inf).argmax(0)
    replaced = ~kept & (by_cells | by_s3)

    def of_stand_in(table: Floats) -> Floats:
        return np.where(replaced, table[stand_in, targets], np.nan)

    plate_effect = np.array([result.profiles[marker].plate_effect for marker in markers])
    needs_s3 = ~(costained.together | np.eye(n, dtype=bool)).all(0)
    shown = evidence.findings & kept
    kept_for = {
        **fixed,
        SHOWS_FINDING: shown[shown.sum(1) == 1].any(0),
        STANDS_IN: np.isin(targets, stand_in[replaced]),
        NEEDED: by_cells | by_s3,
        LITTLE_SIGNAL: ~evidence.predictors,
        CANNOT_TELL: needs_s3 & (~evidence.informative | plate_effect),
    }
    dropped_for = first_that_applies({BY_CELLS: by_cells, BY_S3: by_s3}, NO_ROOM)
    status = {"in panel": kept, "covered": replaced, "not covered": evidence.informative}
    scores, errors = (t.loc[markers, markers].to_numpy() for t in (result.scores, result.stderr))
    columns = {
        "verdict": np.where(kept, KEEP, DROP).astype(object),
        "reason": np.where(kept, first_that_applies(kept_for, NO_STAND_IN), dropped_for),
        "stand_in": np.where(replaced, markers.to_numpy(object)[stand_in], np.array(None)),
        "r2": r2,
        "r2_alone": of_stand_in(r2_alone),
        "s3": of_stand_in(np.where(apart.stands_in, apart.scores, scores)),
        "low": of_stand_in(apart.low),
        "high": of_stand_in(apart.high),
        "stderr": of_stand_in(errors),
        "status": first_that_applies(status, "not informative"),
    }
    table = pd.DataFrame(columns, markers).reindex(result.scores.index.rename("marker"))
    others = ~table.index.isin(markers)
    table.loc[others, ["verdict", "reason", "status"]] = KEEP, NOT_AN_ANTIBODY, "in panel"
    table.loc[others, "stand_in"] = None
    return table


def related_pairs(
    result: S3Result,
    markers: Sequence[str],
    evidence: Evidence,
    r2_alone: Floats,
    unusual: Collection[str],
) -> pd.DataFrame:
    """`Panel.pairs`."""
    apart = evidence.apart
    predicts = (r2_alone >= PAIR_R2) | apart.stands_in
    strength = np.where(predicts, np.fmax(r2_alone, apart.scores), 0)
    rows, seen = [], set()
    for a, b in sorted(np.argwhere(predicts).tolist(), key=lambda pair: -strength[*pair]):
        if (b, a) in seen:
            continue
        seen.add((a, b))
        source, target = markers[a], markers[b]
        if costained := not apart.stands_in[a, b]:
            correlation, s3 = evidence.levels.correlation(a, b), result.scores.at[source, target]
        else:
            subset = shared_populations(result, source, target, unusual)
            correlation, s3 = brightness_correlation(result, subset), apart.scores[a, b]
        figures = r2_alone[a, b], s3, apart.low[a, b], apart.high[a, b]
        rows.append((source, target, costained, *figures, predicts[b, a], correlation < 0))
    return pair_table(rows)
