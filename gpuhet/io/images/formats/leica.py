"""Leica's LIF."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from gpuhet.core.errors import require
from gpuhet.io.images.formats.stack import TRANSMITTED, Stack, make_stack


def open_stacks(path: Path, series: int | None) -> Iterator[dict[int, Stack]]:
    """Open a LIF's series. liffile's own list of them keeps only one of each name."""
    liffile = require("liffile", "lif")
    with liffile.LifFile(path) as file:
        kinds = {True: liffile.LifFlimImage, False: liffile.LifImage}
        yield {
            number: _stack(kinds[element.find("Data/Image") is None](file, element, name))
            for number, (name, element) in enumerate(_series(file.xml_element.find("Element"), ""))
            if series in (None, number)
        }


def _series(parent: Element, folder: str) -> Iterator[tuple[str, Element]]:
    for element in parent.iterfind("Children/Element"):
        name = folder + element.get("Name", "")
        if element.findall("Data/Image") or element.findall("Data/*[@IsImage='true']"):
            yield name, element
        yield from _series(element, f"{name}/")


def _stack(image: Any) -> Stack:
    outer = len(image.dims) - 2 - ("S" in image.dims)
    frames = np.arange(np.prod(image.shape[:outer], dtype=int)).reshape(image.shape[:outer])
    # An acquisition that was stopped has a smaller block of pixels than its header plans for.
    stored = int(image.xml_element.find("Memory").get("Size")) * frames.size // image.nbytes
    stack = make_stack(
        image.sizes.items(),
        outer,
        lambda index: image.frame(**dict(zip(image.dims, index, strict=False))),
        missing=np.asarray(frames >= stored),
        name=image.path,
    )
    return stack if stack.scan else _described(stack, image)


def _described(stack: Stack, image: Any) -> Stack:
    xml = image.xml_element.find("Data/Image")
    channels = sorted(xml.iter("ChannelDescription"), key=lambda c: int(c.get("BytesInc")))
    colours = [channel.get("LUTName", "") for channel in channels]
    settings = _camera_settings(xml, colours)
    methods = [setting.get("ContrastingMethodName", "") for setting in settings]
    # A confocal has a channel for each active detector of each step of its sequence.
    steps = xml.findall(".//LDM_Block_Sequential_List/*") or xml.findall("Attachment/*")
    detectors = [d.get("Name", "") for s in steps for d in s.iterfind(".//Detector[@IsActive='1']")]
    lights = detectors if len(detectors) == len(channels) else methods
    metres = abs(np.diff(image.coords["X"][:2])[0]) if "X" in image.coords else 0.0
    tiles = image.tilescan.tiles if image.tilescan and metres else ()
    names = zip(
        (setting.get("FluoCubeName") for setting in settings), methods, colours, strict=True
    )
    return replace(
        stack,
        channel_names=tuple(cube or method or colour for cube, method, colour in names),
        transmitted=tuple(bool(TRANSMITTED.search(light)) for light in lights),
        pixel_size=float(metres * 1e6) or None,
        origins=[(tile["pos_y"] / metres, tile["pos_x"] / metres) for tile in tiles],
    )


def _camera_settings(xml: Element, colours: list[str]) -> list[dict[str, str]]:
    """Give each channel the next setting of its colour; in their order, if colours were changed."""
    settings = [element.attrib for element in xml.iter("WideFieldChannelInfo")]
    queues = {c: iter([s for s in settings if s.get("LUT") == c]) for c in colours}
    matched = [next(queues[colour], {}) for colour in colours]
    return settings if not all(matched) and len(settings) == len(colours) else matched
