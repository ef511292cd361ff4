"""OME-Zarr plates and images, in versions 0.1 to 0.5 of the specification."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gpuhet.core.errors import InputError
from gpuhet.core.extras import require
from gpuhet.io.images.formats.stack import Stack, micrometres


def _open(path: Path) -> tuple[Any, dict[str, Any]]:
    group = require("zarr").open_group(path, mode="r")
    attributes = dict(group.attrs)
    return group, attributes.get("ome", attributes)


def plate_contents(path: Path) -> tuple[str | None, list[str]]:
    """Return a store's plate name, and its wells' paths. A single image has no wells."""
    plate = _open(path)[1].get("plate", {})
    return plate.get("name"), [well["path"] for well in plate.get("wells", [])]


def well_images(path: Path) -> list[str]:
    """Return the paths of a well's fields."""
    group, attributes = _open(path)
    if "well" not in attributes:  # some writers leave the list out
        return sorted(group.group_keys())
    images = attributes["well"]["images"]
    if len({image.get("acquisition") for image in images}) > 1:
        raise InputError("it holds several acquisitions, which would count the same cells twice")
    return [str(image["path"]) for image in images]


@contextmanager
def open_stacks(path: Path, describe: bool) -> Iterator[Sequence[Stack]]:
    """Open an image at full resolution. Its description costs nothing more, so is always read."""
    group, attributes = _open(path)
    if "bioformats2raw.layout" in attributes and "multiscales" not in attributes:
        numbers = sorted(int(name) for name in group.group_keys() if name.isdecimal())
        yield [_stack(*_open(path / str(number))) for number in numbers]
    else:
        yield [_stack(group, attributes)]


def _stack(group: Any, attributes: dict[str, Any]) -> Stack:
    if "multiscales" not in attributes:
        raise InputError("it is not an OME-Zarr image")
    pyramid = attributes["multiscales"][0]
    level = pyramid["datasets"][0]
    array = group[str(level["path"])]
    axes = [a if isinstance(a, dict) else {"name": a} for a in pyramid.get("axes", "tczyx")]
    letters = "".join(
        {"channel": "C", "time": "T"}.get(axis.get("type", ""))
        or (axis["name"].upper() if axis["name"].upper() in tuple("TCZYX") else "Q")
        for axis in axes
    )
    steps = [*level.get("coordinateTransformations", [])]
    steps += pyramid.get("coordinateTransformations", [])
    scales = [step["scale"][-1] for step in steps if "scale" in step]
    size = micrometres(np.prod(scales), axes[-1].get("unit")) if scales else None
    names = tuple(c.get("label") or "" for c in attributes.get("omero", {}).get("channels", []))
    return Stack(letters, array.shape, array.ndim - 2, lambda i: np.asarray(array[i]), names, size)
