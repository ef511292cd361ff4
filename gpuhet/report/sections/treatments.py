"""The evidence on treatments: dose curves, and effects against the controls."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import ALL, DISCOVERY
from gpuhet.report.answers.doses import MANNER, curve_in_words
from gpuhet.report.answers.effects import Changes
from gpuhet.report.charts.doses import DoseCharts, cells_by_dose
from gpuhet.report.charts.effects import EffectCharts
from gpuhet.report.drawing.layout import PAGE_ROWS, pages
from gpuhet.report.ranking import findings_of, in_dose_order, ranked_curves, ranked_populations
from gpuhet.report.sections.blocks import Block, PageTable, Section, View
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import dose_unit, plural
from gpuhet.store.findings import Findings

# What keeps the page small and quick, whatever the experiment. The CSV files hold the rest.
MAX_CURVES = 400
MAX_CURVES_OF_A_SERIES = 24
MAX_POPULATIONS = 60  # that get charts of their own
MAX_DESCRIBED = 120  # ... their first finding
MAX_RANKED = 440  # ... and a row
RETRIEVAL = {
    "class": "Class",
    "populations": "Members",
    "mean_average_precision": "Mean average precision",
    "by_chance": "By chance",
    "q_value": "q",
}


def doses(results: Findings, words: Vocabulary) -> Section:
    """Each series' curves with their wells, its cells' distributions, and pictures of them."""
    assert results.effects is not None
    curves = ranked_curves(results.effects)
    charts = DoseCharts(results.effects, words)
    crops = results.pictures.dose_crops if results.pictures else {}
    each = min(max(MAX_CURVES // curves["series"].nunique(), 1), MAX_CURVES_OF_A_SERIES)
    views: dict[Any, dict[str, list[Any]]] = {}
    for curve in curves.groupby("series", sort=False).head(each).head(MAX_CURVES).itertuples():
        first = curve.series not in views
        views.setdefault(curve.series, {})[words.feature(curve.feature)] = [
            curve_in_words(results.effects, curve, words),
            charts.curve(curve),
            charts.distributions(curve),
            cells_by_dose(curve.series, curve.unit, *crops[curve.series])
            if first and curve.series in crops
            else None,
        ]
    shown = curves[curves["ec50"].notna() | ~curves["series"].duplicated()]
    shown = shown.iloc[np.argsort(shown["series"].duplicated(), kind="stable")]
    shown = shown.assign(
        feature=shown["feature"].map(words.feature),
        unit=shown["unit"].map(dose_unit),
        response=shown["response"].replace(MANNER).where(shown["ec50"].notna(), ""),
    )
    headings = {"series": "Series", "feature": "Feature", "ec50": "EC50", "unit": "Unit"}
    headings |= {"low": "95% from", "high": "95% to", "hill": "Hill slope", "q_value": "q"}
    headings |= {"response": "Cells respond", "reason": "Why there is no EC50"}
    guide = (
        "Each dot is one replicate, such as a well. Where cells respond gradually, one peak slides "
        "along with the dose; where they respond all-or-none, one peak shrinks as another grows."
    )
    blocks: list[Block] = [
        View(views, ("Series", "Feature"), guide=guide, printed=True),
        PageTable.of("EC50s, with each series' leading curve first", shown, headings),
    ]
    leading = curves.drop_duplicates("series").head(2).itertuples()
    return Section("Dose response", blocks, [charts.curve(curve, 150) for curve in leading])


def effects(results: Findings, words: Vocabulary) -> Section:
    """Every population's effects, and the strongest populations' state by state."""
    compared = results.effects
    assert compared is not None
    order = ranked_populations(compared)
    toxic = [name for name in order[MAX_RANKED:] if compared.populations.get("toxic", {}).get(name)]
    order = [*order[:MAX_RANKED], *toxic[:MAX_POPULATIONS]]
    shown = compared.shifts[compared.shifts["population"].isin(order)]
    compared = replace(compared, shifts=shown, populations=compared.populations.loc[order])
    charts = EffectCharts(compared, words)
    rows = in_dose_order(order, compared) if len(order) <= PAGE_ROWS else order
    overview = {
        title: [charts.by_population(names), charts.abundances(names)]
        for title, names in pages(rows).items()
    }
    each = {name: [charts.largest(name), charts.by_state(name)] for name in order[:MAX_POPULATIONS]}

    table = compared.populations.reset_index()
    first = findings_of(compared).drop_duplicates("population")
    first = first[first["population"].isin(order[:MAX_DESCRIBED])]
    phrases = map(Changes(compared, words).phrase, first.itertuples())
    table["finding"] = table["population"].map(dict(zip(first["population"], phrases, strict=True)))
    differs = table["hit"] if compared.is_screen else table["q_value"] < DISCOVERY
    differs = differs.map({True: "yes", False: "not shown"})
    table["differs"] = differs.mask(table["q_value"].isna(), "cannot tell").mask(
        table.get("toxic", pd.Series(False, table.index)), "toxic"
    )
    counts = compared.abundances[compared.abundances["state"] == ALL]
    left = pd.Series(100 * 2 ** counts["log2_ratio"].to_numpy(float), list(counts["population"]))
    table["left"] = table["population"].map(left)
    verdict = "Hit" if compared.is_screen else "Differs"
    headings = {"population": words.compared.capitalize(), "differs": verdict, "score": "Score"}
    headings |= {} if compared.is_screen else {"q_value": "q"}
    headings |= {"finding": "First finding", "phenotype": "Phenotype", "nearest": "Most like"}
    headings |= {"left": "Cells (% of controls)", "replicates": "Replicates", "reason": "Remark"}
    guide = (
        "In the heat maps, orange is above the controls and blue below, and a dot marks a finding "
        f"(q < {DISCOVERY})."
    )
    noun = words.compared
    views = [
        View(overview, ("Furthest first",), f"All {plural(noun)}", printed=True),
        View(each, (noun.capitalize(),), "The largest effects", printed=len(order) <= 6),
    ]
    blocks: list[Block] = [
        guide,
        *(views if len(order) > 3 else views[::-1]),
        PageTable.of(f"Each {noun} against the controls", table, headings),
        PageTable.of(
            "How well the known classes are retrieved", compared.retrieval.reset_index(), RETRIEVAL
        ),
    ]
    highlight = charts.largest(order[0] if len(order) == 1 else None)
    return Section("Hits" if compared.is_screen else "Effects", blocks, [highlight], compared.notes)
