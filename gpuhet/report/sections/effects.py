"""The evidence on treatments: the findings or the hits, each with its replicates and its cells."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from gpuhet.analysis.effects.result import ALL, DISCOVERY, Effects
from gpuhet.analysis.effects.summaries import STATE_SHARE
from gpuhet.report.answers.effects import Changes
from gpuhet.report.charts.cells import CellCharts
from gpuhet.report.charts.crops import CropCharts
from gpuhet.report.charts.effects import EffectCharts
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
RETRIEVAL = {
    "class": "Class",
    "populations": "Members",
    "mean_average_precision": "Mean average precision",
    "by_chance": "By chance",
    "q_value": "q",
}


def _shown_findings(changes: Changes) -> pd.DataFrame:
    """The findings that get charts, in the order of their populations, with their `phrase`."""
    findings = changes.findings
    findings = findings.assign(place=changes.ranked.index.get_indexer(findings["population"]))
    findings = findings.sort_values(["rank", "place"]).head(MAX_EVIDENCE)
    findings = findings.assign(phrase=[changes.phrase(row) for row in findings.itertuples()])
    return findings.sort_values(["place", "rank"])


def _evidence(
    results: Findings, changes: Changes, findings: pd.DataFrame, charts: EffectCharts
) -> dict[str, dict[str, list[Any]]]:
    """Population, then finding, then what to show."""
    replicates, crops = ReplicateCharts(changes.effects, changes.words), CropCharts(results)
    sample, largest = CellCharts(results, changes.words), cache(charts.largest)
    pictured = set(findings.sort_values(["rank", "place"]).index[:MAX_PICTURED])
    views: dict[str, dict[str, list[Any]]] = {}
    rows: Any = findings.itertuples()
    for finding in rows:
        subject = finding.population, finding.feature, finding.state
        views.setdefault(finding.population, {})[finding.phrase] = [
            changes.evidence(finding),
            replicates.chart(*subject),
            sample.beside_controls(*subject),
            charts.in_each_state(finding.population, finding.feature)
            or largest(finding.population),
            crops.beside_controls(*subject) if finding.Index in pictured else None,
        ]
    return views


def _populations(results: Findings, changes: Changes, findings: pd.DataFrame) -> pd.DataFrame:
    """The ranked populations, with what their table shows."""
    effects, table = changes.effects, changes.ranked
    differs = table["hit"] if effects.is_screen else table["q_value"] < DISCOVERY
    verdict = differs.map({True: "yes", False: "no" if effects.is_screen else "not shown"})
    verdict = verdict.mask(table["q_value"].isna() & (not effects.is_screen), "cannot tell")
    counts = effects.abundances[effects.abundances["state"] == ALL]
    ratios = pd.Series(counts["log2_ratio"].to_numpy(float), list(counts["population"]))
    first = findings.drop_duplicates("population")
    return table.assign(
        verdict=verdict.mask(table["toxic"], "toxic") if "toxic" in table else verdict,
        phrase=pd.Series(first["phrase"].to_numpy(), list(first["population"]), object),
        left=(100 * 2**ratios).round(),
        known=classes_of(results),
    ).reset_index(names="population")


def _phenotypes(
    table: pd.DataFrame, findings: pd.DataFrame, charts: EffectCharts, words: Vocabulary
) -> list[Block]:
    """The groups of hits that are alike, with the changes that most of their members share."""
    if "phenotype" not in table or table["phenotype"].count() <= FEW_POPULATIONS:
        return []
    findings = findings[findings["feature"] != STATE_SHARE]
    changed = [words.feature(feature) for feature in findings["feature"]]
    changed = np.where(findings["effect"] > 0, "higher ", "lower ") + np.array(changed, object)
    weights = pd.DataFrame({"change": changed, "weight": 1 / findings["rank"]})
    rows = []
    for number, members in table.groupby("phenotype"):
        own = weights[findings["population"].isin(members["population"])]
        common = own.groupby("change")["weight"].sum().nlargest(2).index
        known = (f"{name} ({n})" for name, n in members["known"].value_counts().items())
        best, *others = members["population"]
        rows.append(
            (number, len(members), best, listed(common), listed(known, 2), listed(others, 3))
        )
    headings = [
        "Phenotype",
        "Members",
        "Strongest",
        "Commonest findings",
        "Known classes",
        "Others",
    ]
    hits = (
        table.dropna(subset="phenotype").head(MAX_COMPARED).sort_values("phenotype", kind="stable")
    )
    title, link = "Phenotypes: those that change cells alike", Link("finding", ("Strongest",))
    return [
        PageTable.of(title, pd.DataFrame(rows), dict(enumerate(headings)), link),
        Fold("The phenotypes as a heat map", [View([charts.likeness(list(hits["population"]))])]),
    ]


def _heat_maps(effects: Effects, charts: EffectCharts, words: Vocabulary) -> list[Block]:
    """With contexts or times, those of one treatment are next to each other."""
    order = list(effects.populations.index[:MAX_MAPPED])
    rows = in_dose_order(order, effects) if len(order) <= PAGE_ROWS else order
    if "context" in effects.populations and effects.populations["context"].nunique() > 1:
        turns = pd.factorize(effects.populations["treatment"][rows])[0]
        rows = [rows[place] for place in np.argsort(turns, kind="stable")]
    overview = {
        title: [charts.by_population(names), charts.abundances(names)]
        for title, names in pages(rows).items()
    }
    by_state = {name: [chart] for name in order[:PAGE_ROWS] if (chart := charts.by_state(name))}
    guide = f"Orange is above the controls and blue below, and a dot marks q < {DISCOVERY}."
    return [
        View(overview, ("Furthest first",), guide, printed=True),
        View(by_state, (words.compared.capitalize(),)),
    ]


def effects(results: Findings, words: Vocabulary) -> Section:
    """The findings or the ranked populations, each of which opens onto its evidence."""
    assert results.effects is not None
    changes, screen = Changes(results.effects, words), results.effects.is_screen
    findings, noun = _shown_findings(changes), words.compared.capitalize()
    leading, shifts = changes.ranked.head(MAX_MAPPED), results.effects.shifts
    shifts = shifts[shifts["population"].isin(leading.index)]
    mapped = replace(results.effects, shifts=shifts, populations=leading)
    charts = EffectCharts(mapped, words)

    table = _populations(results, changes, findings)
    headings = {"population": noun, "known": "Class", "verdict": "Hit" if screen else "Differs"}
    headings |= {"score": "Score"} if screen else {"score": "Score", "q_value": "q"}
    headings |= {"phrase": "First finding", "phenotype": "Phenotype", "nearest": "Most like"}
    headings |= {"left": "Cells (% of controls)", "replicates": "Replicates"}
    headings |= {} if screen else {"reason": "Remark"}
    title = f"The {plural(words.compared)}, ranked against the controls"
    ranked = PageTable.of(title, table, headings, Link("finding", (noun,)))
    few, menus = len(table) <= FEW_POPULATIONS and len(findings), (noun, "Finding")
    headings = {"population": noun, "phrase": "Finding", "q_value": "q", "also": "Moving with it"}
    also = [listed(map(words.feature, features), 3) for features in findings["also"]]
    by_rank = findings.assign(also=also).sort_values("rank", kind="stable")
    guide = f"Each dot is one replicate, up to {MAX_DOTS} in a column."
    if block := results.effects.block:
        guide += f" A line joins the means within one {listed(block)}."
    retrieval = results.effects.retrieval.reset_index()
    blocks: list[Block] = [
        PageTable.of("The findings", by_rank, headings, Link("finding", menus)) if few else ranked,
        View(_evidence(results, changes, findings, charts), menus, guide, id="finding"),
        *_phenotypes(table, findings, charts, words),
        Fold("Known classes", [PageTable.of("How well each is retrieved", retrieval, RETRIEVAL)]),
        Fold("Every effect", [ranked if few else None, *_heat_maps(mapped, charts, words)]),
    ]
    return Section("Hits" if screen else "Effects", blocks, results.effects.notes)
