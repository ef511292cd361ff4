"""OME-Zarr plates and images, in versions 0.1 to 0.5 of the specification."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpuhet.core.errors import InputError
from gpuhet.core.extras import require
from gpuhet.core.wells import well_name
from gpuhet.io.images.formats.stack import Stack, axis_letters, micrometres


def _open(path: Path) -> tuple[Any, dict[str, Any]]:
    group = require("zarr").open_group(path, mode="r")
    attributes = dict(group.attrs)
    return group, attributes.get("ome", attributes)


def holds_labels(path: Path) -> bool:
    """Whether a store is a segmentation, and no image."""
    return "image-label" in _open(path)[1]


def plate_contents(path: Path) -> tuple[str, dict[str, str]]:
    """Return a store's plate name, and each well's name by its path. An image has no wells."""
    plate = _open(path)[1].get("plate", {})
    wells = {well["path"]: _well_name(plate, well) for well in plate.get("wells", [])}
    return plate.get("name") or "", wells


def _well_name(plate: dict[str, Any], well: dict[str, Any]) -> str:
    """A path such as B/03 names the well. One such as 1/2 may count from 0 or from 1."""
    path: str = well["path"]
    row, _, column = path.partition("/")
    if not row.isdecimal() and (name := well_name(row, column)):
        return name
    if not column.isdecimal():
        return path
    row, column = (_numbered_from_one(plate, well, axis) for axis in ("row", "column"))
    return well_name(row, column) or path


def _numbered_from_one(plate: dict[str, Any], well: dict[str, Any], axis: str) -> str:
    """Return a well's row or column from its index, which counts along the plate's list of them."""
    index = well.get(f"{axis}Index", well.get(f"{axis}_index"))
    names = [str(entry["name"]) for entry in plate.get(f"{axis}s", [])]
    if index is not None and names and not names[index].isdecimal():
        return str(names[index])
    if index is None or (names and int(names[index]) - index not in (0, 1)):
        raise InputError(f"it does not say whether its well {well['path']} counts from 0 or from 1")
    return str(index + 1)


def well_images(path: Path) -> tuple[list[str], list[str]]:
    """Return the images that a well lists, and its other folders."""
    _, attributes = _open(path)
    folders = sorted(entry.name for entry in path.iterdir() if entry.is_dir())
    if "well" not in attributes:  # some writers leave the list out
        return folders, []
    images = attributes["well"]["images"]
    if len({image.get("acquisition") for image in images}) > 1:
        raise InputError("it holds several acquisitions, which would count the same cells twice")
    names = [str(image["path"]) for image in images]
    return names, [folder for folder in folders if folder not in names]


@contextmanager
def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open an image at full resolution, or the several that bioformats2raw made of one file."""
    group, attributes = _open(path)
    if "bioformats2raw.layout" in attributes and "multiscales" not in attributes:
        names = sorted(filter(str.isdecimal, group.group_keys()), key=int)
        yield {
            n: _stack(*_open(path / name)) for n, name in enumerate(names) if series in (None, n)
        }
    else:
        yield {0: _stack(group, attributes)}


def _stack(group: Any, attributes: dict[str, Any]) -> Stack:
    if "multiscales" not in attributes:
        raise InputError("it is not an OME-Zarr image")
    pyramid = attributes["multiscales"][0]
    level = pyramid["datasets"][0]
    array = group[str(level["path"])]
    axes = [a if isinstance(a, dict) else {"name": a} for a in pyramid.get("axes", "tczyx")]
    by_type = {"channel": "C", "time": "T"}
    letters = [by_type.get(axis.get("type", "")) or axis["name"].upper() for axis in axes]
    steps = [*level.get("coordinateTransformations", [])]
    steps += pyramid.get("coordinateTransformations", [])
    scales = [step["scale"][-1] for step in steps if "scale" in step]
    return Stack(
        axis_letters(letters, array.shape),
        array.shape,
        array.ndim - 2,
        lambda index: np.asarray(array[index]),
        tuple(c.get("label") or "" for c in attributes.get("omero", {}).get("channels", [])),
        micrometres(np.prod(scales), axes[-1].get("unit")) if scales else None,
        name=pyramid.get("name") or "",
    )
