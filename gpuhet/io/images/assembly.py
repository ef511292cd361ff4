"""Put placed images together as fields. Two images for one place are an error."""

import filecmp
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import fold, listed
from gpuhet.io.images.fields import (
    DEFAULT_PLATE,
    DEFAULT_WELL,
    Field,
    Listing,
    Placed,
    Plane,
    Well,
    by_plate_and_channel,
    channel_order,
)
from gpuhet.io.images.formats.stack import Stack, widest
from gpuhet.io.images.headers import Headers
from gpuhet.io.images.read import check_axes

_PIXEL_SIZE_TOLERANCE = 0.01  # relative; calibrations of one objective differ by less

_Key = tuple[str, str, int, int]  # plate, well, site and time


def assemble(headers: Headers, layout: str, placed: list[Placed], notes: list[str]) -> Listing:
    """Return the listing of these images, with nothing skipped yet."""
    groups = by_plate_and_channel(placed)
    plates = _plate_names(key[:2] for key in groups)
    by_plate: dict[str, dict[str | None, list[Placed]]] = defaultdict(lambda: defaultdict(list))
    for (folder, plate, channel), images in groups.items():
        by_plate[plates[folder, plate]][channel] += images
    headers.learn_colour([i.path for group in by_plate.values() for i in group.get(None, ())])

    assembly = _Assembly(headers, notes)
    for plate, by_channel in by_plate.items():
        for images in by_channel.values():
            assembly.add_images(plate, images)
        assembly.describe_plate(plate, {c: images for c, images in by_channel.items() if c})
    fields = assembly.fields()
    notes += _short_stacks(fields) + _identical_plates(headers.root, fields)
    names, names_by_well = assembly.channel_names(fields)
    aliases = {
        name: _aliases(folder or headers.root.name, plate)
        for (folder, plate), name in plates.items()
    }
    pixel_size = assembly.pixel_size()
    return Listing(
        headers.root,
        layout,
        tuple(fields),
        names,
        pixel_size,
        notes=tuple(dict.fromkeys(notes)),
        plate_aliases=aliases,
        well_channel_names=names_by_well,
        transmitted=assembly.transmitted(),
    )


class _Assembly:
    """Planes by field, channel and z, and what the files say about their channels."""

    def __init__(self, headers: Headers, notes: list[str]) -> None:
        self._headers = headers
        self._notes = notes
        self._planes: dict[_Key, dict[tuple[str, int], Plane]] = defaultdict(dict)
        self._problems: dict[_Key, str] = {}
        # By plate and well ("" for the whole plate), then by channel.
        self._names: dict[Well, dict[str, str]] = defaultdict(dict)
        self._is_transmitted: dict[str, set[bool]] = defaultdict(set)
        self._pixel_sizes: set[float] = set()

    def add_images(self, plate: str, images: list[Placed]) -> None:
        """Add each image's planes to its fields."""
        for image in images:
            site = 1 if image.site is None else image.site
            key = (plate, image.well or DEFAULT_WELL, site, image.time or 0)
            if image.series is not None:
                self._add_series(key, image, image.series)
                continue
            plane = image.plane or Plane(image.path, pages=image.pages)
            self._add_plane(key, image.channel or "1", image.z, plane)
            if image.problem:
                self._problems[key] = image.problem

    def _add_plane(self, key: _Key, channel: str, z: int | None, plane: Plane) -> None:
        other = self._planes[key].setdefault((channel, -1 if z is None else z), plane)
        if other is not plane:
            raise InputError(
                f"{other.path} and {plane.path} both claim well {key[1]}, site {key[2]}, channel "
                f"{channel}. Remove one, or give a pattern that tells them apart with {{plate}}, "
                "{site}, {z} or {time}."
            )

    def _add_series(self, key: _Key, image: Placed, series: int) -> None:
        stacks = self._headers.read(image.path, image.pages)
        assert not isinstance(stacks, str)  # a file that cannot be read has no series
        stack = stacks[series]
        channels: dict[str, int | None] = {image.channel or "1": None}
        chosen = {"T", "P", *stack.held}
        problem = ""
        if image.channel is None:
            count = self._headers.channels(stack)
            if count > 1 or stack.held:
                channels = {str(number + 1): number for number in range(count)}
                chosen.add(stack.channel_axis)
            problem = self._describe_well(key[:2], list(channels), stack, image.path)
        with naming(image.path):
            check_axes(stack, chosen)
        times = stack.size_here("T") if image.channel else stack.size("T")
        for time in range(times) if times > 1 else [None]:
            at = key if time is None else (*key[:3], time)
            for channel, number in channels.items():
                plane = Plane(image.path, series, number, time, image.tile, pages=image.pages)
                self._add_plane(at, channel, image.z, plane)
            if problem:
                self._problems[at] = problem

    def _describe_well(self, well: Well, channels: list[str], stack: Stack, path: str) -> str:
        """Take in what a series of several channels says. Return how it contradicts its well."""
        if stack.pixel_size:
            self._pixel_sizes.add(stack.pixel_size)
        if stack.channel_axis == "Q" and len(channels) > 1:
            self._notes.append(
                f"Files with {len(channels)} unlabelled pages were read as channels. If they are "
                "z-planes, end a pattern with #{z}."
            )
        for number, channel in enumerate(channels):
            self._is_transmitted[channel].add(number in stack.transmitted)
        for channel, name in zip(channels, stack.channel_names, strict=False):
            if name and fold(first := self._names[well].setdefault(channel, name)) != fold(name):
                return f"{path}: channel {channel} is {name}, but {first} elsewhere in this well"
        return ""

    def describe_plate(self, plate: str, by_channel: Mapping[str, list[Placed]]) -> None:
        """Learn about files of one channel each from a sample, and from the instrument's index."""
        if not by_channel:
            return
        index = self._headers.index(next(iter(by_channel.values()))[0].path, by_channel)
        sizes = [index.pixel_size]
        for channel, images in by_channel.items():
            image = images[0]
            stacks = [sample[widest(sample)] for sample in self._headers.sample(images)]
            if stacks and image.series is None and image.plane is None:
                _check_samples(stacks, image.path)
            names = stacks[0].channel_names if stacks and channel.isdecimal() else ()
            in_header = names[0] if len(names) == 1 else ""
            if name := index.channel_names.get(channel) or in_header or image.stain:
                self._names[plate, ""][channel] = name
            self._is_transmitted[channel].add(channel in index.transmitted)
            sizes += [stack.pixel_size for stack in stacks[:1]]
        self._pixel_sizes.update(filter(None, sizes))

    def fields(self) -> list[Field]:
        """Return the fields in order, with each channel's planes in order of z."""
        fields = []
        for key, planes in sorted(self._planes.items()):
            stacks = defaultdict(list)
            for (channel, _), plane in sorted(planes.items()):
                stacks[channel].append(plane)
            in_order = tuple((c, tuple(stacks[c])) for c in sorted(stacks, key=channel_order))
            fields.append(Field(*key, in_order, self._problems.get(key, "")))
        return fields

    def channel_names(
        self, fields: list[Field]
    ) -> tuple[dict[str, str], dict[Well, dict[str, str]]]:
        """Return the names that all files agree on, and each well's if there are others."""
        spellings = defaultdict(set)
        for names in self._names.values():
            for channel, name in names.items():
                spellings[channel].add(name)
        agreed = {channel: min(names) for channel, names in spellings.items() if len(names) == 1}
        if len(agreed) == len(spellings):
            return agreed, {}
        differing = listed(sorted(spellings.keys() - agreed.keys()))
        self._notes.append(f"The files do not all give the same name to channel {differing}.")
        wells = dict.fromkeys((field.plate, field.well) for field in fields)
        return agreed, {well: self._names[well[0], ""] | self._names[well] for well in wells}

    def pixel_size(self) -> float | None:
        """Return the pixel size, if all files that state it agree."""
        sizes = sorted(self._pixel_sizes)
        if sizes and sizes[-1] > sizes[0] * (1 + _PIXEL_SIZE_TOLERANCE):
            self._notes.append(f"Pixel sizes differ, from {sizes[0]:.4g} to {sizes[-1]:.4g} µm.")
            return None
        return sizes[0] if sizes else None

    def transmitted(self) -> tuple[str, ...]:
        """Return the channels that are transmitted light wherever they are described."""
        return tuple(channel for channel, said in self._is_transmitted.items() if all(said))


def _check_samples(stacks: list[Stack], path: str) -> None:
    """Stop now if the files of a channel are more than one image: every field would fail."""
    if len({stack.axes for stack in stacks}) == 1:
        with naming(path):
            check_axes(min(stacks, key=lambda stack: stack.shape), stacks[0].held)


def _plate_names(pairs: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Name each plate, given as its folder and its name in the files, by the first that it has."""
    in_folder = defaultdict(set)
    for folder, plate in pairs:
        in_folder[folder].add(plate)
    return {
        (folder, plate): (
            f"{folder}/{plate}"
            if folder and plate and len(plates) > 1
            else folder or plate or DEFAULT_PLATE
        )
        for folder, plates in in_folder.items()
        for plate in plates
    }


def _aliases(folder: str, plate: str) -> tuple[str, ...]:
    """Harmony calls a plate's folder <barcode>__<date>-Measurement 1."""
    parts = folder.removesuffix(".zarr").split("/")
    names = (plate, *parts, *(part.partition("__")[0] for part in parts))
    return tuple(dict.fromkeys(filter(None, names)))


def _short_stacks(fields: list[Field]) -> list[str]:
    """Report fields with fewer z-planes than is usual for their plate and channel."""
    depths: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for field in fields:
        for channel, planes in field.planes:
            depths[field.plate, channel][len(planes)] += 1
    if all(len(counts) == 1 for counts in depths.values()):
        return []
    usual = {key: max(counts, key=lambda n: (counts[n], n)) for key, counts in depths.items()}
    short = [
        f"{field.well} site {field.site}"
        for field in fields
        if any(len(planes) < usual[field.plate, channel] for channel, planes in field.planes)
    ]
    return [f"Some fields have fewer z-planes than the rest: {listed(short)}."] if short else []


def _identical_plates(root: Path, fields: list[Field]) -> list[str]:
    """Report plates whose first files have one name and the same bytes, as a folder's copy has."""
    first_fields = {field.plate: field for field in reversed(fields)}
    seen: dict[tuple[str, int], tuple[str, Path]] = {}
    notes = []
    for plate, field in sorted(first_fields.items()) if len(first_fields) > 1 else []:
        file = root / field.files[0]
        with suppress(OSError):
            other, other_file = seen.setdefault((file.name, file.stat().st_size), (plate, file))
            if other_file != file and filecmp.cmp(file, other_file, shallow=False):
                notes.append(
                    f"Plates {other} and {plate} start with the same image. Is one a copy?"
                )
    return notes
