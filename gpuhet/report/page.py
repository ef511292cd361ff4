"""The report: one HTML file that needs nothing else."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from gpuhet.report.answers.story import tell
from gpuhet.report.drawing.embedding import Embedding
from gpuhet.report.methods import citations, methods
from gpuhet.report.privacy import without_folders
from gpuhet.report.sections import cohort, panel, quality, treatments
from gpuhet.report.wording import tabulated
from gpuhet.store.findings import Findings

ASSETS = Path(__file__).with_name("assets")
SCRIPTS = ("shapes.js", "charts.js", "numbers.js", "saving.js", "views.js")
# By the id that an answer gives. Those of the leading answers go first.
SECTIONS = {
    "doses": treatments.doses,
    "effects": treatments.effects,
    "classes": cohort.classes,
    "states": cohort.states,
    "groups": cohort.groups,
    "markers": panel.markers,
    "panel": panel.advice,
    "subpopulations": panel.subpopulations,
    "samples": quality.samples,
    "quality": quality.quality,
}
SAID_ABOVE = "No cell of "  # starts the note on lost populations, which are among the cautions


def write_page(results: Findings, path: Path) -> None:
    """Write the report of `results`."""
    results = without_folders(results)
    story = tell(results)
    answered = {answer.section for answer in story.answers} | {"samples", "quality"}
    first = [a.section for a in story.answers if a.leading and a.section != "quality"]
    wanted = dict.fromkeys([*first, *(name for name in SECTIONS if name in answered)])
    sections = {name: section for name in wanted if (section := SECTIONS[name](results))}
    placed = {note for section in sections.values() for note in section.notes}

    environment = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["tabulated"] = tabulated
    script = "\n".join((ASSETS / name).read_text("utf-8") for name in SCRIPTS)
    embedding, paragraphs = Embedding(), methods(results)
    source = results.settings.get("source") or "a table in memory"
    page = environment.get_template("page.html").render(
        **vars(story),
        origin=f"Source: {source}. Analysed on {results.provenance['finished'][:10]}.",
        sections=sections,
        results=results,
        notes=[n for n in results.notes if n not in placed and not n.startswith(SAID_ABOVE)],
        methods=paragraphs,
        citations=citations(paragraphs),
        view=embedding.view,
        parts=embedding.parts,
        style=(ASSETS / "page.css").read_text("utf-8"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    path.write_text(page, "utf-8", "replace", newline="\n")
