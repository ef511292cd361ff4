"""The series inside files: which of them are fields, and of which well and site."""

import heapq
import math
import os
import re
from collections import Counter

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed, tidy
from gpuhet.io.images import layouts
from gpuhet.io.images.fields import Placed, by_plate_and_channel
from gpuhet.io.images.formats.stack import Stack
from gpuhet.io.images.headers import Headers

_PICTURE = re.compile(r"thumb|\b(?:label|macro|overview|preview|prescan)(?:\b|_)", re.IGNORECASE)
# What Leica's software adds to the name of a series that it has processed.
_PROCESSED = re.compile(
    r"[-_ ](?:merg|lng|icc|[ls]vcc|processed|max|mip|proj|crop|decon|copy)[\w ]*$", re.IGNORECASE
)
_MAX_SUSPECTS = 200  # so few headers are read within a tenth of a second
_ROOM_FOR_TWO = 1.8  # times the bytes of the smallest file; less than 2, as they share a header
_PYRAMID_STEP = 1.9  # times narrower, at least: levels halve, and round up
_THUMBNAIL_STEP = 4  # times narrower, at least, for a series of other proportions


def open_positions(placed: list[Placed], headers: Headers) -> list[Placed]:
    """Return an entry for each stage position. Many files of one plane are told from a sample."""
    opened = []
    for (_, _, channel), images in by_plate_and_channel(placed).items():
        budget = math.ceil(_MAX_SUSPECTS * len(images) / len(placed))
        if channel and _are_single_images(images, headers, budget):
            opened += images
        else:
            opened += [position for image in images for position in _positions(image, headers)]
    return opened


def _are_single_images(images: list[Placed], headers: Headers, budget: int) -> bool:
    """Tell from the first, the last and the largest file, and some that have room for two."""
    if layouts.is_microscope_file(images[0].path):
        return False
    root = os.fspath(headers.root)
    sizes = [_size(f"{root}/{image.path}") for image in images]
    largest, *others = heapq.nlargest(budget, range(len(images)), key=sizes.__getitem__)
    large = _ROOM_FOR_TWO * min(sizes)
    suspects = [images[largest], *(images[n] for n in others if sizes[n] >= large)]
    samples = [*headers.sample(images), *headers.readable(suspects)]
    side = _side_series(samples[0]) if samples else {}
    for stacks in samples:
        if _side_series(stacks) != side or stacks.keys() - side.keys() != {0}:
            return False
        says_more = stacks[0].has_siblings or (stacks[0].well and not images[0].on_plate)
        if says_more or any(stacks[0].size(axis) > 1 for axis in {*"TP"} - stacks[0].fixed.keys()):
            return False
    headers.skipped |= {f"{i.path}, series {n + 1}": side[n] for n in side for i in images}
    return True


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116 (twice as fast)
    except OSError:
        return 0  # its field fails when it is read


def _side_series(stacks: dict[int, Stack]) -> dict[int, str]:
    """Return why each series that is not a field is none."""
    reasons = {number: stack.scan for number, stack in stacks.items() if stack.scan}
    unmarked = [s for s in stacks.values() if not (s.scan or s.preview or _PICTURE.search(s.name))]
    if not (measured := [stack for stack in unmarked if not stack.is_picture] or unmarked):
        return reasons
    largest = max(measured, key=lambda stack: stack.size("X"))
    shapes, names = {stack.shape for stack in measured}, {stack.name for stack in stacks.values()}
    for number, stack in stacks.items():
        if stack.well or stack.scan:
            continue
        if stack.shape not in shapes or stack.name.lower().startswith("thumb"):
            reasons[number] = "a thumbnail, label or overview"
        elif _is_shrunk(stack, largest):
            reasons[number] = "a reduced copy of another series"
        elif (original := _PROCESSED.sub("", stack.name)) != stack.name and original in names:
            reasons[number] = "a processed copy of another series"
    return reasons


def _is_shrunk(stack: Stack, full: Stack) -> bool:
    """Whether a series is a thumbnail of `full`, or a level of its pyramid."""
    factor = full.size("X") / stack.size("X")
    proportional = abs(full.size("Y") / factor - stack.size("Y")) <= 2
    # A copy spans the same area, or repeats the pixel size. Another zoom is another field.
    coarser = stack.pixel_size / full.pixel_size if stack.pixel_size and full.pixel_size else 1
    is_copy = any(math.isclose(coarser, ratio, rel_tol=0.05) for ratio in (factor, 1))
    return is_copy and factor >= (_PYRAMID_STEP if proportional else _THUMBNAIL_STEP)


def _positions(image: Placed, headers: Headers) -> list[Placed]:
    if image.plane is not None or image.problem:
        return [image]
    stacks = headers.read(image.path, image.pages)
    if isinstance(stacks, str):
        return [image._replace(problem=stacks)]
    side = _side_series(stacks)
    headers.skipped |= {f"{image.path}, series {n + 1}": reason for n, reason in side.items()}
    positions, extra = {}, 0  # each one's stack; its site counts through the file or its OME set
    for series, stack in stacks.items():
        if series in side:
            extra -= 1
        elif stack.continued and not (image.channel and stack.fixed):
            headers.skipped[image.path] = "read through the first file of its OME set"
        else:
            tiles = stack.size("P")
            here = image._replace(series=series, time=stack.time or image.time)
            for tile in range(tiles):
                site = series + extra + tile + 1 if image.site is None else image.site
                positions[here._replace(site=site, tile=tile if tiles > 1 else None)] = stack
            extra += tiles - 1
    wells = wells_of(list(positions.values()), image.path, in_one_well=image.on_plate)
    if wells and not image.on_plate:
        return _in_wells(image, positions, wells)
    if len(names := dict(wells)) > 1:
        raise InputError(
            f"{image.path} is named for well {image.well}, but its positions are in wells "
            f"{listed(names, 4)}. To go by the positions, give a pattern without {{well}}, such as "
            "'{plate}.*'. A file list can place each series."
        )
    if len(positions) > 1 and image.site is not None:
        raise InputError(
            f"{image.path} is given as site {image.site}, but holds {len(positions)} positions. "
            "Leave {site} out of the pattern, or name each in a file list's Series_ columns."
        )
    if any(stack.time for stack in positions.values()):
        return [position._replace(site=stack.site) for position, stack in positions.items()]
    return list(positions) if image.on_plate else _in_samples(positions, headers.notes)


def wells_of(stacks: list[Stack], path: str, *, in_one_well: bool) -> layouts.Sites:
    """Return each position's well and site, if the file's plate or every name gives one."""
    if any(stack.well for stack in stacks):
        if not all(stack.well for stack in stacks):
            raise InputError(f"{path} puts some of its series in wells, and others in none.")
        return [(stack.well or "", stack.site) for stack in stacks]
    if len(stacks) == 1 and not stacks[0].has_siblings:
        return []
    return layouts.wells_in_names([stack.name for stack in stacks], in_one_well=in_one_well)


def _in_wells(image: Placed, positions: dict[Placed, Stack], wells: layouts.Sites) -> list[Placed]:
    """Place the positions of a file whose name gives no well. One of several wells is a plate."""
    folder = image.folder or layouts.read_folder(image.path.rpartition("/")[0], wells[0][0])[0]
    name = image.well.rpartition("/")[2] if len(dict(wells)) > 1 else ""
    numbered = {(*w, p.time) for w, p in zip(wells, positions, strict=True) if w[1] is not None}
    counts: Counter[object] = Counter()
    placed = []
    for (position, stack), (well, site) in zip(positions.items(), wells, strict=True):
        counts[well, position.time] += 1
        site = site if len(numbered) == len(wells) else counts[well, position.time]
        position = position._replace(well=well, site=site if image.site is None else image.site)
        plate = image.plate or tidy(stack.plate) or name
        placed.append(position._replace(folder="" if image.plate else folder, plate=plate))
    return placed


def _in_samples(positions: dict[Placed, Stack], notes: list[str]) -> list[Placed]:
    """Off a plate, positions with names of their own ("wt 1") are kept apart. Others are sites."""
    names = {position: layouts.without_count(stack.name) for position, stack in positions.items()}
    if len(set(names.values())) > 1:
        return [p._replace(well=f"{p.well}/{name}".strip("/")) for p, name in names.items()]
    if len(positions) > 1:
        notes.append("The positions in a file name no wells, and are one sample's sites.")
    return list(positions)
