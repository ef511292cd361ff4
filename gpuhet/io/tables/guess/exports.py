"""Gather the files of one CellProfiler export: <prefix>Image, <prefix>Nuclei, <prefix>Cells."""

import re
from pathlib import Path

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.io import sources
from gpuhet.io.tables import cellprofiler
from gpuhet.io.tables.files import Part, open_parts, stem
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
        image = None if prefix is None else images[folder][prefix]
        for shared, export in (
            _by_prefix(members) if prefix is None else {prefix: members}
        ).items():
            joined |= {part.name: [] for part in export}
            joined[export[0].name] = _export(export, shared, image, reading)
    return [part for given in parts for part in joined.get(given.name, [given])]


def _image_tables(folder: Path) -> dict[str, Path]:
    """Return a folder's tables of images, by their prefix."""
    return {
        match[1]: file
        for file in sorted(folder.iterdir())
        if file.name.lower().endswith(sources.TEXT_SUFFIXES)
        and (match := _IMAGE_TABLE.fullmatch(stem(file)))
    }


def _by_prefix(parts: list[Part]) -> dict[str, list[Part]]:
    """Tell exports without a table of images from files of one population or well each."""
    exports = {}
    names = {c[7:] for part in parts for c in part.table.columns if c.startswith("Parent_")}
    prefixes = {
        part.title.removesuffix(name)
        for part in parts
        for name in (*names, "Cells", "Nuclei")
        if part.title == name or part.title.endswith(f"_{name}")
    }
    for prefix in sorted(prefixes, key=len, reverse=True):
        members = [part for part in parts if part.title.startswith(prefix)]
        objects = {part.title.removeprefix(prefix) for part in members}
        # wt_Cells and wt_drug_Cells are two populations, unless one is the other's parent.
        endings = {name.rpartition("_")[2] for name in objects}
        if len(endings) > 1 or (len(objects) > 1 and objects & names):
            exports[prefix] = members
            parts = [part for part in parts if not part.title.startswith(prefix)]
    return exports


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
