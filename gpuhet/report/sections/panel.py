"""The evidence on markers: their pairs, the panel, and each one's subpopulations."""

from typing import Any

import numpy as np

from gpuhet.analysis.panel import verdicts
from gpuhet.report.answers.markers import pair_in_words
from gpuhet.report.charts import markers as marker_charts
from gpuhet.report.charts import pairs as pair_charts
from gpuhet.report.charts.cells import CellCharts
from gpuhet.report.facts import usable_markers
from gpuhet.report.ranking import in_dose_order, population_doses, ranked_markers
from gpuhet.report.sections.blocks import Block, Fold, Link, PageTable, Section, View
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import counted, probability
from gpuhet.store.findings import Findings

MAX_PAIRS = 1600  # all those of 40 markers; s3_pairs.csv has the rest
MAX_SHARES = 400_000  # predicted, over all the pairs
REASONS = {
    verdicts.NOT_AN_ANTIBODY: "it is not an antibody",
    verdicts.SHOWS_FINDING: "a finding rests on it alone",
    verdicts.NEEDED: "the others predict it, but it adds to the panel",
    verdicts.LITTLE_SIGNAL: "it is nearly empty; keep it only if rare positive cells matter",
    verdicts.CANNOT_TELL: "these data cannot tell whether anything replaces it",
    verdicts.NO_STAND_IN: "nothing is shown to replace it",
    verdicts.BY_S3: "predicted by a marker that was stained apart",
    verdicts.NO_ROOM: "there is no room for it, though nothing replaces it",
}


def _pair_views(results: Findings, words: Vocabulary) -> dict[str, dict[str, list[Any]]]:
    """Source, then target, then what to show. The pairs that the verdicts rest on are first."""
    result, panel, sample = results.s3, results.panel, CellCharts(results, words)
    assert result is not None and panel is not None
    related = {(pair.source, pair.target): pair for pair in panel.pairs.itertuples()}
    stand_ins = [(source, target) for target, source in panel.coverage["stand_in"].dropna().items()]
    places = {both: place for place, both in enumerate(dict.fromkeys([*related, *stand_ins]))}
    flat = set(result.scores.index[~usable_markers(result)])
    empty = {marker for marker, profiles in result.profiles.items() if profiles.little_signal}

    def rank(pair: Any) -> tuple[int, bool]:
        both = pair.source, pair.target
        return places.get(both, len(places)), not (flat.isdisjoint(both) and empty.isdisjoint(both))

    pairs = sorted(result.pairs().dropna(subset="s3").itertuples(), key=rank)
    views: dict[str, dict[str, list[Any]]] = {}
    shares = max(profiles.fractions[0].size for profiles in result.profiles.values())
    for pair in pairs[: min(MAX_PAIRS, MAX_SHARES // shares)]:
        both = source, target = str(pair.source), str(pair.target)
        cells, sentences = sample.dots(source, target), []
        if verdict := related.get(both) or related.get((target, source)):
            sentences.append(f"These go together: {pair_in_words(verdict)}.")
        elif cells is not None and panel.variance_kept is not None:
            sentences.append("Cell by cell, neither alone is shown to predict the other.")
        sentences.append(
            f"Across {counted(pair.populations, words.population)}, S3 from {source} to {target} "
            f"is {pair.s3:z.2f} ± {pair.stderr:.2f} ({probability('q', pair.q_value)})."
        )
        if not flat.isdisjoint(both):
            sentences.append("They are not shown to differ in both markers, so S3 cannot tell.")
        if not empty.isdisjoint(both):
            sentences.append("A marker that is nearly empty can score high by its noise alone.")
        about = result, source, target, results.model
        charts = pair_charts.predicted(*about, words), pair_charts.transfer(*about)
        views.setdefault(source, {})[target] = [" ".join(sentences), cells, *charts]
    return views


def markers(results: Findings, words: Vocabulary) -> Section:
    """Each pair of markers, cell by cell and across the populations."""
    result, panel, bits = results.s3, results.panel, results.mutual_information
    assert result is not None and panel is not None
    related = panel.pairs.assign(how=np.where(panel.pairs["inverse"], "inversely", "rise together"))
    headings = {"source": "Marker", "target": "Goes with", "how": "Related", "r2": "R²", "s3": "S3"}
    guide = (
        f"S3 asks how well the {words.populations}' make-up in one marker predicts their make-up "
        "in another, so the two need never share a cell. It is about 0 for unrelated markers, and "
        "1 for a marker and itself. Click a square, or press Enter on it, to see the pair."
    )
    if panel.unusual:
        guide += (
            f" These scores are inflated by the unusual {words.populations}, which make unrelated "
            "markers look alike. The answers above do not rest on them."
        )
    of_pair = (
        "The transfer matrix says where each subpopulation of one marker would lie in the other. "
        f"It is fitted to the {words.populations}' totals, and not counted in cells. It predicts "
        "their shares well if the dots of each colour follow the diagonal."
    )
    square = Link("pair", (pair_charts.SOURCE, pair_charts.TARGET))
    matrix = View([pair_charts.matrix(result)], guide=guide, id="matrix", opens=square)
    check = View(
        [None if bits is None else pair_charts.against_information(result, bits)],
        guide="Where two markers were stained together, their mutual information measures the "
        "relation directly, which is a check on S3.",
    )
    row = Link("pair", ("Marker", "Goes with"))
    blocks: list[Block] = [
        PageTable.of("Markers that go together", related.round(2), headings, row),
        View(_pair_views(results, words), ("Marker", "Against"), of_pair, id="pair"),
        matrix if usable_markers(result).sum() > 1 else None,
        Fold("S3 against mutual information", [check]),
    ]
    return Section("Pairs of markers", blocks, result.notes)


def advice(results: Findings, words: Vocabulary) -> Section:
    """The verdict on each marker, those that can go first."""
    panel = results.panel
    assert panel is not None
    table = panel.coverage.sort_values("verdict", kind="stable").reset_index(names="name")
    table["reason"] = table["reason"].replace(REASONS)
    headings = {"name": "Marker", "verdict": "Advice", "reason": "Reason"}
    headings |= {"r2": "R² from the kept markers", "stand_in": "Best stand-in"}
    headings |= {"r2_alone": "Its R²", "s3": "Its S3"}
    guide = (
        "An R² near or below 0 means that the markers which are kept do not predict it. A smaller "
        "panel may keep much of the variance in all, but it loses some markers outright."
    )
    predictability = marker_charts.predictability(panel)
    blocks: list[Block] = [
        guide if predictability else None,
        PageTable.of("Advice for each marker", table.round(2), headings),
        View([predictability, marker_charts.variance_kept(panel)]),
    ]
    return Section("Panel", blocks, panel.notes)


def subpopulations(results: Findings, words: Vocabulary) -> Section:
    """Each marker's mixture, its profiles and its cells."""
    assert results.model is not None
    crops = results.pictures.galleries if results.pictures else {}
    dosed = len(population_doses(results.effects))
    order = in_dose_order(results.populations.index, results.effects) if dosed else ()
    views: dict[str, list[Any]] = {}
    for marker in ranked_markers(results.model):
        fit = results.model.fits[marker]
        views[marker] = [
            *marker_charts.mixture(marker, fit, words),
            marker_charts.profiles(marker, fit, words, order),
            marker_charts.gallery(marker, fit, crops[marker]) if marker in crops else None,
        ]
    guide = (
        "The Bayesian information criterion (BIC) is lower for a better fit, and chooses the "
        "number of components. Those of negative cells are joined into one subpopulation."
    )
    bics = {marker: [marker_charts.bic(marker, results.model.fits[marker])] for marker in views}
    blocks: list[Block] = [
        View(views, ("Marker",), printed=True),
        Fold("The number of subpopulations", [View(bics, ("Marker",), guide)]),
    ]
    return Section("Subpopulations", blocks, results.model.notes)
