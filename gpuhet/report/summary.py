"""The first screen of the report, for the terminal and for a notebook."""

from html import escape
from pathlib import Path

from gpuhet.report.answers.story import tell
from gpuhet.store.findings import Findings


def summary(results: Findings) -> list[str]:
    """A few plain lines: what was analysed, each leading answer, and what to bear in mind."""
    story = tell(results)
    headlines = [answer.headline for answer in story.answers if answer.leading]
    return [story.overview, *headlines, *story.cautions, *filter(None, [story.design])]


def summary_html(results: Findings, folder: Path) -> str:
    """The same with its details and the notes, as HTML."""
    story = tell(results)
    blocks = [
        (f"{answer.question} ", answer.headline, [*answer.details, answer.rule])
        for answer in story.answers
        if answer.leading
    ]
    for title, items in (("Bear in mind", story.cautions), ("Notes", story.notes)):
        if items:
            blocks.append((title, "", items))
    body = "".join(
        f"<p><b>{escape(title)}</b>{escape(text)}</p>"
        f"<ul>{''.join(f'<li>{escape(item)}</li>' for item in items if item)}</ul>"
        for title, text, items in blocks
    )
    # These classes keep MathJax from reading a name between dollar signs as a formula.
    return (
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p>Results in <code>{escape(str(folder))}</code>: {escape(story.overview)} "
        f"{escape(story.design)}</p>"
        f"{body}</div>"
    )
