"""TIFF, with the ImageJ, OME, Micro-Manager and MetaMorph dialects."""

import math
import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from gpuhet.core.errors import InputError
from gpuhet.io.images.formats.ome_xml import OmeHeader
from gpuhet.io.images.formats.stack import Stack, axis_letters, micrometres

_TRUNCATED = "the file is truncated"
# What Fiji writes on a slice that nobody named: "c:1/2 - exp.lif", or the file that it came from.
_SLICE_LABEL = re.compile(r"\b[czt]:\d+|\.(?:tiff?|png|nd2|czi|lif|lsm)\b|^C\d+-", re.I)
_OME_FILE_NAME = re.compile(r'FileName="([^"]*)"')


@contextmanager
def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open a TIFF's series."""
    with ExitStack() as files:
        tiff = files.enter_context(_open(path))
        _check_last_page(tiff)
        stacks = _ome_stacks(tiff, path, series, files) if tiff.is_ome else {}
        if not stacks:
            stacks = dict(enumerate(_plain_stacks(tiff)))
            if series is None:
                stacks[0] = _described(tiff, stacks[0], path)
        yield stacks


def _open(path: Path, omexml: str | None = None) -> Any:
    # As a Micro-Manager stack, every file would show the stage positions of all the others.
    return tifffile.TiffFile(path, omexml=omexml, is_mmstack=False)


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


def _ome_stacks(tiff: Any, path: Path, series: int | None, files: ExitStack) -> dict[int, Stack]:
    """Return the OME series that have planes in this file; none if its header is of no use."""
    xml = tiff.ome_metadata
    if series is not None and "BinaryOnly" not in xml and len(set(_OME_FILE_NAME.findall(xml))) < 2:
        is_ome = tiff.series[0].kind == "ome"
        return {series: _ome_stack(tiff, tiff.series[series])} if is_ome else {}
    try:
        header = OmeHeader(xml)
    except SyntaxError:
        return {}  # as tifffile does, which then goes by the ImageJ header or the pages
    uuid, elsewhere = header.uuid, header.kept_in and path.with_name(Path(header.kept_in).name)
    if elsewhere and elsewhere.exists():
        header = _shared_header(elsewhere, elsewhere.stat().st_mtime_ns)
    numbers = header.series_in(path.name, uuid)
    has_siblings = len(numbers) < len(header.images)
    if numbers and (has_siblings or elsewhere):
        # With the whole header, tifffile would open every file of the experiment.
        tiff = files.enter_context(_open(path, header.only(numbers, uuid)))
    if tiff.series[0].kind != "ome":
        return {}
    if len(tiff.series) != len(numbers):
        raise InputError(f"only {len(tiff.series)} of its {len(numbers)} series can be read")
    return {
        number: header.describe(replace(_ome_stack(tiff, pages), has_siblings=has_siblings), number)
        for number, pages in zip(numbers, tiff.series, strict=True)
        if series in (None, number)
    }


@lru_cache(maxsize=2)
def _shared_header(path: Path, modified: int) -> OmeHeader:
    """Parse the header of a whole set once, for as long as its file is not `modified`."""
    if path.suffix.lower() in (".ome", ".xml"):
        return OmeHeader(path.read_bytes())
    with _open(path) as tiff:
        return OmeHeader(tiff.ome_metadata)


def _ome_stack(tiff: Any, series: Any) -> Stack:
    stack = _series_stack(tiff, series)
    here = [number for number, page in enumerate(series) if page and page.parent is tiff]
    if not here or len(here) == len(series) or not stack.outer:
        return stack
    places = np.unravel_index(here, stack.shape[: stack.outer])
    held = {a: int(at[0]) for a, at in zip(stack.axes, places, strict=False) if np.ptp(at) == 0}
    return replace(stack, held=held, continued=here[0] > 0)


def _plain_stacks(tiff: Any) -> list[Stack]:
    if len(tiff.pages) == 1 and not (tiff.is_imagej or tiff.is_stk or tiff.is_shaped):
        return [_page_stack([tiff.pages.first])]
    stacks = []
    # Pages that were appended one at a time are a series each, and belong together if alike.
    single_pages = defaultdict(list)
    for series in tiff.series:
        if series.is_multifile and set("PMR").intersection(series.axes):
            raise InputError(
                "its stage positions are spread over several files, with no OME header"
            )
        if series.size == series.keyframe.size:
            single_pages[series.keyframe.shape, series.dtype].append(series.keyframe)
        else:
            stacks.append((series.keyframe.offset, _series_stack(tiff, series)))
    stacks += [(pages[0].offset, _page_stack(pages)) for pages in single_pages.values()]
    first, *others = (stack for _, stack in sorted(stacks, key=lambda entry: entry[0]))
    return [_checked_with_imagej(tiff, first) if tiff.is_imagej else first, *others]


def _checked_with_imagej(tiff: Any, stack: Stack) -> Stack:
    imagej = tiff.imagej_metadata
    planes = math.prod(stack.shape) // (stack.size("Y") * stack.size("X"))
    if imagej.get("images", 1) > planes:
        raise InputError(_TRUNCATED)
    if tiff.is_micromanager and len(tiff.pages) > planes:
        raise InputError(f"it has {len(tiff.pages)} pages, but its header describes {planes}")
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
    return Stack(
        f"Q{first.axes}",
        (len(pages), *first.shape),
        1,
        lambda index: _decode(pages[index[0]]),
        alpha=_has_alpha(first),
        preview=first.is_reduced,
    )


def _series_stack(tiff: Any, series: Any) -> Stack:
    shape, page = tuple(series.shape), series.keyframe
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

    axes = axis_letters(series.axes, shape)
    alpha, preview = _has_alpha(page), page.is_reduced
    return Stack(axes, shape, outer, read, alpha=alpha, name=series.name, preview=preview)


def _described(tiff: Any, stack: Stack, path: Path) -> Stack:
    """Add the channel names and pixel size that ImageJ or MetaMorph wrote."""
    names: tuple[str, ...] = ()
    size = None
    if tiff.is_imagej:
        per_unit = tiff.pages.first.resolution[0]
        size = micrometres(per_unit and 1 / per_unit, tiff.imagej_metadata.get("unit"))
        labels = tiff.imagej_metadata.get("Labels", ())
        if isinstance(labels, list) and stack.size("C") > 1:
            names = tuple(label.partition("\n")[0] for label in labels[: stack.size("C")])
        if any(map(_SLICE_LABEL.search, names)) or all(path.stem in name for name in names):
            names = ()
    elif tiff.is_metaseries:
        plane = tiff.metaseries_metadata.get("PlaneInfo", {})
        names = (str(plane.get("_IllumSetting_", "")),)
        if plane.get("spatial-calibration-state"):
            size = micrometres(plane["spatial-calibration-x"], plane["spatial-calibration-units"])
    return replace(stack, channel_names=names, pixel_size=size)
