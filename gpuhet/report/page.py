"""The report: one HTML file that needs nothing else."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import jinja2
from jinja2 import BytecodeCache, Environment, FileSystemLoader, StrictUndefined, Template
from jinja2.bccache import Bucket

from gpuhet.backend.cache import entry_name, read_entry, write_entry
from gpuhet.report.answers.story import tell
from gpuhet.report.drawing.embedding import Embedding
from gpuhet.report.methods import citations, methods
from gpuhet.report.privacy import without_folders
from gpuhet.report.sections import cohort, doses, effects, panel, quality
from gpuhet.report.vocabulary import population_column
from gpuhet.store.findings import Findings

ASSETS = Path(__file__).with_name("assets")
SCRIPTS = (
    "shapes.js",
    "charts.js",
    "numbers.js",
    "saving.js",
    "figures.js",
    "tables.js",
    "views.js",
)
MAX_OPEN = 4  # sections that are open at first, of a screen or so each
# By the id that an answer gives. Those of the leading answers go first.
SECTIONS = {
    "doses": doses.doses,
    "effects": effects.effects,
    "classes": cohort.classes,
    "states": cohort.states,
    "groups": cohort.groups,
    "markers": panel.markers,
    "panel": panel.advice,
    "subpopulations": panel.subpopulations,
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
    return environment.get_template("page.html")


def write_page(results: Findings, path: Path) -> None:
    """Write the report of `results`."""
    results = without_folders(results)
    story = tell(results)
    answered = {answer.section for answer in story.answers} | {"quality"}
    first = [a.section for a in story.answers if a.leading and a.section != "quality"]
    first.insert(1, "quality")  # every number rests on it
    wanted = dict.fromkeys([*first, *(name for name in SECTIONS if name in answered)])
    sections = {name: made for name in wanted if (made := SECTIONS[name](results, story.words))}
    script = "\n".join((ASSETS / name).read_text("utf-8") for name in SCRIPTS)
    paragraphs = methods(results, story.words)
    page = _template().render(
        **vars(story),
        results=results,
        population_column=population_column(results),
        sections=sections,
        opened=[name for name in sections if name in first][:MAX_OPEN],
        notes_in_sections={note for section in sections.values() for note in section.notes},
        methods=paragraphs,
        citations=citations(paragraphs),
        embedding=Embedding(),
        style=(ASSETS / "page.css").read_text("utf-8"),
        script=script,
        script_hash=b64encode(sha256(script.encode()).digest()).decode(),
    )
    path.write_text(page, "utf-8", "replace", newline="\n")
