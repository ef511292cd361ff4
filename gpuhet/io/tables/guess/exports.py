"""Gather the files of one CellProfiler export: <prefix>Image, <prefix>Nuclei, <prefix>Cells."""

import re
from functools import cache
from pathlib import Path

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.io import sources
from gpuhet.io.tables import cellprofiler
from gpuhet.io.tables.files import Part, open_parts, stem
from gpuhet.io.tables.table import Reading

_IMAGE_TABLE = re.compile(r"(.*?)(?:per_)?image", re.IGNORECASE)
_CELLS_TABLE = re.compile(r"(.*_|)(?:Cells|Nuclei)")
_SETTINGS = "experiment"


def holds_settings(file: Path) -> bool:
    """Whether a file is an export's <prefix>Experiment, as <prefix>Image beside it shows."""
    prefix, ending = stem(file)[: -len(_SETTINGS)], stem(file)[-len(_SETTINGS) :]
    return ending.lower() == _SETTINGS and prefix in _image_tables(file.parent)


def join_exports(parts: list[Part], reading: Reading) -> list[Part]:
    """Make one part of the object tables that share a folder and prefix, and of their images."""
    images = cache(_image_tables)
    of_cells = {match[1] for part in parts if (match := _CELLS_TABLE.fullmatch(part.title))}
    exports: dict[tuple[Path, str | None], list[Part]] = {}
    for part in parts:
        file, columns = part.files[0], part.table.columns
        numbered = part.format == "delimited" and "ImageNumber" in columns
        if numbered and cellprofiler.holds_objects(part.table):
            prefixes = filter(part.title.startswith, images(file.parent) or of_cells)
            prefix = max(prefixes, key=len, default="".join(part.title.rpartition("_")[:2]))
            exports.setdefault((file.parent, prefix), []).append(part)
        elif numbered and file in images(file.parent).values():
            reading.skipped[file, ""] = "it has a row per image, not per cell"
        else:
            exports.setdefault((file, None), []).append(part)
    joined = []
    for (folder, shared), members in exports.items():
        if shared is not None and (shared in images(folder) or _are_related(members, shared)):
            joined += _export(members, shared, images(folder).get(shared), reading)
        else:
            joined += members
    return joined


def _image_tables(folder: Path) -> dict[str, Path]:
    """Return a folder's tables of images, by their prefix."""
    return {
        match[1]: file
        for file in sorted(folder.iterdir())
        if file.name.lower().endswith(sources.TEXT_SUFFIXES)
        and (match := _IMAGE_TABLE.fullmatch(stem(file)))
    }


def _are_related(parts: list[Part], prefix: str) -> bool:
    """Tell an export without a table of images from files of one population or well each."""
    parents = {name.removeprefix("Parent_") for part in parts for name in part.table.columns}
    objects = {part.title.removeprefix(prefix) for part in parts}
    return len(objects) > 1 and not objects.isdisjoint({*parents, "Cells", "Nuclei"})


def _export(parts: list[Part], prefix: str, image: Path | None, reading: Reading) -> list[Part]:
    files = [part.files[0] for part in parts]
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
    alone = objects.keys() | empty == {main}
    table = objects[main] if alone else cellprofiler.join_objects(objects, reading)
    for images in open_parts(image, "delimited", reading) if image else ():
        if "ImageNumber" not in images.table.columns:
            raise InputError(f"{image} has no column ImageNumber to tie its rows to the cells.")
        table = cellprofiler.with_images(table, images.table)
        files += images.files
        reading.skipped.pop((images.files[0], ""), None)
    return [parts[0]._replace(files=tuple(files), table=table)]
