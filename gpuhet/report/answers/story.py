"""The answers of a run, in the order that its design calls for."""

from dataclasses import dataclass, replace

from gpuhet.analysis.panel.upgrade import upgrade_panel
from gpuhet.report.answers import cohort, markers
from gpuhet.report.answers.answer import Answer
from gpuhet.report.answers.cautions import cautions, image_quality
from gpuhet.report.answers.doses import dose_response
from gpuhet.report.answers.effects import changes
from gpuhet.report.answers.groups import grouping
from gpuhet.report.subjects import FeatureNames
from gpuhet.report.wording import counted, listed
from gpuhet.store.findings import Findings


@dataclass(frozen=True)
class Story:
    """What the page, the terminal and a notebook all say."""

    title: str
    overview: str
    answers: list[Answer]  # the leading ones first
    cautions: list[str]


def _overview(results: Findings) -> str:
    cells = counted(int(results.populations["cells"].sum()), "cell")
    line = f"{cells} of {counted(len(results.populations), 'population')}"
    if len(results.fields):
        line += f", from {counted(int((results.fields['status'] == 'ok').sum()), 'field')}"
    return line + "."


def _of_the_markers(results: Findings, asked: bool) -> list[Answer]:
    if results.s3 is None or results.panel is None:
        return []
    panel, size = upgrade_panel(results.panel, results.s3), results.settings.get("panel_size")
    apart = markers.stained_apart(results)
    pairs = markers.redundancy(results.s3, panel, apart, asked)
    advice = markers.panel_advice(panel, size, apart, asked)
    answers = [pairs, advice] if advice else [pairs]
    return answers if len(panel.pairs) else answers[::-1]


def _title(results: Findings, first: Answer) -> str:
    effects, populations = results.effects, counted(len(results.populations), "population")
    if first.section == "doses" and effects:
        series = effects.curves["series"].unique()
        return (
            f"Dose response of {listed(series) if len(series) <= 3 else f'{len(series):,} series'}"
        )
    if first.section == "effects" and effects:
        treated = effects.populations.index
        subject = listed(treated) if len(treated) <= 3 else f"{len(treated):,} populations"
        return f"{subject} against {listed(effects.controls, 2)}"
    if first.section == "classes" and (classes := results.settings.get("classes")):
        return f"{populations}, compared by {classes}"
    stains = results.model.markers if results.model else ()
    subject = listed(stains) if len(stains) <= 3 else f"A panel of {len(stains)} markers"
    return f"{subject or 'Single cells'} in {populations}"


def tell(results: Findings) -> Story:
    """Doses lead, else classes, else effects, else the markers.

    The markers lead all the same where the experiment was made to compare them: where they were
    stained in several sets, or a panel was asked for.
    """
    names, settings = FeatureNames(results.features), results.settings
    effects, subtypes = results.effects, results.subtypes
    doses = dose_response(effects, names) if effects and len(effects.curves) else None
    changed = changes(results, effects, names) if effects and len(effects.populations) else None
    sorted_by = cohort.classes_and_plates(results, subtypes) if subtypes else None
    classes, plates = (sorted_by, None) if subtypes and subtypes.agreement else (None, sorted_by)
    designed = [answer for answer in (classes, changed) if answer]
    compared = bool(
        (results.s3 is not None and results.s3.control_scores is not None)
        or settings.get("panel_size")
        or settings.get("keep_markers")
    )
    undesigned = not doses and not designed
    panel = _of_the_markers(results, compared or undesigned)
    rest = [*panel, *designed] if compared else [*designed, *panel]
    # Too few doses for any curve make a comparison of treatments, and no dose response.
    fitted = effects is not None and effects.curves["p_value"].notna().any()
    order = (doses, *rest, plates) if fitted or not changed else (*rest, doses, plates)
    answers = [answer for answer in order if answer]
    if results.states is not None:
        answers.append(cohort.cell_states(results.states, not doses and not compared))
    if results.subtypes is not None:
        answers.append(grouping(results, results.subtypes, names, results.effects is None))
    if results.model is not None:
        answers.append(markers.subpopulations(results.model, undesigned and len(panel) < 2))
    if len(results.fields):
        answers.append(image_quality(results))
    if not any(answer.leading for answer in answers):
        answers = [replace(answer, leading=True) for answer in answers]
    answers.sort(key=lambda answer: not answer.leading)
    by_s3 = any(answer.leading for answer in panel) and markers.stained_apart(results)
    warnings = cautions(results, by_s3=by_s3)
    return Story(_title(results, answers[0]), _overview(results), answers, warnings)
