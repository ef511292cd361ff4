"""The evidence on markers: their pairs, the panel, and each one's subpopulations."""

from typing import Any

import numpy as np

from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.result import Panel
from gpuhet.analysis.panel.upgrade import upgrade_panel
from gpuhet.analysis.s3.result import S3Result
from gpuhet.report.answers.markers import pair_in_words, usable_markers
from gpuhet.report.charts import markers as marker_charts
from gpuhet.report.charts import s3 as s3_charts
from gpuhet.report.charts.pairs import Pairs
from gpuhet.report.ranking import in_dose_order, population_doses
from gpuhet.report.sections.blocks import Block, Section, View, listing, notes_of
from gpuhet.report.subjects import FeatureNames
from gpuhet.report.wording import chance
from gpuhet.store.findings import Findings

MAX_PAIRS = 1600  # all those of 40 markers; s3_pairs.csv has the rest
NAMED_PAIRS = 12  # the first, whose dots have their names written beside them
REASONS = {
    verdicts.NOT_AN_ANTIBODY: "it is not an antibody",
    verdicts.NEEDED: "the others predict it, but it adds to the panel",
    verdicts.LITTLE_SIGNAL: "it is nearly empty; keep it only if rare positive cells matter",
    verdicts.CANNOT_TELL: "these data cannot tell whether anything replaces it",
    verdicts.NO_STAND_IN: "nothing is shown to replace it",
    verdicts.NO_ROOM: "there is no room for it, though nothing replaces it",
}


def _panel(results: Findings) -> tuple[S3Result, Panel]:
    assert results.s3 is not None and results.panel is not None
    return results.s3, upgrade_panel(results.panel, results.s3)


def _pair_views(result: S3Result, panel: Panel, charts: Pairs) -> dict[str, dict[str, list[Any]]]:
    """Source, then target, then what to show. The pairs that go together are first."""
    related = {(pair.source, pair.target): pair for pair in panel.pairs.itertuples()}
    places = {both: place for place, both in enumerate(related)}
    pairs = result.pairs().dropna(subset="s3")
    usable = result.scores.index[usable_markers(result)]
    empty = [marker for marker, profiles in result.profiles.items() if profiles.little_signal]
    pairs["empty"] = pairs[["source", "target"]].isin(empty).any(axis=1)
    pairs["doubtful"] = ~pairs[["source", "target"]].isin(usable).all(axis=1)
    first = [
        places.get(both, len(places)) for both in zip(pairs["source"], pairs["target"], strict=True)
    ]
    views: dict[str, dict[str, list[Any]]] = {}
    for rank, pair in enumerate(
        pairs.iloc[np.lexsort((pairs["doubtful"] | pairs["empty"], first))[:MAX_PAIRS]].itertuples()
    ):
        both = pair.source, pair.target
        words = (
            f"Across {pair.populations} populations, S3 from {pair.source} to {pair.target} is "
            f"{pair.s3:z.2f} ± {pair.stderr:.2f} ({chance('q', pair.q_value)})."
        )
        if pair.doubtful:
            words += " The populations are not shown to differ in both, so this cannot be judged."
        if pair.empty:
            words += " A marker that is nearly empty can score high by its noise alone."
        cells = charts.single_cells(*both)
        if verdict := related.get(both) or related.get(both[::-1]):
            words = f"These go together: {pair_in_words(verdict)}. {words}"
        elif cells is not None and panel.variance_kept is not None:
            words = f"Cell by cell, these are not shown to go together. {words}"
        views.setdefault(pair.source, {})[pair.target] = [
            words,
            cells,
            charts.two_states(*both, named=rank < NAMED_PAIRS),
            charts.transfer(*both),
        ]
    return views


def markers(results: Findings) -> Section:
    """Each pair of markers, cell by cell and across the populations."""
    result, panel = _panel(results)
    charts, bits = Pairs.of(results), results.mutual_information
    matrices = {name: [s3_charts.matrix(result, shown)] for shown, name in s3_charts.SHOWN.items()}
    related = panel.pairs.assign(way=np.where(panel.pairs["inverse"], "inversely", "rise together"))
    headings = {"source": "Marker", "target": "Goes with", "way": "Related", "r2": "R²", "s3": "S3"}
    caveat = (
        " These scores include the unusual populations, which make unrelated markers look alike; "
        "the verdicts above do not."
    )
    blocks: list[Block] = [
        listing("Markers that go together", related.round(2), headings),
        View(
            _pair_views(result, panel, charts),
            ("Marker", "Against"),
            "One pair",
            "For the populations' dots, each marker's cells are split into a lower and an upper "
            "part. The transfer matrix says where each part of one marker's cells would lie in "
            "the other. It is inferred from the populations' totals, and not counted in cells, so "
            "it means little unless S3, which runs from 0 (unrelated) to 1, is high.",
            id="pair",
        ),
        View(
            matrices,
            ("Show",),
            "All pairs, across the populations",
            "S3 asks how well the populations' make-up in one marker predicts their make-up in "
            "another, so the two need never share a cell. It is about 0 for unrelated markers, and "
            "1 for a marker and itself. Click a square, or press Enter on it, to see the pair."
            + caveat
            * bool(panel.unusual),
            id="matrix",
        ),
        View(
            [None if bits is None else s3_charts.against_information(result, bits)],
            guide="Where two markers were stained together, their mutual information measures the "
            "relation directly, which is a check on S3.",
        ),
    ]
    highlight = s3_charts.matrix(result, room=330)
    for source, target in panel.pairs[["source", "target"]].head(1).to_numpy():
        highlight = charts.single_cells(source, target) or charts.two_states(
            source, target, named=True
        )
    return Section("Pairs of markers", blocks, [highlight], notes_of(results, result))


def advice(results: Findings) -> Section:
    """The verdict on each marker, those that can go first."""
    result, panel = _panel(results)
    table = panel.coverage.sort_values("verdict", kind="stable").rename_axis("name").reset_index()
    table["reason"] = table["reason"].map(lambda reason: REASONS.get(reason, reason))
    headings = {"name": "Marker", "verdict": "Advice", "reason": "Reason"}
    headings |= {"r2": "R² from the kept markers", "stand_in": "Best stand-in"}
    headings |= {"r2_alone": "Its R²", "s3": "Its S3"}
    charts = [marker_charts.predictability(panel), marker_charts.variance_kept(panel)]
    blocks: list[Block] = [
        "An R² near or below 0 means that the other markers do not predict it."
        if table["r2"].notna().any()
        else None,
        listing("Advice for each marker", table.round(2), headings),
        View(charts),
    ]
    return Section(
        "Panel", blocks, [charts[0] or s3_charts.matrix(result, room=330)], notes_of(results, panel)
    )


def subpopulations(results: Findings) -> Section:
    """Each marker's mixture, its profiles and its cells."""
    assert results.model is not None
    names = FeatureNames(results.features)
    crops = results.pictures.galleries if results.pictures else {}
    dosed = len(population_doses(results.effects))
    order = in_dose_order(list(results.populations.index), results.effects) if dosed else None
    views = {
        marker: [
            *marker_charts.mixture(marker, fit, names),
            marker_charts.profiles(marker, fit, order),
            marker_charts.bic(marker, fit),
            marker_charts.gallery(marker, fit, crops[marker]) if marker in crops else None,
        ]
        for marker, fit in results.model.fits.items()
    }
    blocks: list[Block] = [View(views, ("Marker",), printed=True)]
    highlights = next(iter(views.values()))[:1]
    return Section("Subpopulations", blocks, highlights, notes_of(results, results.model))
