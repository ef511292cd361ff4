"""A run's answers in plain sentences, for the page, the command line and a notebook."""

from dataclasses import dataclass
from html import escape
from pathlib import Path

import numpy as np

from gpuhet.analysis.panel import verdicts
from gpuhet.analysis.panel.advice import Panel, upgrade_panel
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subtypes.result import Subtypes
from gpuhet.report import redundancy
from gpuhet.report.wording import chance, counted, listed
from gpuhet.store.findings import Findings

FEW_POPULATIONS = 12  # below this, chance alone often moves a score by half the scale
FIRM = 0.8  # the share of resamplings from which a population is firmly in its group
SIGNIFICANT = 0.05
MAX_GROUPS_NAMED = 8
MAX_PAIRS_NAMED = 5


@dataclass(frozen=True)
class Answer:
    """A headline that can stand alone, and the sentences that qualify it."""

    question: str
    headline: str
    details: tuple[str, ...]
    section: str  # the id of the page's section that holds the evidence


def overview(results: Findings) -> str:
    """How many cells, populations and fields were analysed."""
    cells = counted(int(results.populations["cells"].sum()), "cell")
    line = f"{cells} of {counted(len(results.populations), 'population')}"
    if len(results.fields):
        counts = results.fields["status"].value_counts()
        line += f", from {counted(counts.get('ok', 0), 'field')}"
        lost = [
            f"{counts[status]:,} {status}" for status in ("excluded", "failed") if status in counts
        ]
        line += f" (another {listed(lost)})" * bool(lost)
    return line + "."


def _redundant(result: S3Result, panel: Panel) -> Answer:
    pairs = [
        f"{pair.source} with {pair.target} ({'inversely; ' * pair.inverse}"
        + (f"R² {pair.r2:.2f})" if pair.costained else f"S3 {pair.s3:.2f})")
        for pair in panel.pairs.itertuples()
    ]
    headline = "No one marker is shown to stand in for another."
    if pairs:
        headline = f"These markers go together: {listed(pairs, MAX_PAIRS_NAMED)}."
    details = [
        "Markers that were stained together are judged cell by cell, by R² in held-out "
        "populations. Others are judged by S3, which is about 0 for unrelated markers and 1 for a "
        "marker and itself."
    ]
    if (ceiling := result.noise_ceiling) is not None:
        details.append(
            f"Repeated stainings of {result.control_marker} agree at {ceiling:.2f}, which shows "
            "what this experiment's noise leaves of 1."
        )
    return Answer("Which markers are redundant?", headline, tuple(details), "markers")


def _panel(panel: Panel) -> Answer:
    table = panel.coverage
    dropped = table[table["verdict"] == verdicts.DROP]
    headline = f"Keep all {len(table)} markers."
    if len(dropped):
        headline = f"Keep {len(panel.markers)} of the {len(table)} markers: "
        headline += f"{listed(panel.markers, 12)}."
    details = []
    if len(replaced := dropped["stand_in"].dropna()):
        headline += f" {listed(replaced.index)} could be dropped."
        pairs = (f"{other} for {name}" for name, other in replaced.items())
        details.append(f"The best stand-ins: {listed(pairs)}.")
        details.append("This holds for these populations and conditions.")
    if len(missed := dropped.index[dropped["reason"] == verdicts.NO_ROOM]):
        headline += f" This panel has no stand-in for {listed(missed)}."
    return Answer("Which panel should be kept?", headline, tuple(details), "markers")


def group_members(subtypes: Subtypes) -> dict[int, list[str]]:
    """The populations of each group."""
    return {g: list(own.index) for g, own in subtypes.groups.groupby(subtypes.groups)}


def _groups(subtypes: Subtypes, requested: bool) -> Answer:
    p_value, total = subtypes.p_value, counted(len(subtypes.groups), "population")
    evidence = "too few to test" if p_value is None else chance("p", p_value)
    details = []
    if requested:
        headline = f"The {total} were put into {counted(subtypes.n_groups, 'group')}, as requested."
        details.append(f"The evidence that there are distinct groups at all: {evidence}.")
    elif p_value is None:
        headline = f"Whether there are groups cannot be tested with {total}."
    elif subtypes.n_groups == 1:
        headline = f"No distinct groups were found among the {total} ({evidence})."
        details.append("They may still differ by degrees, as along a dose series.")
    else:
        headline = f"The {total} fall into {subtypes.n_groups} groups ({evidence})."
    if subtypes.n_groups > 1:
        members = list(group_members(subtypes).items())[:MAX_GROUPS_NAMED]
        details += [f"Group {group}: {listed(names)}." for group, names in members]
        if len(loose := subtypes.firmness.index[subtypes.firmness < FIRM]):
            details.append(f"Not firmly placed: {listed(loose)}.")
        if (agreement := subtypes.agreement) is not None and not agreement.table.empty:
            index = f"adjusted Rand index {agreement.adjusted_rand:.2f}, "
            index += chance("p", agreement.p_value)
            if agreement.p_value > SIGNIFICANT:
                verdict = "are not shown to follow"
            else:
                verdict = "match" if agreement.adjusted_rand == 1 else "partly follow"
            details.append(f"The groups {verdict} the known classes ({index}).")
    return Answer("Which populations group together?", headline, tuple(details), "groups")


def _limits(results: Findings) -> list[str]:
    limits = []
    fits = results.model.fits if results.model else {}
    if flat := [marker for marker, fit in fits.items() if fit.profiles.informative is False]:
        limits.append(
            f"The populations are not shown to differ in {listed(flat)}, so these data cannot "
            f"tell what {'it is' if len(flat) == 1 else 'they are'} related to."
        )
    if (result := results.s3) is None:
        one = len(fits) == 1
        reason = "that takes two markers" if one else "there are no S3 scores; see the notes"
        limits.append(f"Which markers are redundant cannot be told: {reason}.")
    elif redundancy.usable_markers(result).sum() > 1:
        few = len(results.populations) < FEW_POPULATIONS
        limits.append(
            f"With {'only ' * few}{counted(len(results.populations), 'population')}, chance alone "
            f"moves a score by about ±{redundancy.chance_scatter(result):.2f}, and a low score "
            "does not prove that two markers are independent."
        )
        if (apart := int(np.triu(result.scores.isna().to_numpy(), 1).sum())) > 0:
            limits.append(f"{counted(apart, 'pair')} of markers had too few populations in common.")
        limits.append("S3 shows that markers vary together, and not that one acts on the other.")
    if results.subtypes is None:
        limits.append("Which populations group together cannot be told; see the notes.")
    return limits


def answers(results: Findings) -> list[Answer]:
    """The questions that these results can answer, and last what they cannot."""
    found = []
    if results.s3 is not None and results.panel is not None:
        panel = upgrade_panel(results.panel, results.s3)
        found += [_redundant(results.s3, panel), _panel(panel)]
    elif results.model is not None:
        sizes = (f"{k} in {marker}" for marker, k in results.model.n_subpopulations.items())
        headline = f"Subpopulations: {listed(sizes)}."
        found.append(Answer("What does each marker reveal?", headline, (), "subpopulations"))
    if results.subtypes is not None:
        found.append(_groups(results.subtypes, results.settings.get("n_groups") is not None))
    if limits := _limits(results):
        found.append(
            Answer("What cannot be told from these data?", limits[0], tuple(limits[1:]), "")
        )
    return found


def summary(results: Findings) -> list[str]:
    """A few plain lines: what was analysed, and the headline of each answer."""
    return [overview(results), *(answer.headline for answer in answers(results))]


def summary_html(results: Findings, folder: Path) -> str:
    """The answers and the notes, as HTML for a notebook."""
    blocks = [(f"{a.question} ", a.headline, a.details) for a in answers(results)]
    blocks += [("Notes", "", results.notes)] * bool(results.notes)
    body = "".join(
        f"<p><b>{escape(title)}</b>{escape(text)}</p>"
        f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>"
        for title, text, items in blocks
    )
    # These classes keep MathJax from reading a name between dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p>Results in <code>{escape(str(folder))}</code>: {escape(overview(results))}</p>"
        f"{body}</div>"
    )
