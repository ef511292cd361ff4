"""The report: one HTML file that needs nothing else."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import jinja2
from jinja2 import BytecodeCache, Environment, FileSystemLoader, StrictUndefined, Template
from jinja2.bccache import Bucket

from gpuhet.backend.cache import entry_name, read_entry, write_entry
from gpuhet.report.answers.story import tell
from gpuhet.report.drawing.chart import Chart
from gpuhet.report.drawing.embedding import Embedding
from gpuhet.report.methods import citations, methods
from gpuhet.report.privacy import without_folders
from gpuhet.report.sections import cohort, panel, quality, treatments
from gpuhet.report.sections.blocks import Section
from gpuhet.report.vocabulary import population_column
from gpuhet.report.wording import tabulated
from gpuhet.store.findings import Findings

ASSETS = Path(__file__).with_name("assets")
SCRIPTS = ("shapes.js", "charts.js", "numbers.js", "saving.js", "views.js")
MAX_ANSWERS_IN_A_COLUMN = 4
CHARTS_IN_A_ROW = 2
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


class _CompiledTemplates(BytecodeCache):
    """Compiling the template takes longer than filling it in. Jinja checks that it is current."""

    def _name(self, bucket: Bucket) -> str:
        """The options of `_template`, such as escaping, are compiled in."""
        return entry_name(_template, bucket.key, Path(__file__).read_bytes(), jinja2.__version__)

    def load_bytecode(self, bucket: Bucket) -> None:
        if compiled := read_entry(self._name(bucket)):
            bucket.bytecode_from_string(compiled)

    def dump_bytecode(self, bucket: Bucket) -> None:
        write_entry(self._name(bucket), bucket.bytecode_to_string())


def _template() -> Template:
    environment = Environment(
        loader=FileSystemLoader(ASSETS),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        bytecode_cache=_CompiledTemplates(),
    )
    environment.filters["tabulated"] = tabulated
    return environment.get_template("page.html")


def _highlights(leading: list[Section], *, crowded: bool) -> list[Chart]:
    """The charts beside the answers: the first one's, or under many answers a row of several's."""
    if not crowded:
        return [chart for section in leading[:1] for chart in section.highlights if chart]
    charts = {c.title: c for section in leading for c in section.highlights[:1] if c}
    return list(charts.values())[:CHARTS_IN_A_ROW]


def write_page(results: Findings, path: Path) -> None:
    """Write the report of `results`."""
    results = without_folders(results)
    story = tell(results)
    answered = {answer.section for answer in story.answers} | {"samples", "quality"}
    first = [a.section for a in story.answers if a.leading and a.section != "quality"]
    wanted = dict.fromkeys([*first, *(name for name in SECTIONS if name in answered)])
    sections = {name: made for name in wanted if (made := SECTIONS[name](results, story.words))}
    crowded = sum(answer.leading for answer in story.answers) > MAX_ANSWERS_IN_A_COLUMN
    script = "\n".join((ASSETS / name).read_text("utf-8") for name in SCRIPTS)
    paragraphs = methods(results, story.words)
    page = _template().render(
        **vars(story),
        results=results,
        population_column=population_column(results),
        sections=sections,
        crowded=crowded,
        highlights=_highlights([sections[name] for name in first], crowded=crowded),
        notes_in_sections={note for section in sections.values() for note in section.notes},
        methods=paragraphs,
        citations=citations(paragraphs),
        embedding=Embedding(),
        style=(ASSETS / "page.css").read_text("utf-8"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    path.write_text(page, "utf-8", "replace", newline="\n")
