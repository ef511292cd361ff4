"""Work out what stores of formats 1 and 2 lack, from what they have.

Results open with the values that were stored. The report and the reader of cells ask here for the
rest, so that they need know only today's format.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import Effects
from gpuhet.analysis.effects.summaries import DISCOVERY
from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.apart import brightness_correlation, shared_populations
from gpuhet.analysis.panel.result import Panel, pair_table
from gpuhet.analysis.s3.result import S3Result
from gpuhet.core.names import as_name
from gpuhet.core.notes import Notes
from gpuhet.experiment.joining import find_entries, sample_names
from gpuhet.experiment.platemap import CHANNEL, control_flags
from gpuhet.store.findings import Findings
from gpuhet.store.folder import Store
from gpuhet.store.records import Contents
from gpuhet.store.shards import read_table_shards


def upgrade_findings(findings: Findings) -> Findings:
    """The findings with all of today's columns. Today's own come back as they are."""
    if findings.design is not None:
        return findings
    flags = {name: findings.populations.get(name, False) for name in ("positive", "unusual")}
    panel, s3, effects = findings.panel, findings.s3, findings.effects
    return replace(
        findings,
        populations=findings.populations.assign(**flags),
        panel=_with_verdicts(panel, s3) if panel and s3 else None,
        effects=effects and upgrade_effects(effects),
    )


def upgrade_effects(effects: Effects) -> Effects:
    """Format 2 ranked nothing. Each feature's largest shift becomes a finding.

    Its size is that of the interval's nearer end, so that a rare state does not lead by its noise.
    """
    if effects.design is not None:
        return effects
    shifts, populations = effects.shifts, effects.populations
    uncounted = {"agreeing": 0, "replicates": 0}
    shifts = shifts.assign(**uncounted)
    size = shifts["effect"].abs() - (shifts["high"] - shifts["low"]).fillna(0) / 2
    ranked = shifts.iloc[np.lexsort((-size, ~(shifts["q_value"] < DISCOVERY)))]
    ranked = ranked.dropna(subset="effect").drop_duplicates(["population", "feature"])
    ranked = ranked[~(ranked["q_value"] >= DISCOVERY)]
    ranked = ranked.astype(dict.fromkeys(["population", "feature", "state"], object))
    return replace(
        effects,
        findings=ranked.assign(
            rank=ranked.groupby("population").cumcount() + 1,
            also=[()] * len(ranked),
            share=np.nan,
            control_share=np.nan,
        ),
        populations=populations.assign(
            treatment=populations.index,
            context="",
            score=populations["distance"].fillna(0),
            hit=populations["q_value"] < DISCOVERY,
            toxic=False,
            phenotype=pd.array([None] * len(populations), "Int32"),
            nearest="",
        ),
        shifts=shifts,
        abundances=effects.abundances.assign(**uncounted),
        replicates=effects.replicates.assign(odd=False),
        curves=effects.curves.assign(responding=np.nan),
    )


def _with_verdicts(panel: Panel, result: S3Result) -> Panel:
    """Format 1 gave no verdicts. Its nuclear stain and uninformative markers stay in the panel."""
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


def with_samples(store: Store, contents: Contents, column: str, controls: list[str]) -> Contents:
    """Format 1 kept a table's plate map and not its samples, so they follow from its own rules."""
    paths = [store.shard_path(name) for name in contents.table_shards]
    table = read_table_shards(paths, ["plate", "well", "control", column])
    keys = tuple(table.columns)
    samples = table.drop_duplicates(ignore_index=True)
    given = pd.DataFrame(index=samples.index)
    if (platemap := contents.platemap) is not None:
        entries = platemap.reindex(find_entries(samples, platemap, {}, Notes()))
        described = [c for c in platemap if c not in ("plate", "well") and CHANNEL not in c]
        given = entries[described].reset_index(drop=True)
    samples = samples.assign(**given)
    names = sample_names(samples) if column == "well" else samples[column].astype(object)
    given["population"] = pd.Series(names).map(as_name, na_action="ignore")
    given["control"] = given["population"].isin(controls)
    if "control" in samples and not controls:
        given["control"] = control_flags(samples["control"])
    if "plate" in samples:
        given["plate"] = samples["plate"]
    analysed = np.ones(len(samples), bool)
    return replace(contents, metadata=given, sample_columns=keys, analysed=analysed)
