"""The index files that plate imagers write beside their images."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from gpuhet.io.images.formats.stack import micrometres

_SUFFIXES = (".xml", ".mrf", ".mes")
_TRANSMITTED = re.compile(r"bright ?field|phase ?contrast|dpc", re.IGNORECASE)


@dataclass
class PlateIndex:
    """What an instrument says about a plate. Channels go by their ids."""

    channel_names: dict[str, str] = field(default_factory=dict)
    transmitted: set[str] = field(default_factory=set)
    pixel_size: float | None = None  # micrometres
    columns: int | None = None  # of the plate, for instruments that number their wells


def read_index(
    root: Path, folders: Mapping[str, list[str] | None], image: str, channels: Collection[str] = ()
) -> PlateIndex:
    """Read the index that lies beside `image`, or in the nearest folder above it."""
    for parent in PurePosixPath(image).parents:
        names = folders.get(f"{parent}/" if parent.name else "") or ()
        files = {n.lower(): root / parent / n for n in names if n.lower().endswith(_SUFFIXES)}
        for name in ("index.idx.xml", "index.xml", "index.ref.xml"):
            if name in files:
                return _harmony(files[name], channels)
        if "measurementdetail.mrf" in files:
            return _cell_voyager(files["measurementdetail.mrf"], files)
        if "measurementresult.ome.xml" in files:
            return _cq1(files["measurementresult.ome.xml"])
    return PlateIndex()


def _elements(path: Path) -> Iterator[tuple[str, ElementTree.Element]]:
    """Yield elements as they end. An index describes every image, so only its start is read."""
    with path.open("rb") as file:
        for _, element in ElementTree.iterparse(file):
            yield element.tag.rpartition("}")[2], element


def _harmony(path: Path, channels: Collection[str]) -> PlateIndex:
    index = PlateIndex()
    for tag, element in _elements(path):
        if tag not in ("Image", "Entry"):
            continue
        channel = element.get("ChannelID") or element.findtext("{*}ChannelID")
        if channel and (name := element.findtext("{*}ChannelName")):
            index.channel_names[channel] = name
            if _TRANSMITTED.search(element.findtext("{*}ChannelType") or ""):
                index.transmitted.add(channel)
            if (step := element.find("{*}ImageResolutionX")) is not None:
                index.pixel_size = micrometres(step.text, step.get("Unit"))
            if all(wanted in index.channel_names for wanted in channels):
                break
        element.clear()
    return index


def _cell_voyager(path: Path, files: Mapping[str, Path]) -> PlateIndex:
    def attributes(element: ElementTree.Element) -> dict[str, str]:
        return {key.rpartition("}")[2]: value for key, value in element.items()}

    detail = ElementTree.parse(path).getroot()
    index = PlateIndex(columns=int(attributes(detail).get("ColumnCount", 0)) or None)
    channels = map(attributes, detail.iterfind("{*}MeasurementChannel"))
    if len(sizes := {channel.get("HorizontalPixelDimension") for channel in channels}) == 1:
        index.pixel_size = micrometres(sizes.pop(), "um")
    if settings := files.get(attributes(detail).get("MeasurementSettingFileName", "").lower()):
        elements = ElementTree.parse(settings).iterfind(".//{*}ChannelList/{*}Channel")
        for channel in map(attributes, elements):
            index.channel_names[channel.get("Ch", "")] = channel.get("Target", "")
            if _TRANSMITTED.search(channel.get("Kind", "")):
                index.transmitted.add(channel.get("Ch", ""))
    return index


def _cq1(path: Path) -> PlateIndex:
    index = PlateIndex()
    for tag, element in _elements(path):
        if tag == "Plate":
            index.columns = int(element.get("Columns", 0)) or None
        elif tag == "Pixels" and not index.pixel_size:
            unit = element.get("PhysicalSizeXUnit", "µm")
            index.pixel_size = micrometres(element.get("PhysicalSizeX"), unit)
            for number, channel in enumerate(element.iterfind("{*}Channel"), 1):
                if _TRANSMITTED.search(channel.get("ContrastMethod", "")):
                    index.transmitted.add(str(number))
        if index.columns and index.pixel_size:
            break
    return index
