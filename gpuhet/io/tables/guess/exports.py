"""Gather the files of one CellProfiler export: <prefix>Image, <prefix>Nuclei, <prefix>Cells."""

import os
import re
from pathlib import Path

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.io import sources
from gpuhet.io.tables import cellprofiler
from gpuhet.io.tables.files import Part, format_of, open_parts, stem
from gpuhet.io.tables.table import Reading

_IMAGE_TABLE = re.compile(r"(.*?)(?:per_)?image", re.IGNORECASE)


def of_export(file: Path, objects: str) -> bool:
    """Whether a file is an export's table of `objects`, as a table of images beside it shows."""
    prefix, ending = stem(file)[: -len(objects)], stem(file)[-len(objects) :]
    return ending.lower() == objects and prefix in _image_tables(file.parent)


def join_exports(parts: list[Part], reading: Reading) -> list[Part]:
    """Make one part of the object tables that share a folder and prefix, and of their images."""
    exports: dict[tuple[Path, str | None], list[Part]] = {}
    images: dict[Path, dict[str, Path]] = {}
    joined: dict[str, list[Part]] = {}  # what stands in each part's place
    for part in parts:
        folder = part.files[0].parent
        if part.format != "delimited" or "ImageNumber" not in part.table.columns:
            continue
        if folder not in images:
            images[folder] = _image_tables(folder)
        if cellprofiler.holds_objects(part.table):
            prefix = max(filter(part.title.startswith, images[folder]), key=len, default=None)
            exports.setdefault((folder, prefix), []).append(part)
        elif part.files[0] in images[folder].values():
            reading.skipped[part.files[0], ""] = "it has a row per image, not per cell"
            joined[part.name] = []
    for (folder, prefix), members in exports.items():
        if prefix is not None or _related(members):  # or else a file for each population or well
            joined |= {part.name: [] for part in members}
            image = None if prefix is None else images[folder][prefix]
            joined[members[0].name] = _export(members, prefix, image, reading)
    return [part for given in parts for part in joined.get(given.name, [given])]


def _image_tables(folder: Path) -> dict[str, Path]:
    """Return a folder's tables of images, by their prefix."""
    return {
        match[1]: file
        for file in sorted(folder.iterdir())
        if file.name.lower().endswith(sources.TABLE_SUFFIXES)
        and format_of(file) == "delimited"
        and (match := _IMAGE_TABLE.fullmatch(stem(file)))
    }


def _related(parts: list[Part]) -> bool:
    """Whether some table is named for the parent of another."""
    parents = {c[7:] for part in parts for c in part.table.columns if c.startswith("Parent_")}
    return len(parts) > 1 and any(part.title.endswith(tuple(parents)) for part in parts)


def _export(
    parts: list[Part], prefix: str | None, image: Path | None, reading: Reading
) -> list[Part]:
    files = [part.files[0] for part in parts]
    if prefix is None:
        shared = os.path.commonprefix([part.title for part in parts])  # noqa: RUF071 (not paths)
        prefix = "".join(shared.rpartition("_")[:2])
    objects = {part.title.removeprefix(prefix): part.table for part in parts}
    # CellProfiler leaves a file empty where it found no such objects.
    empty = [
        stem(file).removeprefix(prefix)
        for (file, _), reason in reading.skipped.items()
        if reason == "it is empty"
        and (file.parent, file.suffix) == (files[0].parent, files[0].suffix)
        and stem(file).startswith(prefix)
    ]
    with naming(files[0].parent):
        main = cellprofiler.main_objects(objects, empty)
    if main in empty:
        reading.skipped.update({(file, ""): f"its site has no {main}" for file in files})
        return []
    table = (
        cellprofiler.join_objects(objects, reading)
        if objects.keys() | empty != {main}
        else objects[main]
    )
    for images in open_parts(image, reading) if image else ():
        if "ImageNumber" not in images.table.columns:
            raise InputError(
                f"{image} has no column ImageNumber, which ties its rows to the cells."
            )
        table = cellprofiler.with_images(table, images.table)
        files += images.files
        reading.skipped.pop((images.files[0], ""), None)
    return [parts[0]._replace(files=tuple(files), table=table)]
