"""The evidence on treatments: dose curves, and effects against the controls."""

from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import ALL, DISCOVERY
from gpuhet.report.answers.doses import MANNER, curve_in_words
from gpuhet.report.charts.doses import DoseCharts, cells_by_dose
from gpuhet.report.charts.effects import EffectCharts
from gpuhet.report.drawing.layout import PAGE_ROWS, pages
from gpuhet.report.ranking import in_dose_order, ranked_curves, ranked_populations
from gpuhet.report.sections.blocks import Block, PageTable, Section, View
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import dose_unit, plural
from gpuhet.store.findings import Findings

# What keeps the page small and quick, whatever the experiment. The CSV files hold the rest.
MAX_CURVES = 400
MAX_CURVES_OF_A_SERIES = 24
MAX_POPULATIONS = 60  # that get charts of their own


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
    charts = EffectCharts(compared, words)
    order = ranked_populations(compared)
    rows = in_dose_order(order, compared) if len(order) <= PAGE_ROWS else order
    overview = {
        title: [charts.by_population(names), charts.abundances(names)]
        for title, names in pages(rows).items()
    }
    each = {name: [charts.largest(name), charts.by_state(name)] for name in order[:MAX_POPULATIONS]}

    table = compared.populations.loc[order].reset_index()
    first = table["population"].map({name: rows[0] for name, rows in charts.rows.items()})
    table["largest"] = first.map(lambda row: charts.describe(int(row)), na_action="ignore")
    table["effect"] = first.map(charts.shifts["effect"].reset_index(drop=True))
    differs = (table["q_value"] < DISCOVERY).map({True: "yes", False: "not shown"})
    table["differs"] = differs.mask(table["q_value"].isna(), "cannot tell")
    counts = compared.abundances[compared.abundances["state"] == ALL]
    left = pd.Series(100 * 2 ** counts["log2_ratio"].to_numpy(float), list(counts["population"]))
    table["left"] = table["population"].map(left)
    headings = {"population": words.compared.capitalize(), "differs": "Differs", "q_value": "q"}
    headings |= {"largest": "Largest effect", "effect": "Its size (SD)"}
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
    ]
    highlight = charts.largest(order[0] if len(order) == 1 else None)
    return Section("Effects", blocks, [highlight], compared.notes)
