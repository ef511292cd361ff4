"""Zeiss's CZI. Its directory of blocks says what was acquired, and its XML what that is."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from gpuhet.core.errors import require
from gpuhet.core.wells import normalise_well
from gpuhet.io.images.formats.stack import Stack, is_transmitted, make_stack, micrometres

# A block's coordinates. Two have a letter that means another thing in other formats.
_AXES = {axis: axis for axis in "MTCZHVB"} | {"R": "rotation", "I": "illumination"}
_Blocks = dict[tuple[int, ...], tuple[int, ...]]  # x, y, width, height and colours, by coordinates


def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open a CZI, each of whose scenes is a series. The file's own numbers may have gaps."""
    with require("pylibCZIrw.czi", "czi").open_czi(str(path)) as file:
        scenes = _directory(path, path.stat().st_mtime_ns)
        xml = ElementTree.fromstring(file.raw_metadata if series is None else "<unread/>")
        yield {
            number: _in_scene(_stack(file, scene, scenes[scene], xml), scene, xml)
            for number, scene in enumerate(sorted(scenes))
            if series in (None, number)
        }


@lru_cache(maxsize=2)
def _directory(path: Path, modified: int) -> dict[Any, _Blocks]:
    """List each scene's blocks once, for as long as the file is not `modified`."""
    scenes: dict[Any, _Blocks] = defaultdict(dict)

    def note(_: int, block: Any) -> bool:
        at = block.coordinate.to_dict() | {"M": block.mIndex if block.is_mindex_valid() else 0}
        box, colours = block.logicalRect, [3] * ("Bgr" in block.pixelType.name)
        key = tuple(at.get(axis, 0) for axis in _AXES)
        scenes[at.get("S")][key] = (box.x, box.y, box.w, box.h, *colours)
        return True

    with require("pylibCZIrw.czi", "czi").open_czi(str(path)) as file:
        file.enumerate_subblocks_subset(note, only_layer0=True)
    return scenes


def _stack(file: Any, scene: int | None, blocks: _Blocks, xml: ElementTree.Element) -> Stack:
    ticks = dict(zip(_AXES, (sorted(set(n)) for n in zip(*blocks, strict=True)), strict=True))
    for axis in "TC":  # a scene may lack a time point or a channel, and the others keep their place
        end = max(count := file.total_bounding_box[axis][1], ticks[axis][-1] + 1)
        ticks[axis] = list(range(end - count, end))
    shape = tuple(map(len, ticks.values()))
    keys = dict(zip(np.ndindex(shape), itertools.product(*ticks.values()), strict=True))
    tiles = {key[0]: box for key, box in sorted(blocks.items())}
    _, _, width, height, *colours = next(iter(tiles.values()))

    def read(index: tuple[int, ...]) -> Any:
        plane = dict(zip(_AXES, keys[index], strict=True))
        pixels = file.read(roi=blocks[keys[index]][:4], plane=plane, scene=scene)
        return pixels if colours else pixels[..., 0]

    listed = xml.findall(".//Image/Dimensions/Channels/Channel")
    channels = [listed[number] for number in ticks["C"] if number < len(listed)]
    stack = make_stack(
        list(zip([*_AXES.values(), *"YXS"], (*shape, height, width, *colours), strict=False)),
        len(shape),
        read,
        missing=np.reshape([key not in blocks for key in keys.values()], shape),
        origins=[(box[1], box[0]) for box in tiles.values()],
        channel_names=tuple(channel.get("Name", "") for channel in channels),
        transmitted=tuple(is_transmitted({child.tag: child.text for child in c}) for c in channels),
        pixel_size=micrometres(xml.findtext(".//Scaling/Items/Distance[@Id='X']/Value"), "m"),
    )
    # The library reads an area, and so would give the uppermost of such tiles for each of them.
    is_pile = len(set(tiles.values())) < len(tiles)
    return replace(stack, scan="a pile of tiles in one place") if is_pile else stack


def _in_scene(stack: Stack, index: int | None, xml: ElementTree.Element) -> Stack:
    """Add a scene's name, and the well that its array of positions or its shape is named for."""
    scenes = xml.findall(".//Image/Dimensions/S/Scenes/Scene")
    scene = next((s for n, s in enumerate(scenes) if int(s.get("Index", n)) == index), None)
    if scene is None:
        return stack
    groups = [scene.findtext("ArrayName"), *(s.get("Name") for s in scene.iterfind("Shape"))]
    named = [name for name in groups if name]
    # A lone scene is in whichever well the stage's template put it.
    well = next(filter(None, map(normalise_well, named)), None) if len(scenes) > 1 else None
    site = re.fullmatch(r"(?:P|TR)(\d+)", name := scene.get("Name", ""))
    return replace(stack, name=" ".join([*named[:1], name]), well=well, site=site and int(site[1]))
