"""The one road from a source to a results folder: plan, measure, normalise, analyse, commit."""

from collections.abc import Callable
from dataclasses import replace
from typing import Literal

import pandas as pd

from gpuhet.backend import cache
from gpuhet.backend.card import release_memory
from gpuhet.core.errors import InputError
from gpuhet.core.keys import make_key
from gpuhet.core.notes import Notes
from gpuhet.pipeline.analyses.analyse import analyse
from gpuhet.pipeline.analyses.memory import KeptAnalyses
from gpuhet.pipeline.analyses.normalise import normalise
from gpuhet.pipeline.analyses.questions import Questions, ask
from gpuhet.pipeline.analyses.reference import Reference
from gpuhet.pipeline.analyses.states import new_names
from gpuhet.pipeline.analyses.study import Study
from gpuhet.pipeline.analyses.wells import lost_populations
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.outputs import outputs
from gpuhet.pipeline.plan import load_platemap, make_plan, open_source
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.provenance import provenance
from gpuhet.pipeline.source import describe_by_reason
from gpuhet.pipeline.tables.source import TableSource
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import Settings, saved_settings
from gpuhet.store.findings import Findings
from gpuhet.store.folder import Store
from gpuhet.store.records import Contents, TableRecord

MAIN_ANALYSES = ("model", "subtypes", "states", "effects")


def run_job(
    settings: Settings,
    given: Settings,
    frame: pd.DataFrame | None,
    store: Store,
    earlier: EarlierResults,
    reference: Reference,
    workers: Callable[[], Workers],
    device: Literal["cpu", "cuda"],
    notes: Notes,
) -> Findings:
    """Do whatever `earlier` lacks.

    `given` is `settings` without what the reference lends, `frame` is a table in memory, and
    `device` is the analyses'.
    """
    progress, memory = Progress(settings.progress), KeptAnalyses(earlier, notes)
    source = open_source(settings, frame, earlier, notes)
    platemap = load_platemap(settings, earlier, notes)
    plan = make_plan(source, platemap, settings, notes, reference.settings.get("controls", ()))
    if isinstance(source, TableSource):  # beside images, other files are to be expected
        notes.add(*describe_by_reason("Not read", source.skipped))
    notes.announce_with(progress.say)  # from here on, since a refusal is best alone
    if cache.is_empty():
        progress.say("This run also compiles for this machine, which can take a minute")

    measured = source.measure(plan.design, store, workers, progress)
    # Wells' profiles have no control cells to align. Their plates are blocks of the effects.
    asked = [] if source.samples.are_wells else plan.questions.normalised
    cells, key = normalise(
        measured, asked, plan.design.design, reference, memory, notes, progress, device
    )
    offer = source.offer(plan.design, cells.features)
    questions = ask(settings, plan.design, offer, notes)
    study = Study(
        cells,
        plan.design,
        measured.left_out,
        questions,
        settings,
        reference,
        device,
        memory.parts,
        source.samples.are_wells,
        workers,
    )
    release_memory(device)
    analyse(study, key, memory, progress)
    if not any(memory.parts[name] for name in MAIN_ANALYSES) and not len(measured.fields):
        reasons = " ".join(filter(None, (why for _, why in memory.entries.values())))
        raise InputError(reasons or "There is nothing to compare: name controls, doses or classes.")
    lost, state_names = lost_populations(study, notes), new_names(study)
    del study  # and with it the cells, which the report does not need

    used = replace(measured.settings, controls=plan.controls, state_names=state_names)
    given = replace(given, state_names=given.state_names and state_names)
    findings = Findings(
        settings=saved_settings(replace(used, device="cuda" if used.device == "cuda" else device)),
        provenance=provenance(settings.seed, device, measured.inputs, reference.key),
        notes=tuple(notes),
        fields=measured.fields,
        features=_used_features(cells.features, questions),
        lost_populations=lost,
        set_aside={c: why for c, why in offer.set_aside.items() if c not in questions.measured},
        skipped=source.skipped,
        design=plan.design.design,
        of_wells=source.samples.are_wells,
        **memory.parts,
    )
    contents = replace(
        measured.contents,
        settings=saved_settings(given),
        platemap=platemap,
        analyses=memory.entries,
    )
    return _commit(findings, contents, measured.table, store, earlier, settings)


def _commit(
    findings: Findings,
    contents: Contents,
    table: TableRecord | None,
    store: Store,
    earlier: EarlierResults,
    settings: Settings,
) -> Findings:
    """Replace the results, unless they are the same and their files are as they were written."""
    told = (
        findings.settings,
        findings.notes,
        findings.skipped,
        findings.fields,
        findings.design and findings.design.describe(),
    )
    key = make_key(contents.settings, contents.analyses, contents.inventory, *told)
    files, before = outputs(findings, report=settings.report), earlier.contents
    if (
        earlier.findings
        and before
        and before.fingerprint == key
        and store.has_outputs(before, files)
    ):
        return earlier.findings
    if settings.report:
        Progress(settings.progress).say("Drawing the report")
    contents = replace(contents, fingerprint=key)
    store.commit(findings, contents, files, table=table, keep_earlier=earlier.damaged)
    return findings


def _used_features(features: pd.DataFrame, questions: Questions) -> pd.DataFrame:
    """Of a table's columns, the dictionary has those that were analysed, and says how."""
    if not (features["family"] == "table").all():
        return features
    marker_of = {c: name for name, columns in questions.markers.items() for c in columns}
    features = features.loc[questions.measured]
    return features.assign(
        marker=[marker_of.get(column) for column in features.index],
        clustered=features.index.isin(questions.subtype_features),
    )
