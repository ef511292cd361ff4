"""The evidence on treatments: the findings or the hits, each with its replicates and its cells."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.summaries import ALL, DISCOVERY, STATE_SHARE
from gpuhet.report.answers.effects import Changes
from gpuhet.report.charts import pictures
from gpuhet.report.charts.cells import CellCharts
from gpuhet.report.charts.effects import EffectCharts, likeness, likeness_of_classes
from gpuhet.report.charts.replicates import MAX_DOTS, ReplicateCharts
from gpuhet.report.drawing.layout import PAGE_ROWS, pages
from gpuhet.report.facts import classes_of
from gpuhet.report.ranking import in_dose_order
from gpuhet.report.sections.blocks import Block, Fold, Link, PageTable, Section, View
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import listed, plural
from gpuhet.store.findings import Findings

# What keeps the page small and quick, whatever the experiment. The CSV files hold the rest.
MAX_EVIDENCE = 1000  # findings that have charts: every population's first before any second
MAX_PICTURED = 60  # of those, that have pictures of cells
MAX_MAPPED = 420  # populations in the heat maps
MAX_COMPARED = 150  # hits, each with each
FEW_POPULATIONS = 4  # with more, the first table has a row for each, and not for each finding
PHENOTYPES = ("Phenotype", "Members", "Strongest", "Commonest findings", "Known classes", "Others")
RETRIEVAL = {"class": "Class", "populations": "Members", "q_value": "q"}
RETRIEVAL |= {"mean_average_precision": "Mean average precision", "by_chance": "By chance"}


def _evidence(
    results: Findings, changes: Changes, findings: pd.DataFrame, charts: EffectCharts
) -> View:
    """For each subject and finding: its replicates, its cells, and the effects around it."""
    effects, sample = changes.effects, CellCharts(results, changes.words)
    largest = cache(charts.largest)
    replicates = effects.sample_means and ReplicateCharts(effects, changes.words)
    views: dict[str, dict[str, list[Any]]] = {}
    rows: Any = findings.sort_values(["place", "rank"]).itertuples()
    for finding in rows:
        about = population, feature, _ = finding.population, finding.feature, finding.state
        shown = views.setdefault(finding.subject, {})[finding.phrase] = [changes.evidence(finding)]
        if replicates and population in effects.populations.index:
            shown.append(replicates.chart(*about))
        if finding.subject == population:
            shown.append(sample.beside_controls(*about))
            shown.append(charts.in_each_state(population, feature) or largest(population))
            if finding.Index < MAX_PICTURED:
                shown.append(pictures.beside_controls(results, *about))
    guide = f"Each dot is one replicate, up to {MAX_DOTS} in a column."
    if effects.block:
        guide += f" A line joins the means within one {listed(effects.block)}."
    return View(views, (changes.words.compared.capitalize(), "Finding"), guide, id="finding")


def _populations(results: Findings, changes: Changes, findings: pd.DataFrame) -> pd.DataFrame:
    """The ranked populations, with what their table shows."""
    effects, table = changes.effects, changes.ranked
    verdict = changes.differs.map({True: "yes", False: "no" if effects.is_screen else "not shown"})
    verdict = verdict.mask(table["q_value"].isna() & (not effects.is_screen), "cannot tell")
    counts = effects.abundances[effects.abundances["state"] == ALL].astype({"population": object})
    return table.assign(
        verdict=verdict.mask(table["toxic"], "few cells"),
        phrase=findings.groupby("subject")["phrase"].first(),
        left=(100 * 2 ** counts.set_index("population")["log2_ratio"]).round(),
        known=classes_of(results),
    ).reset_index(names="population")


def _phenotypes(table: pd.DataFrame, findings: pd.DataFrame, changes: Changes) -> list[Block]:
    """The groups of hits that are alike, with the changes that most of their members share."""
    if len(hits := table.dropna(subset="phenotype")) <= FEW_POPULATIONS:
        return []
    findings = findings[findings["feature"] != STATE_SHARE]
    names = findings["feature"].map(changes.words.feature)
    change = np.where(findings["effect"] > 0, "higher ", "lower ") + names
    rows = []
    for number, members in hits.groupby("phenotype"):
        weights = 1 / findings["rank"][findings["subject"].isin(members["population"])]
        common = listed(weights.groupby(change).sum().nlargest(2).index)
        known = (f"{name} ({n})" for name, n in members["known"].value_counts().items())
        best, *others = members["population"]
        rows.append((number, len(members), best, common, listed(known, 2), listed(others, 3)))
    order = hits.head(MAX_COMPARED).sort_values("phenotype", kind="stable")["population"]
    title, link = "Phenotypes: those that change cells alike", Link("finding", ("Strongest",))
    return [
        PageTable.of(title, pd.DataFrame(rows), dict(enumerate(PHENOTYPES)), link),
        Fold("The phenotypes as a heat map", [View([likeness(changes.effects, list(order))])]),
    ]


def _heat_maps(changes: Changes, charts: EffectCharts) -> tuple[View, View]:
    """By population, with the contexts of one treatment next to each other; and by state."""
    table = changes.ranked.head(MAX_MAPPED)
    leading = table.index[:PAGE_ROWS]
    by_state = {name: [chart] for name in leading if (chart := charts.by_state(name))}
    if len(table) <= PAGE_ROWS:
        table = table.loc[in_dose_order(table.index, changes.effects)]
    order = list(table.index[np.argsort(pd.factorize(table["treatment"])[0], kind="stable")])
    overview = {
        title: [charts.by_population(names), charts.abundances(names)]
        for title, names in pages(order).items()
    }
    guide = f"Orange is above the controls and blue below, and a dot marks q < {DISCOVERY}."
    menu = (changes.words.compared.capitalize(),)
    return View(overview, ("Furthest first",), guide, printed=True), View(by_state, menu, guide)


def _ranking(table: pd.DataFrame, noun: str, *, screen: bool) -> PageTable:
    headings = {"population": noun.capitalize(), "known": "Class"}
    headings |= {"verdict": "Hit" if screen else "Differs", "score": "Score", "q_value": "q"}
    headings |= {"phrase": "First finding", "phenotype": "Phenotype no.", "nearest": "Most like"}
    headings |= {"left": "Cells (% of controls)", "replicates": "Replicates", "reason": "Remark"}
    table = table.drop(columns=["q_value", "reason"] if screen else [])
    title = f"The {plural(noun)}, ranked against the controls"
    return PageTable.of(title, table, headings, Link("finding", (noun.capitalize(),)))


def _listing(findings: pd.DataFrame, words: Vocabulary, menus: tuple[str, ...]) -> PageTable:
    counts = findings[["agreeing", "replicates"]].to_numpy()
    rows = findings.assign(
        also=[listed(map(words.feature, features), 3) for features in findings["also"]],
        agreeing=[f"{agree} of {total}" if total > 1 else "" for agree, total in counts],
    )
    headings = {"subject": menus[0], "phrase": menus[1], "q_value": "q"}
    headings |= {"agreeing": "Replicates that move so", "also": "Moving with it"}
    return PageTable.of("The findings", rows, headings, Link("finding", menus))


def effects(results: Findings, words: Vocabulary) -> Section:
    """The findings or the ranked populations, each of which opens onto its evidence."""
    assert results.effects is not None
    effects, changes = results.effects, Changes(results.effects, words, results.states)
    places = pd.Series(range(len(changes.ranked)), changes.ranked.index)
    findings = changes.findings.assign(place=changes.findings["subject"].map(places))
    findings = findings.sort_values(["rank", "place"], ignore_index=True).head(MAX_EVIDENCE)
    findings = findings.assign(phrase=[changes.phrase(row) for row in findings.itertuples()])
    charts = EffectCharts(effects, words, list(changes.ranked.index[:MAX_MAPPED]))
    evidence = _evidence(results, changes, findings, charts)
    overview, by_state = _heat_maps(changes, charts)
    table = _populations(results, changes, findings)
    ranking = _ranking(table, words.compared, screen=effects.is_screen)

    blocks: list[Block] = [ranking, evidence, *_phenotypes(table, findings, changes)]
    folded: list[Block] = [overview, by_state]
    if len(table) <= FEW_POPULATIONS and len(findings):
        blocks, folded = [_listing(findings, words, evidence.menus), evidence], [ranking, *folded]
        if table["q_value"].count():  # untested, the map is mostly noise
            blocks.append(folded.pop())
    if not effects.retrieval.empty and (known := classes_of(results)) is not None:
        rows = PageTable.of(
            "How well each is retrieved", effects.retrieval.reset_index(), RETRIEVAL
        )
        blocks += View([likeness_of_classes(effects, known)]), Fold("Known classes", [rows])
    title = "Hits" if effects.is_screen else "Effects"
    return Section(title, [*blocks, Fold("Every effect", folded)], effects.notes)
