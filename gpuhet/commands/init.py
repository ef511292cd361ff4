"""Show what a source holds, and start an experiment.toml for it."""

import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from gpuhet.commands.resolve import resolve_settings, saved_settings
from gpuhet.commands.run import Source
from gpuhet.core.columns import measurement_columns
from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.io.sources import source_kind
from gpuhet.io.tables.read import read_table, table_files
from gpuhet.io.toml import write_template
from gpuhet.pipeline.survey import design_of, list_fields, load_platemap
from gpuhet.pipeline.table_cells import with_populations
from gpuhet.settings import OPTIONS, Settings

Found = tuple[list[str], dict[str, Any], dict[str, Any]]  # lines to show, settings, and examples


def init(source: Source, *, out: str | os.PathLike[str] = "experiment.toml", **options: Any) -> str:
    """Write a short, commented experiment.toml for `source`, and return what was found there.

    `out` is the file, or the folder to put it in. A file that exists is left as it is. `options`
    are those of `run`, and are written into the file.
    """
    settings = resolve_settings(source, options)
    path = Path(out).expanduser().resolve()
    path = path if path.suffix.lower() == ".toml" else path / "experiment.toml"
    first = settings.source if isinstance(settings.source, Path) else settings.source[0]
    images = (settings.pattern and first.is_dir()) or source_kind(first) == "images"
    lines, resolved, examples = (_images if images else _tables)(settings, load_platemap(settings))

    defaults = saved_settings(Settings(source=()))
    given = {
        name: value
        for name, value in saved_settings(settings).items()
        if value != defaults.get(name)
    }
    values = {"source": given["source"], "out": "results"} | given | resolved
    for name in ("source", "platemap", "labels"):
        if isinstance(values.get(name), str) and Path(values[name]).is_relative_to(path.parent):
            values[name] = Path(values[name]).relative_to(path.parent).as_posix()
    comments = {name: option.help[0].upper() + option.help[1:] for name, option in OPTIONS.items()}
    comments["source"] = (
        "Paths start from this file's folder. 'gpuhet run --help' lists all settings"
    )
    if path.exists():
        return "\n".join([*lines, f"{path} exists already, and is left as it is."])
    write_template(path, values, {k: v for k, v in examples.items() if k not in values}, comments)
    return "\n".join([*lines, f"Wrote {path}. Check it, then: gpuhet run {os.path.relpath(path)}"])


def _count(title: str, names: Iterable[object]) -> str:
    distinct = list(dict.fromkeys(names))
    return f"{title}: {len(distinct):,} ({listed(distinct, 8)})"


def _images(settings: Settings, platemap: pd.DataFrame | None) -> Found:
    listing = list_fields(settings)
    names = {c: listing.channel_names.get(c, c) for c in listing.channel_ids}
    sites = Counter((field.plate, field.well, field.time) for field in listing.fields)
    lines = [
        f"Layout: {listing.layout}",
        _count("Plates", listing.plates),
        f"Wells: {len(listing.wells):,} ({listed(dict.fromkeys(w for _, w in listing.wells), 8)})",
        f"Sites per well: up to {max(sites.values())}",
        f"Fields: {len(listing.fields):,}",
        "Channels: " + ", ".join(c if c == name else f"{c} ({name})" for c, name in names.items()),
    ]
    if (times := len({field.time for field in listing.fields})) > 1:
        lines.append(f"Time points: {times}")
    if listing.pixel_size:
        lines.append(f"Pixel size: {listing.pixel_size:.4g} micrometres")
    for reason, count in Counter(reason for _, reason in listing.skipped).items():
        paths = (path for path, why in listing.skipped if why == reason)
        lines.append(f"Skipped, {reason}: {count:,} ({listed(paths, 3)})")
    lines += [f"Note: {note}" for note in listing.notes]
    examples = {"platemap": "platemap.csv", "nuclei": next(iter(names.values())), "diameter": 20}
    if platemap is None or not any(str(column).startswith("channel_") for column in platemap):
        examples["channels"] = names
    try:
        design = design_of(listing, platemap, settings)
    except InputError as error:
        return [*lines, f"Still needed: {error}"], {}, examples
    lines += [
        f"Markers: {listed(design.markers)}, with the nuclei in {design.nuclei!r}",
        _count("Populations", (well.population for well in design.wells.values())),
        *(f"Note: {note}" for note in design.notes),
    ]
    return lines, {"nuclei": design.nuclei}, examples | {"population": "well"}


def _tables(settings: Settings, platemap: pd.DataFrame | None) -> Found:
    table = read_table(settings.source, text=[settings.population] if settings.population else [])
    markers = measurement_columns(table)
    lines = [
        _count("Tables", (path.name for path in table_files(settings.source))),
        f"Cells: {len(table):,}",
        *(
            _count(f"{n.title()}s", table[n].dropna().unique())
            for n in ("plate", "well", "site")
            if n in table
        ),
        _count("Measurements", markers),
        _count("Other columns", table.columns.difference(markers, sort=False)),
        *(f"Note: {note}" for note in table.attrs.get("notes", ())),
    ]
    examples = {"population": "cell line", "markers": markers[:3]}
    try:
        cells, source, notes = with_populations(
            table, platemap, settings.population, settings.controls
        )
    except InputError as error:
        return [*lines, f"Still needed: {error}"], {}, examples
    lines += [
        _count("Populations", cells["population"].cat.categories),
        *(f"Note: {n}" for n in notes),
    ]
    return lines, {"population": source}, examples
