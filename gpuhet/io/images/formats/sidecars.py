"""The index files that instruments write beside their images."""

import json
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from xml.etree import ElementTree

from gpuhet.io.images.fields import Folders
from gpuhet.io.images.formats.stack import TRANSMITTED, is_transmitted, micrometres


class IndexEntry(NamedTuple):
    """What an instrument says about one channel of a plate."""

    name: str = ""
    transmitted: bool = False
    pixel_size: float | None = None  # micrometres
    columns: int = 0  # of the plate, for instruments that number their wells


def read_index(root: Path, folders: Folders, image: str, channel: str) -> IndexEntry:
    """Read the index that lies beside `image`, or in the nearest folder above it."""
    readers = dict.fromkeys(("index.idx.xml", "index.xml", "index.ref.xml"), _harmony)
    readers |= {"measurementdetail.mrf": _cell_voyager, "measurementresult.ome.xml": _cq1}
    readers |= {"metadata.txt": _micro_manager} if "/img_" in f"/{image}" else {}
    for parent in PurePosixPath(image).parents:
        for name in folders.get(f"{parent}/".removeprefix("./")) or ():
            if read := readers.get(name.lower()):
                return read(root / parent / name, channel)
    return IndexEntry()


def _elements(path: Path, *tags: str) -> Iterator[dict[str, str]]:
    """Yield such elements' attributes and children's texts. A caller may stop before the end."""
    with path.open("rb") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.rpartition("}")[2] in tags:
                pairs = [*element.items(), *((child.tag, child.text or "") for child in element)]
                pairs += [(child.tag + "Unit", child.get("Unit", "")) for child in element]
                yield {key.rpartition("}")[2]: value for key, value in pairs}
                element.clear()


def _harmony(path: Path, channel: str) -> IndexEntry:
    images = (tags for tags in _elements(path, "Image", "Entry") if tags.get("ChannelName"))
    tags = next((tags for tags in images if tags.get("ChannelID") == channel), {})
    size = micrometres(tags.get("ImageResolutionX"), tags.get("ImageResolutionXUnit"))
    transmitted = bool(TRANSMITTED.search(tags.get("ChannelType", "")))
    return IndexEntry(tags.get("ChannelName", ""), transmitted, size)


def _cell_voyager(path: Path, channel: str) -> IndexEntry:
    *cameras, detail = _elements(path, "MeasurementChannel", "MeasurementDetail")
    sizes = {camera.get("HorizontalPixelDimension") for camera in cameras}
    size = micrometres(sizes.pop(), "um") if len(sizes) == 1 else None
    settings = path.parent / Path(detail.get("MeasurementSettingFileName", "")).name
    channels = _elements(settings, "Channel") if settings.is_file() else ()
    tags = next((tags for tags in channels if tags.get("Ch") == channel), {})
    transmitted = bool(TRANSMITTED.search(tags.get("Kind", "")))
    return IndexEntry(tags.get("Target", ""), transmitted, size, int(detail.get("ColumnCount", 0)))


def _cq1(path: Path, channel: str) -> IndexEntry:
    pixels, plate = (next(_elements(path, tag), {}) for tag in ("Pixels", "Plate"))
    size = micrometres(pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", "µm"))
    tags = next((c for n, c in enumerate(_elements(path, "Channel"), 1) if str(n) == channel), {})
    return IndexEntry("", is_transmitted(tags), size, int(plate.get("Columns", 0)))


def _micro_manager(path: Path, channel: str) -> IndexEntry:
    """Only the summary is parsed: the rest is long, and unfinished if the run was stopped."""
    text = path.read_text("utf-8", "replace").partition('"Summary"')[2].lstrip(": \t\r\n")
    summary = json.JSONDecoder().raw_decode(text)[0]
    names = {str(number): name for number, name in enumerate(summary.get("ChNames", ()))}
    return IndexEntry(names.get(channel, ""), pixel_size=summary.get("PixelSize_um") or None)
