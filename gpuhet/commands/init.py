"""Show what a source holds, and start an experiment.toml for it."""

import csv
import os
from pathlib import Path
from textwrap import indent
from typing import Any

import tomli_w

from gpuhet.commands.resolve import SourceArgument, make_request
from gpuhet.core.errors import InputError
from gpuhet.core.files import replacing
from gpuhet.core.names import listed
from gpuhet.core.notes import Notes
from gpuhet.io.images.guess.suggestion import NoPatternError
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.images.masks.segmenter import check_may_run
from gpuhet.pipeline.images.source import ImageSource
from gpuhet.pipeline.plan import Plan, load_platemap, make_plan, open_source
from gpuhet.pipeline.source import counted, describe_by_reason
from gpuhet.settings import OPTIONS, Settings, saved_settings

# Kept in the file when they are given, though a results folder does not keep them.
THIS_RUN = ("workers", "scheduler", "report", "progress")


def init(
    source: SourceArgument, *, out: str | os.PathLike[str] = "experiment.toml", **options: Any
) -> str:
    """Write a short, commented experiment.toml for `source`, and return what was found there.

    `out` is the file, or the folder to put it in. A file that exists is left as it is. `options`
    are those of `run`, and are written into the file.
    """
    settings, notes = make_request(source, options).settings(), Notes()
    check_may_run(settings.segmenter, "A new experiment")
    if not settings.source:
        raise InputError("init describes files. A table in memory goes straight to run.")
    path = Path(out).expanduser().resolve()
    path = path if path.suffix.lower() == ".toml" else path / "experiment.toml"
    try:
        opened = open_source(settings, None, EarlierResults(), notes)
    except NoPatternError as error:
        started = _start_file_list(path.with_name("file_list.csv"), error.images)
        raise InputError(f"{error} {started}") from error
    platemap = load_platemap(settings, EarlierResults(), notes)
    lines = [*opened.describe(), *describe_by_reason("Skipped", opened.skipped)]
    resolved: dict[str, Any] = {}
    examples: dict[str, Any] = {"platemap": "platemap.csv", "population": "cell line"}
    examples["controls"] = ["DMSO"]
    if isinstance(opened, ImageSource):
        names = {c: opened.listing.channel_names.get(c, c) for c in opened.listing.channel_ids}
        examples |= {"nuclei": next(iter(names.values())), "diameter": 20}
        if platemap is None or not any(str(column).startswith("channel_") for column in platemap):
            examples["channels"] = names
    try:
        plan = make_plan(opened, platemap, settings, notes)
    except InputError as error:
        lines.append(f"Still needed: {error}")
    else:
        lines += _describe(plan)
        resolved = {"nuclei": plan.offer.nuclei} if plan.offer.nuclei else {}
        examples["markers"] = list(plan.questions.markers)[:3]
    lines += [f"Note: {note}" for note in notes]

    if path.exists():
        advice = "Delete it, or give another --out, to have these options written."
        return "\n".join([*lines, f"{path} exists already, and is left as it is. {advice}"])
    _write(path, settings, resolved, examples)
    return "\n".join([*lines, f"Wrote {path}. Check it, then: gpuhet run {os.path.relpath(path)}"])


def _start_file_list(path: Path, images: list[Path]) -> str:
    """Write a file list with a row for each image, and say what to do with it."""
    if path.exists():
        return f"{path} exists already, and is left as it is."
    with replacing(path) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["FileName_DNA", "Metadata_Sample", "Metadata_Site"])
        # A whole path cannot start with =, which a spreadsheet would take for a formula.
        rows.writerows([image, f"sample{number}", 1] for number, image in enumerate(images, 1))
    return (
        f"Wrote {path}. Give each field one row, with a FileName_ column for each marker, and name "
        f"its sample. Then: gpuhet init {os.path.relpath(path)}"
    )


def _describe(plan: Plan) -> list[str]:
    samples, questions = plan.design.samples[~plan.design.excluded], plan.questions
    nuclei = f", with the nuclei in {plan.offer.nuclei!r}" if plan.offer.nuclei else ""
    aside = [item for item in plan.offer.set_aside.items() if item[0] not in questions.measured]
    return [
        f"Markers: {listed(questions.markers, 12) or 'none'}{nuclei}",
        *describe_by_reason("Set aside (--marker overrules it)", aside),
        counted("Populations", samples["population"].dropna()),
        counted("Controls", samples["population"][samples["control"]]),
        f"Design: {plan.design.design.describe()}",
    ]


def _write(
    path: Path, settings: Settings, resolved: dict[str, Any], examples: dict[str, Any]
) -> None:
    """Write the settings that are not defaults, and `examples` of others as comments."""
    given = saved_settings(settings) | {name: getattr(settings, name) for name in THIS_RUN}
    defaults = saved_settings(Settings()) | {name: getattr(Settings, name) for name in THIS_RUN}
    values = {"source": given["source"], "out": "results"}
    values |= {name: value for name, value in given.items() if value != defaults.get(name)}
    values |= resolved
    for name in ("source", *(name for name, option in OPTIONS.items() if option.kind == "path")):
        if isinstance(values.get(name), str) and Path(values[name]).is_relative_to(path.parent):
            values[name] = Path(values[name]).relative_to(path.parent).as_posix()
    comments = {name: option.help[0].upper() + option.help[1:] for name, option in OPTIONS.items()}
    comments["source"] = "Paths start from this file's folder. 'gpuhet run --help' has all settings"
    entries = values | {name: value for name, value in examples.items() if name not in values}
    blocks = []
    # TOML puts a table's keys under its heading, so tables go last.
    for name in sorted(entries, key=lambda name: isinstance(entries[name], dict)):
        lines = tomli_w.dumps({name: entries[name]})
        blocks.append(f"# {comments[name]}\n{lines if name in values else indent(lines, '# ')}")
    with replacing(path) as draft:
        draft.write_text("\n".join(blocks), "utf-8")
