"""Give the panels that release 0.1.0 stored the verdicts and pairs that they lack."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.apart import brightness_correlation, shared_populations
from gpuhet.analysis.panel.result import Panel, pair_table
from gpuhet.analysis.s3.result import S3Result


def upgrade_panel(panel: Panel, result: S3Result) -> Panel:
    """A panel that has verdicts comes back as it is.

    Release 0.1.0 left the nuclear stain and the uninformative markers without a verdict; they stay.
    """
    table = panel.coverage
    if "verdict" in table:
        return panel
    status = table["status"]
    reasons = {
        verdicts.NUCLEAR: table.index == result.control_marker,
        verdicts.CANNOT_TELL: status == "not informative",
        verdicts.BY_S3: status == "covered",
        verdicts.NO_ROOM: status == "not covered",
        verdicts.STANDS_IN: table.index.isin(table["stand_in"][status == "covered"]),
    }
    reason = verdicts.first_that_applies(reasons, verdicts.NO_STAND_IN)
    kept, replaced = ~np.isin(reason, [verdicts.BY_S3, verdicts.NO_ROOM]), reason == verdicts.BY_S3
    table = table.assign(
        **{name: table[name].where(replaced) for name in ("s3", "stderr")},
        **dict.fromkeys(["r2", "r2_alone", "low", "high"], np.nan),
        stand_in=table["stand_in"].where(replaced, None),
        verdict=np.where(kept, verdicts.KEEP, verdicts.DROP).astype(object),
        reason=reason,
        status=status.mask(kept, "in panel"),
    )
    pairs = _pairs(result, table[replaced], panel.min_score)
    return replace(panel, markers=list(table.index[kept]), coverage=table, pairs=pairs)


def _pairs(result: S3Result, replaced: pd.DataFrame, min_score: float) -> pd.DataFrame:
    """`Panel.pairs` for a panel that only named each replaced marker's stand-in."""
    rows = []
    for target, row in replaced.sort_values("s3", ascending=False).iterrows():
        source = row["stand_in"]
        mutual = result.scores.at[target, source] >= min_score
        inverse = brightness_correlation(result, shared_populations(result, source, target, ())) < 0
        rows.append((source, target, False, np.nan, row["s3"], np.nan, np.nan, mutual, inverse))
    return pair_table(rows)
