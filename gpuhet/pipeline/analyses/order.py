"""The analyses of a run, in their order, each with what it depends on.

Each imports its own module, so that a run with nothing to do loads no numerical library.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gpuhet.core.columns import is_panel_candidate
from gpuhet.pipeline.analyses import states, treatments, wells
from gpuhet.pipeline.analyses.pictures import choose_pictures
from gpuhet.pipeline.analyses.questions import columns_of
from gpuhet.pipeline.analyses.study import SCALE, Study
from gpuhet.pipeline.progress import OnProgress

LEADING_FINDINGS = 3  # of each population, which the advised panel must still show


@dataclass(frozen=True)
class Analysis:
    """It is done again when the cells change, or any of its settings, questions or `after`."""

    name: str  # its field in `Findings`
    # Takes the study, the values of its `settings` by name, and where to report its progress.
    function: Callable[[Study, dict[str, Any], OnProgress], Any]
    doing: str = ""  # for the progress
    gives: str = ""  # for the note that says why it could not be done; "" if it must be
    settings: tuple[str, ...] = ()
    questions: tuple[str, ...] = ()
    after: tuple[str, ...] = ()
    # Whatever else it reads, such as columns of the design.
    inputs: Callable[[Study], Any] = lambda study: None
    # Whether it may start on a thread of its own, as soon as those that it comes `after` are done.
    aside: bool = False
    part_of: str = ""  # its name in the setting `analyses`; "" if it is always done


def _subpopulations(study: Study, options: dict[str, Any], report: OnProgress) -> Any:
    from gpuhet.analysis.subpopulations.fit import fit_subpopulations
    from gpuhet.analysis.subpopulations.profiling import apply_model

    markers, nuclei = study.questions.markers, study.questions.nuclei
    if not markers:
        return None
    staining_set = "staining_set" if nuclei else None
    cells = study.every_cell(columns_of(markers.values()))
    if (model := study.reference.model) is not None:
        return apply_model(model, cells, markers=list(markers), staining_set=staining_set)
    if cofactors := options["cofactor"]:
        options["cofactor"] = {name: cofactors[name] for name in cofactors if name in cells}
    return fit_subpopulations(
        cells,
        markers=markers,
        control_marker=nuclei,
        staining_set=staining_set,
        device=study.device,
        progress=report,
        **options,
    )


def _s3(study: Study, options: dict[str, Any], report: OnProgress) -> Any:
    from gpuhet.analysis.s3.score import s3

    model = study.answers["model"]
    if model is None or len(model.markers) < 2:
        return None
    return s3(model, device=study.device, progress=report, **options)


def _information(study: Study, options: dict[str, Any], report: OnProgress) -> Any:
    from gpuhet.analysis.s3.information import mutual_information

    model = study.answers["model"]
    if model is None or len(model.markers) < 2:
        return None
    return mutual_information(model, study.table, **options)


def _panel(study: Study, options: dict[str, Any], report: OnProgress) -> Any:
    from gpuhet.analysis.panel.advice import suggest_panel
    from gpuhet.analysis.subpopulations.channels import channel_markers

    if (scores := study.answers["s3"]) is None:
        return None
    features = study.cells.features
    described = features[features["clustered"] & features.index.isin(study.cells.columns())]
    stains = [list(names) for names in described.groupby("marker").groups.values()]
    stains += channel_markers(features.index).values()
    cells = study.table
    if unread := [name for names in stains for name in names if name not in cells]:
        cells = pd.concat([cells, study.draw.read(unread)], axis=1, copy=False)
    return suggest_panel(
        scores,
        cells=cells,
        stains=stains,
        findings=_markers_of_findings(study, scores.markers),
        size=options["panel_size"],
        keep=[marker for marker in study.questions.keep_markers if marker in scores.markers],
        not_antibodies=[marker for marker in scores.markers if not is_panel_candidate(marker)],
        unusual=study.answers["populations"]["unusual"],
    )


def _markers_of_findings(study: Study, markers: Sequence[str]) -> list[set[str]]:
    """For each population's leading findings, the markers that show it."""
    if (effects := study.answers["effects"]) is None:
        return []
    marker_of = dict(study.cells.features["marker"].dropna())
    marker_of |= {c: name for name, columns in study.questions.markers.items() for c in columns}
    leading = effects.findings[effects.findings["rank"] <= LEADING_FINDINGS]
    return [
        {marker_of[name] for name in (feature, *also) if marker_of.get(name) in markers}
        for feature, also in zip(leading["feature"], leading["also"], strict=True)
    ]


def _subtypes(study: Study, options: dict[str, Any], report: OnProgress) -> Any:
    from gpuhet.analysis.subtypes.find import subtype

    return subtype(
        study.table,
        features=study.questions.subtype_features,
        classes=study.questions.classes,
        unusual=study.answers["populations"]["unusual"],
        device=study.device,
        progress=report,
        **options,
    )


def _classes(study: Study) -> Any:
    classes = study.questions.classes
    return classes, study.design.samples.filter(items=[classes])


def _whole_design(study: Study) -> Any:
    return (
        study.design.design.roles.to_dict(),
        study.design.design.labels,
        study.design.samples,
        study.design.positive.to_numpy(),
        study.left_out.tolist(),
    )


ANALYSES = (
    Analysis(
        "populations",
        wells.describe_populations,
        questions=("markers",),
        settings=SCALE,
        inputs=lambda study: study.design.positive.to_numpy(),
    ),
    Analysis("wells", wells.count_wells),
    Analysis("well_medians", wells.raw_medians, questions=("markers",)),
    Analysis(
        "model",
        _subpopulations,
        "Finding subpopulations",
        "subpopulations",
        settings=(*SCALE, "n_subpopulations", "bic_rule", "kmeans", "seed"),
        questions=("markers", "nuclei"),
        part_of="subpopulations",
    ),
    Analysis(
        "found_states",
        states.find_states,
        "Finding cell states",
        "cell states",
        settings=(*SCALE, "seed"),
        questions=("state_columns", "state_labels"),
        after=("populations",),
        inputs=lambda study: (study.options("state_markers", "n_states"), study.compared_by),
        aside=True,
        part_of="states",
    ),
    Analysis("states", states.rename_states, after=("found_states",), inputs=states.new_names),
    Analysis(
        "effects",
        treatments.find_effects,
        "Comparing the treatments",
        "effects",
        settings=(*SCALE, "seed"),
        questions=("effect_features",),
        after=("states",),
        inputs=_whole_design,
        part_of="effects",
    ),
    Analysis(
        "well_profiles",
        wells.profile_wells,
        questions=("measured",),
        after=("states",),
        inputs=_whole_design,
    ),
    Analysis(
        "s3",
        _s3,
        "Comparing the markers",
        "S3 scores",
        settings=("permutations", "pooling", "within_plates", "seed"),
        after=("model",),
        aside=True,
        part_of="s3",
    ),
    Analysis(
        "mutual_information",
        _information,
        gives="mutual informations",
        settings=("seed",),
        after=("model",),
        aside=True,
        part_of="s3",
    ),
    Analysis(
        "subtypes",
        _subtypes,
        "Grouping the populations",
        "subtypes",
        settings=(*SCALE, "n_groups", "distance", "kmeans", "seed"),
        questions=("subtype_features", "markers"),
        inputs=_classes,
        aside=True,
        part_of="subtypes",
    ),
    Analysis(
        "panel",
        _panel,
        "Choosing a panel",
        "suggested markers",
        settings=("panel_size",),
        questions=("keep_markers",),
        after=("s3", "effects"),
        part_of="panel",
    ),
    Analysis(
        "pictures",
        choose_pictures,
        questions=("markers",),
        after=("model", "states", "effects"),
        aside=True,
    ),
)
