"""The series inside files: which of them are fields, and of which well and site."""

import heapq
import math
import os
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed, tidy
from gpuhet.core.wells import well_name
from gpuhet.io.images.fields import Placed, Skipped, by_plate_and_channel
from gpuhet.io.images.formats.stack import Stack
from gpuhet.io.images.guess.placing import read_folder
from gpuhet.io.images.headers import Headers
from gpuhet.io.images.layouts import is_microscope_file

_PICTURE = re.compile(r"thumb|\b(?:label|macro|overview|preview|prescan)(?:\b|_)", re.IGNORECASE)
# What Leica's software adds to the name of a series that it has processed.
_PROCESSED = re.compile(
    r"[-_ ](?:merg|lng|icc|[ls]vcc|processed|max|mip|proj|crop|decon|copy)[\w ]*$", re.IGNORECASE
)
_WELL = r"(?:well[-_ ]?)?(?P<row>[A-Z]{1,2})[-_/ ]?(?P<column>\d{1,2})"
_SITE = r"(?:[-_ ,/#.:]+(?:site|field|fld|pos|position|point|region|[sfpr])?[-_ #]*(?P<site>\d+))?"
_WELL_NAMES = [
    re.compile(regex, re.IGNORECASE)
    for regex in (
        rf"(?:P|TR)(?P<site>\d+)-{_WELL}",  # ZEN: P3-B2
        rf"(?:.*?/)??{_WELL}{_SITE}",  # B2, B02_0001, B2-Site_0; Leica's TileScan 1/B/2/R1
        rf".*(?=\bwell){_WELL}{_SITE}(?: \(.*\))?",  # Bio-Formats: Well B2, Field 1 (Spot 1)
        rf".*_MMStack_{_WELL}{_SITE}",
    )
]
# The end of a name that only counts: Pos3, Series003, "exp.nd2 (series 2)", "wt_2", "wt002".
_COUNTER = re.compile(
    r"(?:[-_ #/(:]*(?<![a-z])(?:\d+-)?(?:image|series|pos|position|site|field|scene|scanregion"
    r"|region|tile|tilescan|point|xy|tr|[prsf])[-_ #:]*\d+(?:[-_]\d+)*\)?)+$"
    r"|(?:^|[-_ #:]+|(?<!\d)(?=0))\d+$",
    re.IGNORECASE,
)
_MAX_SUSPECTS = 200  # so few headers are read within a tenth of a second
_ROOM_FOR_TWO = 1.8  # times the bytes of the smallest file; less than 2, as they share a header
_PYRAMID_STEP = 1.9  # times narrower, at least: levels halve, and round up
_THUMBNAIL_STEP = 4  # times narrower, at least, for a series of other proportions


class _Position(NamedTuple):
    series: int
    tile: int | None
    number: int  # from 1, among all the positions of the file or its OME set
    stack: Stack


def open_positions(
    placed: list[Placed], headers: Headers, skipped: list[Skipped], notes: list[str]
) -> list[Placed]:
    """Return an entry for each stage position. Many files of one plane are told from a sample."""
    opened = []
    for (_, _, channel), images in by_plate_and_channel(placed).items():
        samples = []
        if channel:
            budget = math.ceil(_MAX_SUSPECTS * len(images) / len(placed))
            suspects = _may_hold_more(images, headers.root, budget)
            described = (headers.read(image.path, image.pages) for image in suspects)
            samples = headers.sample(images) + [s for s in described if not isinstance(s, str)]
        side = [_side_series(stacks) for stacks in samples] or [{}]
        alike = all(reasons == side[0] for reasons in side)
        if channel and alike and all(_is_one_image(stacks, images[0]) for stacks in samples):
            opened += images
            for number, reason in side[0].items():
                skipped += [(f"{image.path}, series {number + 1}", reason) for image in images]
        else:
            opened += [p for image in images for p in _positions(image, headers, skipped, notes)]
    return opened


def _may_hold_more(images: list[Placed], root: Path, budget: int) -> list[Placed]:
    """Return the largest file of a group, and up to `budget` that have room for two images."""
    if is_microscope_file(images[0].path):
        return images
    sizes = [_size(root, image.path) for image in images]
    first, *others = heapq.nlargest(budget, range(len(images)), key=sizes.__getitem__)
    large = _ROOM_FOR_TWO * min(sizes)
    return [images[first], *(images[n] for n in others if sizes[n] >= large)]


def _size(root: Path, path: str) -> int:
    try:
        return os.stat(os.path.join(root, path)).st_size  # noqa: PTH116, PTH118 (twice as fast)
    except OSError:
        return 0  # its field fails when it is read


def _is_one_image(stacks: dict[int, Stack], image: Placed) -> bool:
    if stacks.keys() - _side_series(stacks).keys() != {0}:
        return False
    first = stacks[0]
    says_more = first.has_siblings or (first.well is not None and not image.on_plate)
    return first.size_here("T") == first.size("P") == 1 and not says_more


def _side_series(stacks: dict[int, Stack]) -> dict[int, str]:
    """Return why each series that is not a field is none."""
    if len(stacks) == 1:
        return {}
    unmarked = [s for s in stacks.values() if not (s.preview or _PICTURE.search(s.name))]
    measured = [stack for stack in unmarked if not stack.is_picture] or unmarked
    if not measured:
        return {}
    largest = max(measured, key=lambda stack: stack.size("X"))
    shapes, names = {stack.shape for stack in measured}, {stack.name for stack in stacks.values()}
    reasons = {}
    for number, stack in stacks.items():
        if stack.well is not None:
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
    if factor < (_PYRAMID_STEP if proportional else _THUMBNAIL_STEP):
        return False
    if not (stack.pixel_size and full.pixel_size):
        return True
    # A copy spans the same area, or repeats the pixel size. Another zoom is another field.
    coarser = stack.pixel_size / full.pixel_size
    return any(math.isclose(coarser, ratio, rel_tol=0.05) for ratio in (factor, 1))


def _positions(
    image: Placed, headers: Headers, skipped: list[Skipped], notes: list[str]
) -> list[Placed]:
    if image.plane is not None or image.problem:
        return [image]
    stacks = headers.read(image.path, image.pages)
    if isinstance(stacks, str):
        return [image._replace(problem=stacks)]
    side = _side_series(stacks)
    skipped += [(f"{image.path}, series {number + 1}", reason) for number, reason in side.items()]
    positions, extra = [], 0
    for series, stack in stacks.items():
        if series in side:
            extra -= 1
        elif not stack.continued or (image.channel and stack.held):
            tiles = stack.size("P")
            positions += [
                _Position(series, tile if tiles > 1 else None, series + extra + tile + 1, stack)
                for tile in range(tiles)
            ]
            extra += tiles - 1
    if not positions:
        skipped.append((image.path, "read through the first file of its OME set"))
        return []
    wells = _wells(positions, image)
    if image.on_plate and len({well for well, _ in wells}) > 1:
        raise InputError(
            f"{image.path} is named for well {image.well}, but its positions are in wells "
            f"{listed(dict.fromkeys(well for well, _ in wells), 4)}. To go by the positions, give "
            "a pattern without {well}, such as '{plate}.*'. A file list can place each series."
        )
    if wells and not image.on_plate:
        return _in_wells(image, positions, wells)
    return _in_samples(image, positions, notes)


def _wells(positions: list[_Position], image: Placed) -> list[tuple[str, int | None]]:
    """Return each position's well and site, if the file's plate or every name gives one."""
    stacks = [position.stack for position in positions]
    if any(stack.well for stack in stacks):
        if not all(stack.well for stack in stacks):
            raise InputError(f"{image.path} puts some of its series in wells, and others in none.")
        return [(stack.well or "", stack.site) for stack in stacks]
    return wells_in_names(stacks, in_one_well=image.on_plate)


def wells_in_names(stacks: list[Stack], *, in_one_well: bool) -> list[tuple[str, int | None]]:
    """Return the well and site that each series' name gives; none unless they all give one."""
    if len(stacks) == 1 and not stacks[0].has_siblings:
        return []
    # P1, P2 count positions. So do F1, F2 in a file that is named for its well.
    counting = "PRSTF" if in_one_well else "PRST"
    wells: list[tuple[str, int | None]] = []
    are_counts = True
    for stack in stacks:
        matches = filter(None, (regex.fullmatch(stack.name.strip()) for regex in _WELL_NAMES))
        named = next((m for m in matches if well_name(m["row"], m["column"])), None)
        if named is None:
            return []
        well = well_name(named["row"], named["column"]) or ""
        wells.append((well, int(named["site"]) if named["site"] else None))
        are_counts &= well[0] in counting and not named["site"] and "well" not in stack.name.lower()
    return [] if are_counts else wells


def _in_wells(
    image: Placed, positions: list[_Position], wells: list[tuple[str, int | None]]
) -> list[Placed]:
    """Place the positions of a file whose name gives no well. One of several wells is a plate."""
    folder = image.folder or read_folder(image.path.rpartition("/")[0], wells[0][0])[0]
    name = image.well.rpartition("/")[2] if len({well for well, _ in wells}) > 1 else ""
    is_numbered = len(set(wells)) == len(wells) and all(site is not None for _, site in wells)
    counts: Counter[str] = Counter()
    placed = []
    for position, (well, site) in zip(positions, wells, strict=True):
        counts[well] += 1
        site_in_file = site if is_numbered else counts[well]
        placed.append(
            image._replace(
                folder="" if image.plate else folder,
                plate=image.plate or tidy(position.stack.plate) or name,
                well=well,
                on_plate=True,
                site=site_in_file if image.site is None else image.site,
                series=position.series,
                tile=position.tile,
            )
        )
    return placed


def _in_samples(image: Placed, positions: list[_Position], notes: list[str]) -> list[Placed]:
    """Positions are sites. Off a plate, those with names of their own ("wt 1") are kept apart."""
    if len(positions) > 1 and image.site is not None:
        raise InputError(
            f"{image.path} is given as site {image.site}, but holds {len(positions)} positions. "
            "Leave {site} out of the pattern, or name each in a file list's Series_ columns."
        )
    names = [tidy(_COUNTER.sub("", position.stack.name)) for position in positions]
    keep_apart = not image.on_plate and len(set(names)) > 1
    if len(positions) > 1 and not image.on_plate and not keep_apart:
        notes.append(
            "The positions in a file name no wells, and were taken for one sample's sites."
        )
    return [
        image._replace(
            well="/".join(filter(None, (image.well, name))) if keep_apart else image.well,
            site=position.number if image.site is None else image.site,
            series=position.series,
            tile=position.tile,
        )
        for position, name in zip(positions, names, strict=True)
    ]
