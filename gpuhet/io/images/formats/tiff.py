"""TIFF, with the ImageJ, OME, Micro-Manager and MetaMorph dialects."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tifffile
from numpy.typing import NDArray

from gpuhet.core.errors import InputError
from gpuhet.io.images.formats.ome_xml import OmeHeader
from gpuhet.io.images.formats.stack import TRANSMITTED, Stack, make_stack, micrometres

_TRUNCATED = "the file is truncated"
# What Fiji writes on a slice that nobody named: "c:1/2 - exp.lif", or the file that it came from.
_SLICE_LABEL = re.compile(r"\b[czt]:\d+|\.(?:tiff?|png|nd2|czi|lif|lsm)\b|^C\d+-", re.I)
_OME_FILE_NAME = re.compile(r'FileName="([^"]*)"')
_MICRO_MANAGER = 51123  # the tag with its notes on a plane
# As a Micro-Manager stack, every file would show the stage positions of all the others.
_open: Any = partial(tifffile.TiffFile, is_mmstack=False)


def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open a TIFF's series."""
    with ExitStack() as files:
        tiff = files.enter_context(_open(path))
        _check_last_page(tiff)
        stacks = _ome_stacks(tiff, path, series, files) if tiff.is_ome else {}
        yield stacks or dict(enumerate(_plain_stacks(tiff, path, series is None)))


def _check_last_page(tiff: Any) -> None:
    """tifffile stops quietly at a page that lies past the end, which would shorten a z-stack."""
    if len(tiff.pages):
        tiff.filehandle.seek(tiff.pages.next_page_offset)
        link = tiff.filehandle.read(tiff.tiff.offsetsize)
        order: Literal["big", "little"] = "big" if tiff.byteorder == ">" else "little"
        if int.from_bytes(link, order) < tiff.filehandle.size:
            return
    raise InputError(_TRUNCATED)


def _ome_stacks(tiff: Any, path: Path, series: int | None, files: ExitStack) -> dict[int, Stack]:
    """Return the OME series that have planes in this file; none if its header is of no use."""
    xml = tiff.ome_metadata
    is_simple = not ("BinaryOnly" in xml or 'PlaneCount="0"' in xml)
    if series is not None and is_simple and len(set(_OME_FILE_NAME.findall(xml))) < 2:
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
    if numbers and (has_siblings or not is_simple):
        # With the whole header, tifffile would open every file of the experiment.
        tiff = files.enter_context(_open(path, omexml=header.only(numbers, uuid)))
    if tiff.series[0].kind != "ome":
        return {}
    if len(tiff.series) != len(numbers):
        raise InputError(f"only {len(tiff.series)} of its {len(numbers)} series can be read")
    stacks = {}
    for number, pages in zip(numbers, tiff.series, strict=True):
        if series in (None, number):
            stack = header.describe(_ome_stack(tiff, pages), number)
            if tiff.is_micromanager and series is None:
                stack = replace(stack, transmitted=_transmitted_by_shutter(pages, stack))
            stacks[number] = replace(stack, has_siblings=has_siblings)
    return stacks


def _transmitted_by_shutter(pages: Any, stack: Stack) -> tuple[bool, ...]:
    """Micro-Manager notes on each plane the shutter that let the light through."""
    step = math.prod(stack.shape[stack.axes.find("C") + 1 : stack.outer])
    firsts = [pages[channel * step * ("C" in stack.axes)] for channel in range(stack.size("C"))]
    notes: Any = [page.aspage().tags.valueof(_MICRO_MANAGER, {}) if page else {} for page in firsts]
    return tuple(bool(TRANSMITTED.search(str(note.get("Core-Shutter")))) for note in notes)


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
    if len(here) in (0, len(series)):
        return stack
    outer = stack.shape[: stack.outer]
    places = zip(stack.axes, np.unravel_index(here, outer), strict=False)
    fixed = {axis: int(at[0]) for axis, at in places if np.ptp(at) == 0}
    missing = np.reshape([page is None for page in series], outer)
    return replace(stack, fixed=fixed, continued=any(series[: here[0]]), missing=missing)


def _plain_stacks(tiff: Any, path: Path, describe: bool) -> list[Stack]:
    if len(tiff.pages) == 1 and not (describe or tiff.is_imagej or tiff.is_stk or tiff.is_shaped):
        return [_page_stack([tiff.pages.first])]  # the usual case, a fifth faster without series
    stacks = {}  # by where they start
    # Pages that were appended one at a time are a series each, and belong together if alike.
    single_pages = defaultdict(list)
    for series in tiff.series:
        if series.is_multifile and set("PMR").intersection(series.axes):
            raise InputError("its positions are spread over several files, with no OME header")
        if series.size == series.keyframe.size:
            single_pages[series.keyframe.shape, series.dtype].append(series.keyframe)
        else:
            stacks[series.keyframe.offset] = _series_stack(tiff, series)
    stacks |= {pages[0].offset: _page_stack(pages) for pages in single_pages.values()}
    first, *others = (stacks[offset] for offset in sorted(stacks))
    first = _from_imagej(tiff, first, path) if tiff.is_imagej else first
    return [_described(tiff, first) if describe else first, *others]


def _from_imagej(tiff: Any, stack: Stack, path: Path) -> Stack:
    """Check a stack against its ImageJ header, and add the channels and pixel size from there."""
    imagej = tiff.imagej_metadata
    planes = math.prod(stack.shape) // (stack.size("Y") * stack.size("X"))
    if imagej.get("images", 1) > planes:
        raise InputError(_TRUNCATED)
    if tiff.is_micromanager and len(tiff.pages) > planes:
        raise InputError(f"it has {len(tiff.pages)} pages, but its header describes {planes}")
    if imagej.get("channels", 1) == stack.size("S") > 1 and "C" not in stack.axes:
        stack = replace(stack, axes=stack.axes.replace("S", "C"))
    labels, per_unit = imagej.get("Labels"), tiff.pages.first.resolution[0]
    labels = labels[: stack.size("C")] if isinstance(labels, list) and "C" in stack.axes else []
    names = tuple(label.partition("\n")[0] for label in labels)
    if any(map(_SLICE_LABEL.search, names)) or all(path.stem in name for name in names):
        names = ()
    size = micrometres(per_unit and 1 / per_unit, imagej.get("unit"))
    return replace(stack, channel_names=names, pixel_size=size)


def _decode(page: Any) -> NDArray[Any]:
    handle = page.parent.filehandle
    if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False))) > handle.size:
        raise InputError(_TRUNCATED)
    handle.open()  # the other files of an OME set are closed between uses
    return np.asarray(page.asarray(maxworkers=1))


def _about(page: Any) -> dict[str, Any]:
    # Four measured channels are often saved as if they were RGBA, but not at 8 bits a sample.
    interleaved = page.axes.endswith("S") and page.samplesperpixel in (2, 4)
    alpha = bool(interleaved and any(page.extrasamples) and page.dtype == np.uint8)
    return {"alpha": alpha, "preview": page.is_reduced}


def _page_stack(pages: list[Any]) -> Stack:
    axes, shape = f"Q{pages[0].axes}", (len(pages), *pages[0].shape)
    return Stack(axes, shape, 1, lambda index: _decode(pages[index[0]]), **_about(pages[0]))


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

    sizes = list(zip(series.axes, shape, strict=True))
    return make_stack(sizes, outer, read, name=series.name, **_about(page))


def _described(tiff: Any, stack: Stack) -> Stack:
    """Add the channel and pixel size that MetaMorph or Micro-Manager wrote on a single plane."""
    if tiff.is_metaseries:
        tags = tiff.metaseries_metadata.get("PlaneInfo", {})
        unit = tags.get("spatial-calibration-state") and tags["spatial-calibration-units"]
        size = micrometres(tags.get("spatial-calibration-x"), unit)
        return replace(stack, channel_names=(str(tags.get("_IllumSetting_", "")),), pixel_size=size)
    if len(tiff.pages) == 1 and (tags := tiff.pages.first.tags.valueof(_MICRO_MANAGER)):
        names, size = (tags.get("Channel", ""),), tags.get("PixelSizeUm") or stack.pixel_size
        transmitted = _transmitted_by_shutter(tiff.pages, stack)
        return replace(stack, channel_names=names, transmitted=transmitted, pixel_size=size)
    return stack
