"""The report: one HTML file that needs nothing else."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpuhet.analysis.panel.advice import upgrade_panel
from gpuhet.analysis.s3.result import S3Result
from gpuhet.analysis.subtypes.result import Subtypes
from gpuhet.report import redundancy
from gpuhet.report.charts import marker_charts, quality_charts, s3_charts, subtype_charts
from gpuhet.report.charts.embedding import Embedding
from gpuhet.report.methods import CITATIONS, methods
from gpuhet.report.summary import FIRM, answers, group_members, overview
from gpuhet.report.wording import chance
from gpuhet.settings import OPTIONS
from gpuhet.store.findings import Findings

ASSETS = Path(__file__).with_name("assets")
# What keeps the page small enough to mail, whatever the experiment. The CSV files hold the rest.
MAX_PAIRS = 2500
MAX_WELL_VALUES = 300_000
MAX_FIELDS_LISTED = 200


def _pairs(result: S3Result) -> dict[str, dict[str, list[Any]]]:
    """Source, then target, then what to show; each menu starts at its best score."""
    charts, usable = s3_charts.Pairs(result), redundancy.usable_markers(result)
    pairs = result.pairs().dropna(subset="s3")
    doubtful = ~(pairs[["source", "target"]].isin(result.scores.index[usable]).all(axis=1))
    views: dict[str, dict[str, list[Any]]] = {}
    for pair in pairs.iloc[np.argsort(doubtful, kind="stable")[:MAX_PAIRS]].itertuples():
        words = (
            f"S3 {pair.s3:z.2f} ± {pair.stderr:.2f} ({chance('p', pair.p_value)}, "
            f"{chance('q', pair.q_value)}), from {pair.populations} populations."
        )
        if doubtful[pair.Index]:
            words += " The populations are not shown to differ in both, so this cannot be judged."
        both = pair.source, pair.target
        views.setdefault(pair.source, {})[pair.target] = [
            words,
            charts.transfer(*both),
            charts.two_states(*both),
        ]
    return views


def _markers(results: Findings) -> dict[str, list[Any]]:
    units = results.features["unit"].to_dict()
    crops = results.pictures.galleries if results.pictures else {}
    return {
        marker: [
            *marker_charts.mixture(marker, fit, units),
            marker_charts.bic(marker, fit),
            marker_charts.profiles(marker, fit),
            marker_charts.gallery(marker, crops[marker]) if marker in crops else None,
        ]
        for marker, fit in (results.model.fits if results.model else {}).items()
    }


def _comparison(results: Findings, result: S3Result) -> dict[str, Any]:
    bits, panel = results.mutual_information, results.panel
    return {
        "matrices": {
            name: [s3_charts.matrix(result, shown)] for shown, name in s3_charts.SHOWN.items()
        },
        "pairs": _pairs(result),
        "information": None if bits is None else s3_charts.against_information(result, bits),
        "verdicts": []
        if panel is None
        else list(upgrade_panel(panel, result).coverage.itertuples()),
    }


def _groups(subtypes: Subtypes) -> dict[str, Any]:
    ns = {"Mean of all": None} | {f"n = {n}": n for n in subtypes.consensus_by_n}
    return {
        "members": group_members(subtypes) if subtypes.n_groups > 1 else {},
        "loose": set(subtypes.firmness.index[subtypes.firmness < FIRM]),
        "consensus": {name: [subtype_charts.consensus(subtypes, n)] for name, n in ns.items()},
        "map": subtype_charts.population_map(subtypes),
        "choice": [
            f(subtypes)
            for f in (subtype_charts.gap, subtype_charts.cdfs, subtype_charts.area_change)
        ],
        "classes": subtypes.agreement and subtype_charts.classes(subtypes.agreement),
        "differences": subtype_charts.differences(subtypes),
    }


def _quality(results: Findings) -> dict[str, Any]:
    plates = quality_charts.Plates(results)
    values = min(len(plates.names), quality_charts.MAX_PLATES) * plates.shape[0] * plates.shape[1]
    measures = plates.measures[: max(MAX_WELL_VALUES // max(values, 1), 1)]
    markers = results.model.markers if results.model else ()
    normalised = {marker: quality_charts.normalisation(results, marker) for marker in markers}
    outlines = results.pictures.outlines if results.pictures else ()
    lost = results.fields[results.fields["status"] != "ok"]
    return {
        "plates": {measure: plates.charts(measure) for measure in measures},
        "normalisation": {marker: [chart] for marker, chart in normalised.items() if chart},
        "outlines": quality_charts.outlines(outlines, "") if outlines else None,
        "excluded": quality_charts.excluded(results),
        "lost": lost.head(MAX_FIELDS_LISTED).to_dict("records"),
        "unlisted": max(len(lost) - MAX_FIELDS_LISTED, 0),
    }


def _without_folders(entries: dict[str, Any]) -> dict[str, Any]:
    """A report is mailed, so it names files but not where they are."""
    paths = {"source", *(name for name, option in OPTIONS.items() if option.kind == "path")}

    def names(value: Any) -> list[str]:
        listed = value.split(", ") if isinstance(value, str) else value
        return [PureWindowsPath(path).name for path in listed]  # which takes either slash

    return {name: names(value) if name in paths else value for name, value in entries.items()}


def write_page(results: Findings, path: Path) -> None:
    """Write the report of `results`."""
    environment = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    script = "\n".join((ASSETS / name).read_text("utf-8") for name in ("charts.js", "views.js"))
    embedding = Embedding()
    page = environment.get_template("page.html").render(
        results=results,
        settings=_without_folders(results.settings),
        provenance=results.provenance | {"inputs": _without_folders(results.provenance["inputs"])},
        overview=overview(results),
        answers=answers(results),
        comparison=results.s3 and _comparison(results, results.s3),
        markers=_markers(results),
        groups=results.subtypes and _groups(results.subtypes),
        quality=_quality(results),
        methods=methods(results),
        citations=CITATIONS,
        chance=chance,
        view=embedding.view,
        parts=embedding.parts,
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    path.write_text(page, "utf-8", "replace", newline="\n")
