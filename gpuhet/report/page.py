"""The report: one HTML file that needs nothing else."""

from base64 import b64encode
from hashlib import sha256
from pathlib import Path

from jinja2 import StrictUndefined, Template

from gpuhet.report.answers.story import tell
from gpuhet.report.drawing.embedding import Embedding
from gpuhet.report.methods import citations, methods
from gpuhet.report.privacy import without_folders
from gpuhet.report.sections import cohort, doses, effects, panel, quality
from gpuhet.report.vocabulary import population_column
from gpuhet.store.findings import Findings
from gpuhet.store.migration import upgrade_findings

ASSETS = Path(__file__).with_name("assets")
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


def write_page(results: Findings, path: Path) -> None:
    """Write the report of `results`."""
    results = without_folders(upgrade_findings(results))
    story = tell(results)
    answered = {answer.section for answer in story.answers} | {"quality"}
    first = [a.section for a in story.answers if a.leading and a.section != "quality"]
    first.insert(1, "quality")  # every number rests on it
    wanted = dict.fromkeys([*first, *(name for name in SECTIONS if name in answered)])
    sections = {name: made for name in wanted if (made := SECTIONS[name](results, story.words))}
    script = "\n".join(file.read_text("utf-8") for file in sorted(ASSETS.glob("*.js")))
    paragraphs = methods(results, story.words)
    source = (ASSETS / "page.html").read_text("utf-8")
    page = Template(source, autoescape=True, undefined=StrictUndefined, trim_blocks=True).render(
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
