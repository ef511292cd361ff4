"""The answers of a run, in the order that its design calls for."""

from dataclasses import dataclass, replace

from gpuhet.core.notes import code_of
from gpuhet.report.answers import cautions, cohort, markers
from gpuhet.report.answers.answer import Answer
from gpuhet.report.answers.doses import dose_response
from gpuhet.report.answers.effects import Changes, against_controls, between, likeness
from gpuhet.report.answers.groups import grouping
from gpuhet.report.facts import (
    antibodies,
    census,
    control_names,
    has_comparisons,
    lost_fields,
    stained_apart,
)
from gpuhet.report.vocabulary import Vocabulary
from gpuhet.report.wording import counted, listed
from gpuhet.store.findings import Findings
from gpuhet.store.migration import upgrade_findings

MAX_IN_TITLE = 3  # series, treatments or markers; more are counted


@dataclass(frozen=True)
class Story:
    """What the page, the terminal and a notebook all say."""

    words: Vocabulary
    title: str
    overview: str
    design: str  # "" for results that were stored without one
    answers: list[Answer]  # the leading ones first
    cautions: list[str]
    notes: list[str]  # those of the run that say something more


def _overview(results: Findings, words: Vocabulary) -> str:
    line = census(results, words)
    if len(results.fields):
        line += f", from {counted(len(results.fields) - len(lost_fields(results)), 'field')}"
    return line + "."


def _title(results: Findings, words: Vocabulary, first: Answer) -> str:
    def named(names: list[str], otherwise: str) -> str:
        return listed(names) if 0 < len(names) <= MAX_IN_TITLE else otherwise

    effects, populations = results.effects, counted(len(results.populations), words.population)
    if first.section == "doses" and effects:
        series = list(effects.curves["series"].unique())
        return f"Dose response of {named(series, f'{len(series):,} series')}"
    if first.section == "effects" and effects:
        treated = list(effects.populations["treatment"].unique())
        subject = named(treated, counted(len(treated), words.compared))
        return f"{subject} against {control_names(effects)}"
    if first.section == "classes" and (classes := results.settings.get("classes")):
        return f"{populations}, compared by {classes}"
    stains = list(results.model.markers) if results.model else []
    count = len(antibodies(results.panel)) if results.panel else len(stains)
    subject = named(stains, f"A panel of {counted(count, 'marker')}" if stains else "Single cells")
    return f"{subject} in {populations}"


def _of_the_markers(results: Findings, words: Vocabulary, *, leading: bool) -> list[Answer]:
    if results.s3 is None or (panel := results.panel) is None:
        return []
    apart, size = stained_apart(results), results.settings.get("panel_size")
    pairs = markers.redundancy(results.s3, panel, words, apart=apart, leading=leading)
    advice = markers.panel_advice(panel, words, size, apart=apart, leading=leading)
    answers = [pairs, advice] if advice else [pairs]
    return answers if len(panel.pairs) else answers[::-1]


def _made_to_compare_markers(results: Findings) -> bool:
    """Whether they were stained in several sets, or a panel was asked for."""
    in_sets = results.s3 is not None and results.s3.control_scores is not None
    return in_sets or any(map(results.settings.get, ("panel_size", "keep_markers")))


def _answers(results: Findings, words: Vocabulary) -> list[Answer]:
    """Doses lead; else the markers, if they are the point; else classes; else effects."""
    effects, subtypes = results.effects, results.subtypes
    doses = dose_response(effects, words) if effects and len(effects.curves) else None
    changes = Changes(effects, words, results.states) if effects else None
    changed = against_controls(changes) if changes and len(changes.ranked) else None
    classes = cohort.known_classes(results, words)
    plates = cohort.plates(results, words)
    of_markers = _made_to_compare_markers(results)
    undesigned = not (doses or classes or changed)
    panel = _of_the_markers(results, words, leading=of_markers or undesigned)

    compared = [classes, plates, changed] if classes else [changed, plates]
    if changes:
        compared += between(changes), likeness(changes.effects, words)
    order = [*panel, *compared] if of_markers else [*compared, *panel]
    # Too few doses in most series make a comparison of treatments, and no dose response.
    tested = effects.curves.groupby("series")["p_value"].count() if effects and doses else None
    fitted = tested is not None and (tested > 0).mean() >= 0.5
    order = [doses, *order] if fitted or not changed else [*order, doses]
    if results.states is not None:
        aside = doses or of_markers or (effects and effects.is_screen)
        order.append(cohort.cell_states(results.states, words, leading=not aside))
    if subtypes is not None:
        order.append(grouping(results, subtypes, words, leading=not has_comparisons(results)))
    if results.model is not None:
        leading = undesigned and len(panel) < 2
        order.append(markers.subpopulations(results.model, words, leading=leading))
    if len(results.fields):
        order.append(cautions.image_quality(results))
    answers = [answer for answer in order if answer]
    if not any(answer.leading for answer in answers):
        return [replace(answer, leading=True) for answer in answers]
    return sorted(answers, key=lambda answer: not answer.leading)


def tell(results: Findings) -> Story:
    """Put the verdicts of a run into words."""
    words = Vocabulary.of(results := upgrade_findings(results))
    answers = _answers(results, words)
    by_s3 = stained_apart(results) and any(a.leading for a in answers if a.section == "markers")
    restated = {*cautions.RESTATED, *(code for answer in answers for code in answer.restates)}
    return Story(
        words,
        _title(results, words, answers[0]),
        _overview(results, words),
        results.design.describe() if results.design else "",
        answers,
        cautions.cautions(results, words, by_s3=by_s3),
        [note for note in results.notes if code_of(note) not in restated],
    )
