"""OME-Zarr plates and images, in versions 0.1 to 0.5 of the specification."""

from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from gpuhet.core.errors import InputError, require
from gpuhet.core.wells import well_name
from gpuhet.io.images.formats.stack import Stack, is_transmitted, make_stack, micrometres


def open_group(path: Path) -> tuple[Any, dict[str, Any]]:
    """Return a group, and its attributes wherever this version keeps them."""
    group = require("zarr").open_group(path, mode="r")
    return group, group.attrs.get("ome", dict(group.attrs))


def plate_well(plate: dict[str, Any], well: dict[str, Any]) -> str:
    """A path such as B/03 names the well. One such as 1/2 may count from 0 or from 1."""
    row, _, column = str(well["path"]).partition("/")
    if row.isdecimal() and column.isdecimal():
        row, column = (_numbered_from_one(plate, well, axis) for axis in ("row", "column"))
    return well_name(row, column) or str(well["path"])


def _numbered_from_one(plate: dict[str, Any], well: dict[str, Any], axis: str) -> str:
    """Return a well's row or column from its index, which counts along the plate's list of them."""
    index = well.get(f"{axis}Index", well.get(f"{axis}_index"))
    names = [str(entry["name"]) for entry in plate.get(f"{axis}s", [])]
    if index is not None and names and not names[index].isdecimal():
        return str(names[index])
    if index is None or (names and int(names[index]) - index not in (0, 1)):
        raise InputError(f"it does not say whether its well {well['path']} counts from 0 or from 1")
    return str(index + 1)


def well_images(path: Path) -> list[str]:
    """Return the images that a well lists. Some writers leave the list out."""
    if not (well := open_group(path)[1].get("well")):
        return sorted(entry.name for entry in path.iterdir() if entry.is_dir())
    if len({image.get("acquisition") for image in well["images"]}) > 1:
        raise InputError("it holds several acquisitions, which would count the same cells twice")
    return [str(image["path"]) for image in well["images"]]


def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open an image at full resolution, or the several that bioformats2raw made of one file."""
    group, attributes = open_group(path)
    names = [] if "multiscales" in attributes else filter(str.isdecimal, group.group_keys())
    images = [path / name for name in sorted(names, key=int)] or [path]
    yield {n: _stack(image) for n, image in enumerate(images) if series in (None, n)}


@lru_cache(maxsize=2)
def _transmitted_names(header: Path, modified: int) -> set[str | None]:
    """The channels of transmitted light in the OME-XML that a converter kept."""
    channels = ElementTree.parse(header).iterfind(".//{*}Channel")
    return {channel.get("Name") for channel in channels if is_transmitted(channel.attrib)}


def _stack(path: Path) -> Stack:
    group, attributes = open_group(path)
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
    size = micrometres(np.prod(scales), axes[-1].get("unit")) if scales else None
    shifts = [step["translation"][-2:] for step in steps[:2] if "translation" in step and scales]
    names = tuple(c.get("label") or "" for c in attributes.get("omero", {}).get("channels", []))
    headers = (folder / "OME/METADATA.ome.xml" for folder in path.parents[:3])
    unstained = [
        _transmitted_names(file, file.stat().st_mtime_ns) for file in headers if file.exists()
    ]
    return make_stack(
        list(zip(letters, array.shape, strict=True)),
        array.ndim - 2,
        lambda index: np.asarray(array[index]),
        channel_names=names,
        transmitted=tuple(name in unstained[0] for name in names if unstained),
        pixel_size=size,
        origins=[(y / scales[0], x / scales[0]) for y, x in shifts],
        name=pyramid.get("name") or "",
    )
