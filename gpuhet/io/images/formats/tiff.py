"""TIFF, with the ImageJ, OME and MetaMorph dialects."""

import math
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from numpy.typing import NDArray

from gpuhet.core.errors import InputError
from gpuhet.io.images.formats.stack import Stack, micrometres

_TRUNCATED = "the file is truncated"


@contextmanager
def open_stacks(path: Path, describe: bool) -> Iterator[Sequence[Stack]]:
    """Open a TIFF's positions; with `describe`, also read channel names and the pixel size."""
    with tifffile.TiffFile(path) as tiff:
        _check_last_page(tiff)
        if tiff.is_ome and tiff.series[0].kind == "ome":
            stacks = [_series_stack(tiff, series) for series in tiff.series]
        elif len(tiff.pages) == 1 and not (tiff.is_imagej or tiff.is_stk or tiff.is_shaped):
            stacks = [_page_stack([tiff.pages.first])]
        else:
            stacks = [_only_stack(tiff)]
        yield _described(tiff, stacks) if describe else stacks


def _check_last_page(tiff: Any) -> None:
    """tifffile stops quietly at a page that lies past the end, which would shorten a z-stack."""
    if not len(tiff.pages):
        raise InputError(_TRUNCATED)
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    link = tiff.filehandle.read(tiff.tiff.offsetsize)
    if len(link) == tiff.tiff.offsetsize:
        (following,) = struct.unpack(tiff.tiff.offsetformat, link)
        if following >= tiff.filehandle.size:
            raise InputError(_TRUNCATED)


def _only_stack(tiff: Any) -> Stack:
    first = tiff.series[0]
    if first.size == first.keyframe.size:
        # Pages that were appended one at a time are a series each. Smaller ones are previews.
        alike = [series.keyframe for series in tiff.series if series.shape == first.shape]
        stack = _page_stack(alike)
    else:
        stack = _series_stack(tiff, first)
    imagej = tiff.imagej_metadata or {}
    if imagej.get("images", 1) * stack.size("Y") * stack.size("X") > math.prod(stack.shape):
        raise InputError(_TRUNCATED)
    if imagej.get("channels", 1) == stack.size("S") > 1 and "C" not in stack.axes:
        return replace(stack, axes=stack.axes.replace("S", "C"))
    return stack


def _decode(page: Any) -> NDArray[Any]:
    if page is None:
        raise InputError("a plane that its OME header lists is missing")
    handle = page.parent.filehandle
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) > handle.size:
        raise InputError(_TRUNCATED)
    handle.open()  # the other files of an OME set are closed between uses
    return np.asarray(page.asarray(maxworkers=1))


def _has_alpha(page: Any) -> bool:
    # Four measured channels are often saved as if they were RGBA, but not at 8 bits a sample.
    interleaved = page.axes.endswith("S") and page.samplesperpixel in (2, 4)
    return bool(interleaved and any(page.extrasamples) and page.dtype == np.uint8)


def _page_stack(pages: list[Any]) -> Stack:
    first = pages[0]
    shape = (len(pages), *first.shape)
    return Stack(
        f"Q{first.axes}", shape, 1, lambda index: _decode(pages[index[0]]), alpha=_has_alpha(first)
    )


def _series_stack(tiff: Any, series: Any) -> Stack:
    shape, page = tuple(series.shape), series.keyframe
    axes = re.sub("[^CTZSYX]", "Q", series.axes)
    outer = next(n for n in range(len(shape)) if math.prod(shape[n:]) == page.size)

    def read(index: tuple[int, ...]) -> NDArray[Any]:
        number = int(np.ravel_multi_index(index, shape[:outer])) if outer else 0
        if not series.is_truncated:
            return _decode(series[number]).reshape(shape[outer:])
        # ImageJ and MetaMorph may write one header for all planes, which then follow each other.
        if series.dataoffset + series.nbytes > tiff.filehandle.size:
            raise InputError(_TRUNCATED)
        start = series.dataoffset + number * page.nbytes
        pixels = tiff.filehandle.read_array(tiff.byteorder + page.dtype.char, page.size, start)
        return np.reshape(pixels, shape[outer:])

    own = {}
    here = [n for n, p in enumerate(series) if p and p.parent is tiff] if tiff.is_ome else []
    if tiff.is_ome and outer and len(here) < len(series):
        places = np.unravel_index(here or [len(series) - 1], shape[:outer])
        own = {a: int(at[0]) for a, at in zip(axes, places, strict=False) if (at == at[0]).all()}
    if tiff.is_ome and not here:
        own = {"position": 1}  # this position is wholly in another file
    return Stack(axes, shape, outer, read, alpha=_has_alpha(page), own=own)


def _described(tiff: Any, stacks: list[Stack]) -> list[Stack]:
    if tiff.is_ome and tiff.series[0].kind == "ome":
        images = ElementTree.fromstring(tiff.ome_metadata).findall("{*}Image/{*}Pixels")
        if len(images) != len(stacks):
            return stacks
        return [
            replace(
                stack,
                channel_names=tuple(c.get("Name", "") for c in image.findall("{*}Channel")),
                pixel_size=micrometres(
                    image.get("PhysicalSizeX"), image.get("PhysicalSizeXUnit", "µm")
                ),
            )
            for stack, image in zip(stacks, images, strict=True)
        ]
    names: tuple[str, ...] = ()
    size = None
    if tiff.is_imagej:
        per_unit = tiff.pages.first.resolution[0]
        size = micrometres(per_unit and 1 / per_unit, tiff.imagej_metadata.get("unit"))
        labels = tiff.imagej_metadata.get("Labels", ())
        if isinstance(labels, list) and stacks[0].size("C") > 1:
            names = tuple(label.partition("\n")[0] for label in labels[: stacks[0].size("C")])
    elif tiff.is_metaseries:
        plane = tiff.metaseries_metadata.get("PlaneInfo", {})
        names = (str(plane.get("_IllumSetting_", "")),)
        if plane.get("spatial-calibration-state"):
            size = micrometres(plane["spatial-calibration-x"], plane["spatial-calibration-units"])
    return [replace(stacks[0], channel_names=names, pixel_size=size)]
