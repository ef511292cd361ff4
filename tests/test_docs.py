"""The manual's examples run, its links lead somewhere, and it lists every setting."""

import re
import shlex
from pathlib import Path

import pytest

from gpuhet.cli import main
from gpuhet.settings import OPTIONS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
# A block marked "sh" or "python" is run. One that needs a cluster is marked "py", and only parsed.
BLOCK = re.compile(r"^```(sh|python|py)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def name(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                program, *arguments = shlex.split(line, comments=True) or [""]
                assert program != "gpuhet" or main(arguments) == 0, line
        else:
            compiled = compile(code, name(page), "exec")
            if language == "python":
                exec(compiled, names)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_setting_is_documented():
    text = (ROOT / "docs" / "settings.md").read_text()
    assert [name for name in OPTIONS if f"`{name}`" not in text] == []
