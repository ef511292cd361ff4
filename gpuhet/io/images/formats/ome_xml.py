"""The OME header of a TIFF: its images, their wells, and the files that hold their planes."""

import re
from collections import defaultdict
from dataclasses import replace
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gpuhet.core.wells import well_name
from gpuhet.io.images.formats.stack import Stack, micrometres

_UNNAMED_CHANNEL = re.compile(r"Channel:\d+:\d+")  # writers repeat the ID where they have no name
_TRANSMITTED = frozenset({"Brightfield", "Phase", "DIC", "HoffmanModulation", "Darkfield"})


class OmeHeader:
    """Parsed OME-XML. Series are numbered from 0 among the images that have pixels."""

    def __init__(self, xml: str | bytes) -> None:
        self._root = ElementTree.fromstring(xml)
        self.uuid = self._root.get("UUID")
        pointer = self._root.find("{*}BinaryOnly")
        # The file that holds the real header, if this one only points to it.
        self.kept_in = None if pointer is None else pointer.get("MetadataFile")
        self.images = self._root.findall("{*}Image/{*}Pixels/{*}TiffData/../..")
        self._series_by_file: dict[str | None, set[int]] = defaultdict(set)  # by name and by UUID
        for series, image in enumerate(self.images):
            for file in image.iterfind("{*}Pixels/{*}TiffData/{*}UUID"):
                self._series_by_file[file.get("FileName")].add(series)
                self._series_by_file[file.text].add(series)
        self._places: dict[str | None, tuple[str, str | None, int]] = {}  # by the image's ID
        for plate in self._root.iterfind("{*}Plate"):
            for well in plate.iterfind("{*}Well"):
                row, column = (str(int(well.attrib[key]) + 1) for key in ("Row", "Column"))
                for site, image in enumerate(well.iterfind("{*}WellSample/{*}ImageRef"), 1):
                    place = (plate.get("Name", ""), well_name(row, column), site)
                    self._places[image.get("ID")] = place

    def series_in(self, name: str, uuid: str | None) -> list[int]:
        """The series that have planes in a file. Its UUID still tells after it was renamed."""
        series = self._series_by_file.get(uuid or name) or self._series_by_file.get(name)
        return sorted(series or range(len(self.images)))

    def only(self, series: list[int], uuid: str | None) -> str:
        """Return the XML of these series alone, as the file with this UUID would have it."""
        root = Element(self._root.tag, {"UUID": uuid} if uuid else {})
        root.extend(self._root.findall("{*}StructuredAnnotations"))
        root.extend(self.images[number] for number in series)
        return ElementTree.tostring(root, encoding="unicode")

    def describe(self, stack: Stack, series: int) -> Stack:
        """Add a series' name, well, channel names and pixel size to its stack."""
        image = self.images[series]
        pixels = image.findall("{*}Pixels")[0]
        channels = pixels.findall("{*}Channel")
        names = (channel.get("Name", "") for channel in channels)
        stage = image.find("{*}StageLabel")
        name, position = image.get("Name", ""), "" if stage is None else stage.get("Name", "")
        plate, well, site = self._places.get(image.get("ID"), ("", None, None))
        return replace(
            stack,
            channel_names=tuple("" if _UNNAMED_CHANNEL.fullmatch(n) else n for n in names),
            pixel_size=micrometres(
                pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", "µm")
            ),
            transmitted=tuple(n for n, channel in enumerate(channels) if _is_transmitted(channel)),
            # Micro-Manager names an image for its file, and ends that name with the position's.
            name=position if position and (not name or "MMStack" in name) else name,
            plate=plate,
            well=well,
            site=site,
        )


def _is_transmitted(channel: Element) -> bool:
    fluorescent = channel.get("Fluor") or channel.get("ExcitationWavelength")
    return channel.get("ContrastMethod") in _TRANSMITTED and not fluorescent
