"""An OME header: its images, their wells, and the TIFF files that hold their planes."""

import re
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from gpuhet.core.wells import well_name
from gpuhet.io.images.formats.stack import Stack, is_transmitted, micrometres

_UNNAMED_CHANNEL = re.compile(r"Channel:\d+:\d+")  # writers repeat the ID where they have no name


class OmeHeader:
    """Parsed OME-XML. Series are numbered from 0 among the images that have planes."""

    def __init__(self, xml: str | bytes) -> None:
        self._root = ElementTree.fromstring(xml)
        self.uuid = self._root.get("UUID")
        pointer = self._root.find("{*}BinaryOnly")
        # The file that holds the real header, if this one only points to it.
        self.kept_in = None if pointer is None else pointer.get("MetadataFile")
        # A count of 0 marks planes that were never acquired. tifffile would take it for "all".
        for pixels in self._root.iterfind("{*}Image/{*}Pixels"):
            pixels[:] = [child for child in pixels if child.get("PlaneCount") != "0"]
        self.images = self._root.findall("{*}Image/{*}Pixels/{*}TiffData/../..")
        self._series_by_file: dict[str | None, set[int]] = defaultdict(set)  # by name and by UUID
        for series, image in enumerate(self.images):
            for file in image.iterfind("{*}Pixels/{*}TiffData/{*}UUID"):
                self._series_by_file[file.get("FileName")].add(series)
                self._series_by_file[file.text].add(series)
        self._places: dict[str | None, dict[str, Any]] = {}  # by the image's ID
        for plate in self._root.iterfind("{*}Plate"):
            self._add_plate(plate)

    def _add_plate(self, plate: Element) -> None:
        """Acquisitions that return to the same wells are time points."""
        runs = sorted(plate.iterfind("{*}PlateAcquisition"), key=lambda r: r.get("StartTime", ""))
        times = {sample.get("ID"): time for time, run in enumerate(runs) for sample in run}
        wells = {well: well.findall("{*}WellSample") for well in plate.iterfind("{*}Well")}
        returns = any(len({times.get(s.get("ID")) for s in held}) > 1 for held in wells.values())
        for well, samples in wells.items():
            row, column = (str(int(well.attrib[key]) + 1) for key in ("Row", "Column"))
            place = {"plate": plate.get("Name", ""), "well": well_name(row, column)}
            sites: Counter[int | None] = Counter()
            for sample in samples:
                time = times.get(sample.get("ID")) if returns else None
                for image in sample.iterfind("{*}ImageRef"):
                    sites[time] += 1
                    self._places[image.get("ID")] = place | {"site": sites[time], "time": time}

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
        """Add a series' name, place, channels and pixel size to its stack."""
        image = self.images[series]
        pixels = image.findall("{*}Pixels")[0]
        channels = [channel.attrib for channel in pixels.iterfind("{*}Channel")]
        names = (channel.get("Name", "") for channel in channels)
        size = micrometres(pixels.get("PhysicalSizeX"), pixels.get("PhysicalSizeXUnit", "µm"))
        stage = next((label.attrib for label in image.iterfind("{*}StageLabel")), {})
        tags = stage | next((plane.attrib for plane in pixels.iterfind("{*}Plane")), {})
        y, x = (
            micrometres(tags.get(key), tags.get(f"{key}Unit", "µm")) or 0
            for key in (("PositionY", "PositionX") if "PositionX" in tags else "YX")
        )
        name, position = image.get("Name", ""), stage.get("Name")
        return replace(
            stack,
            channel_names=tuple("" if _UNNAMED_CHANNEL.fullmatch(n) else n for n in names),
            transmitted=tuple(map(is_transmitted, channels)),
            pixel_size=size,
            origins=[(y / size, x / size)] if size else [],
            # Micro-Manager names an image for its file, and ends that name with the position's.
            name=position if position and (not name or "MMStack" in name) else name,
            **self._places.get(image.get("ID"), {}),
        )
