"""The evidence on dose response."""

from typing import Any

import numpy as np

from gpuhet.report.answers.doses import MANNER, curve_in_words
from gpuhet.report.charts.doses import distributions, response
from gpuhet.report.charts.pictures import cells_by_dose
from gpuhet.report.ranking import ranked_curves
from gpuhet.report.sections.blocks import Block, Fold, Link, PageTable, Section, View
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import dose_unit
from gpuhet.store.findings import Findings

# What keeps the page small and quick, whatever the experiment. The table holds the rest.
MAX_CURVES = 400
MAX_CURVES_OF_A_SERIES = 24
FEW_SERIES = 2  # that are all in view; more are chosen from their table, or from a menu
MENUS = ("Series", "Feature")
HEADINGS = {"series": "Series", "feature": "Feature", "ec50": "EC50", "unit": "Unit"}
HEADINGS |= {"low": "95% from", "high": "95% to", "hill": "Hill slope (to 10)", "q_value": "q"}
HEADINGS |= {"response": "Cells respond", "reason": "Why there is no EC50"}
GUIDE = (
    "Each dot is one replicate, such as a well. Where cells respond gradually, one peak slides "
    "along with the dose; where they respond all-or-none, one peak shrinks as another grows."
)


def doses(results: Findings, words: Vocabulary) -> Section:
    """Each series' curves with their wells, its cells' distributions, and pictures of them."""
    effects, crops = results.effects, results.pictures.dose_crops if results.pictures else {}
    assert effects is not None
    curves = ranked_curves(effects)
    each = min(max(MAX_CURVES // curves["series"].nunique(), 1), MAX_CURVES_OF_A_SERIES)
    few = curves["series"].nunique() <= FEW_SERIES
    views: dict[Any, dict[str, list[Any]]] = {}
    for curve in curves.groupby("series", sort=False).head(each).head(MAX_CURVES).itertuples():
        first = curve.series not in views
        answered = first and few and curve.ec50 > 0  # the section starts with its sentence
        views.setdefault(curve.series, {})[words.feature(curve.feature)] = [
            None if answered else curve_in_words(effects, curve, words),
            response(effects, curve, words),
            distributions(effects, curve, words),
            cells_by_dose(curve, *crops[curve.series]) if first and curve.series in crops else None,
        ]
    shown = curves[curves["ec50"].notna() | ~curves["series"].duplicated()]
    shown = shown.iloc[np.argsort(shown["series"].duplicated(), kind="stable")]
    shown = shown.assign(
        feature=shown["feature"].map(words.feature),
        unit=shown["unit"].map(dose_unit),
        response=shown["response"].replace(MANNER).where(shown["ec50"].notna(), ""),
    )
    title = "EC50s, with each series' leading curve first"
    table = PageTable.of(title, shown, HEADINGS, Link("curve", MENUS))
    blocks: list[Block] = [table, View(views, MENUS, GUIDE, printed=True, id="curve")]
    if few:
        blocks = [View(features, MENUS[1:]) for features in views.values()]
        blocks += GUIDE, Fold("All EC50s", [table])
    return Section("Dose response", blocks)
