"""Channel names and pixel sizes that plate imagers write beside their images."""

from collections.abc import Collection
from pathlib import Path
from xml.etree import ElementTree

from gpuhet.io.images.formats.stack import micrometres

Description = tuple[dict[str, str], float | None]  # names by channel id, and micrometres a pixel


def describe_folder(folder: Path, names: Collection[str], channels: Collection[str]) -> Description:
    """Read what the files called `names` in `folder` say about `channels`."""
    for index in ("Index.idx.xml", "Index.xml", "Index.ref.xml"):
        if index in names:
            return _harmony(folder / index, channels)
    if "MeasurementDetail.mrf" in names:
        return _yokogawa(folder, names)
    return {}, None


def _harmony(path: Path, channels: Collection[str]) -> Description:
    """The index describes every image, so it is read only until each channel has come up."""
    names: dict[str, str] = {}
    size = None
    with path.open("rb") as file:
        for _, element in ElementTree.iterparse(file):
            if element.tag.rpartition("}")[2] not in ("Image", "Entry"):
                continue
            channel = element.get("ChannelID") or element.findtext("{*}ChannelID")
            if channel and (name := element.findtext("{*}ChannelName")):
                names[channel] = name
                if (step := element.find("{*}ImageResolutionX")) is not None:
                    size = micrometres(step.text, step.get("Unit"))
                if all(wanted in names for wanted in channels):
                    break
            element.clear()
    return names, size


def _yokogawa(folder: Path, files: Collection[str]) -> Description:
    def attributes(element: ElementTree.Element) -> dict[str, str]:
        return {key.rpartition("}")[2]: value for key, value in element.items()}

    detail = ElementTree.parse(folder / "MeasurementDetail.mrf").getroot()
    sizes = {
        attributes(channel).get("HorizontalPixelDimension")
        for channel in detail.iterfind("{*}MeasurementChannel")
    }
    names = {}
    if (settings := attributes(detail).get("MeasurementSettingFileName", "")) in files:
        for element in ElementTree.parse(folder / settings).iterfind(
            ".//{*}ChannelList/{*}Channel"
        ):
            channel = attributes(element)
            names[channel.get("Ch", "")] = channel.get("Target", "")
    return names, micrometres(sizes.pop(), "um") if len(sizes) == 1 else None
