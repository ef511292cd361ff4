"""A report is mailed, so it names files but not where they are."""

import re
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

from gpuhet.core.notes import Note, code_of
from gpuhet.report.wording import listed
from gpuhet.settings import OPTIONS
from gpuhet.store.findings import Findings

_PATHS = {"source", *(name for name, option in OPTIONS.items() if option.kind == "path")}
# The folders of an absolute path of either kind, each a name of up to five words.
_FOLDERS = re.compile(
    r"""(?<![^\s'"(\[=])(?:[A-Za-z]:|~)?[/\\]+(?:[^/\\\s'":;]+(?: [^/\\\s'":;]+){0,4}[/\\]+)+"""
)


def _paths(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(value)


def _name(path: str) -> str:
    return PureWindowsPath(path).name  # which takes either slash


def _names(entries: dict[str, Any]) -> dict[str, Any]:
    return {
        key: listed(map(_name, _paths(value)), 3) if key in _PATHS else value
        for key, value in entries.items()
    }


def without_folders(results: Findings) -> Findings:
    """The results, with no folder in their settings, notes and reasons."""
    given = [path for key in _PATHS for path in _paths(results.settings.get(key, ()))]
    parents = {path.rstrip("/\\").removesuffix(_name(path)) for path in given}
    folders = sorted((folder for folder in parents if len(folder) > 3), key=len, reverse=True)

    def scrubbed(text: str) -> str:
        for folder in folders:
            text = text.replace(folder, "")
        return _FOLDERS.sub("", text)

    fields = results.fields
    return replace(
        results,
        settings=_names(results.settings),
        provenance=results.provenance | {"inputs": _names(results.provenance["inputs"])},
        notes=tuple(Note(scrubbed(note), code_of(note)) for note in results.notes),
        fields=fields.assign(reason=fields["reason"].map(scrubbed, na_action="ignore")),
        lost_populations={name: scrubbed(why) for name, why in results.lost_populations.items()},
        skipped=tuple((scrubbed(name), scrubbed(why)) for name, why in results.skipped),
    )
