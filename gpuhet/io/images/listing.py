"""List the fields of a folder or a file list. Two images for one place are an error."""

import filecmp
import os
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import fold, listed
from gpuhet.io.images import fields as records
from gpuhet.io.images.fields import ByWell, Field, Key, Listing, Placed, Plane, Well
from gpuhet.io.images.formats.stack import Stack, widest
from gpuhet.io.images.guess.folder import guess_folder
from gpuhet.io.images.guess.positions import open_positions
from gpuhet.io.images.headers import Headers
from gpuhet.io.images.read import check_axes
from gpuhet.io.images.tiles import with_mosaics
from gpuhet.io.sources import TABLE_SUFFIXES, existing, walk

_PIXEL_SIZE_TOLERANCE = 0.01  # relative; calibrations of one objective differ by less


def find_images(source: str | os.PathLike[str], *, pattern: str | None = None) -> Listing:
    """List the fields in a folder, an OME-Zarr store, one image file or a file list.

    docs/inputs-images.md has the rules. Every file and series is in a field, or in `skipped` with
    the reason. A damaged file does not stop the listing: its field fails when it is read.
    """
    path = existing(source).absolute()
    root = path if path.is_dir() else path.parent
    headers = Headers(root, dict(walk(root)) if path.is_dir() else {"": [path.name]})
    metadata: ByWell = {}
    if path.is_file() and path.name.lower().endswith(TABLE_SUFFIXES):
        from gpuhet.io.images.file_list import read_file_list  # loads pandas and pyarrow

        if pattern is not None:
            headers.notes.append("The pattern was not used: a file list says what each image is.")
        layout, (placed, metadata) = "file list", read_file_list(path, headers)
    else:
        layout, placed = guess_folder(headers, pattern)
    return _listing(headers, layout, open_positions(placed, headers), metadata)


def _listing(headers: Headers, layout: str, placed: list[Placed], metadata: ByWell) -> Listing:
    headers.learn_colour([image.path for image in placed if image.channel is None])
    groups = records.by_plate_and_channel(placed)
    in_folder = Counter(folder for folder, _ in {key[:2] for key in groups})
    assembly, aliases = _Assembly(headers), {}
    for (folder, named, channel), images in groups.items():
        # A plate goes by its folder, and by its files' name for it only where that is needed.
        parts = filter(None, (folder, named if in_folder[folder] > 1 or not folder else ""))
        plate = "/".join(parts) or records.DEFAULT_PLATE
        aliases[plate] = _aliases(folder or headers.root.name, named)
        for image in images:
            assembly.add(plate, image)
        if channel:
            assembly.describe_by_sample(plate, channel, images)
    if not (fields := assembly.fields()):
        path, reason = max(headers.skipped.items(), key=lambda item: ", series" in item[0])
        raise InputError(f"There is no field to measure: {path} is {reason}.")
    if layout != "file list":
        fields = with_mosaics(fields, assembly.stacks, headers)

    notes = headers.notes + _short_stacks(fields) + _identical_plates(headers.root, fields)
    sizes = sorted(filter(None, assembly.pixel_sizes))
    if sizes and sizes[-1] > sizes[0] * (1 + _PIXEL_SIZE_TOLERANCE):
        notes.append(f"Pixel sizes differ, from {sizes[0]:.4g} to {sizes[-1]:.4g} µm.")
        sizes = []
    names, by_well = assembly.names, {}
    spellings = sorted({item for of_well in names.values() for item in of_well.items()})
    if differing := [c for c, count in Counter(c for c, _ in spellings).items() if count > 1]:
        notes.append(f"The files do not all give the same name to channel {listed(differing)}.")
        by_well = {(f.plate, f.well): names[f.plate, ""] | names[f.plate, f.well] for f in fields}
    return Listing(
        headers.root,
        layout,
        tuple(fields),
        channel_names={channel: name for channel, name in spellings if channel not in differing},
        pixel_size=min(sizes, default=None),
        skipped=tuple(sorted(headers.skipped.items())),
        notes=tuple(dict.fromkeys(notes)),
        plate_aliases=aliases,
        well_channel_names=by_well,
        transmitted=tuple(c for c, votes in assembly.transmitted.items() if all(votes)),
        well_metadata=metadata,
    )


class _Assembly:
    """Planes by field, channel and z, and what the files say about their channels."""

    def __init__(self, headers: Headers) -> None:
        self._headers = headers
        self._planes: dict[Key, dict[tuple[str, int], Plane]] = defaultdict(dict)
        self._problems: dict[Key, str] = {}
        self.stacks: dict[Key, Stack] = {}  # of the fields whose files were opened
        self.names: ByWell = defaultdict(dict)  # well "" is the whole plate
        self.transmitted: dict[str, set[bool]] = defaultdict(set)
        self.pixel_sizes: set[float | None] = set()

    def add(self, plate: str, image: Placed) -> None:
        """Add an image's planes to its fields."""
        site = 1 if image.site is None else image.site
        key = (plate, image.well or records.DEFAULT_WELL, site, image.time or 0)
        if (series := image.series) is None:
            plane = image.plane or Plane(image.path, pages=image.pages)
            return self._add_plane(key, image.channel or "1", plane, image)
        stack = next(self._headers.readable([image]))[series]
        channels: dict[str, int | None] = {image.channel or "1": None}
        chosen = {"T", "P", *stack.fixed}
        if image.channel is None:
            if (count := self._headers.channels(stack)) > 1 or stack.fixed:
                channels = {str(number + 1): number for number in range(count)}
                chosen.add(stack.channel_axis)
            problem = self._describe(key[:2], channels, stack)
            image = image._replace(problem=problem and f"{image.path}: {problem}")
        with naming(image.path):
            check_axes(stack, chosen)
        times = 1 if image.channel and "T" in stack.fixed else stack.size("T")
        for time in range(times) if times > 1 else [None]:
            at = key if time is None else (*key[:3], time)
            if not stack.was_acquired(time, image.tile):
                place = f"{image.path}, {at[1]} site {site}" + f" time {time}" * (times > 1)
                self._headers.skipped[place] = "planned, but never acquired"
                continue
            self.stacks[at] = stack
            for channel, number in channels.items():
                plane = Plane(image.path, series, number, time, image.tile, pages=image.pages)
                self._add_plane(at, channel, plane, image)

    def _add_plane(self, key: Key, channel: str, plane: Plane, image: Placed) -> None:
        other = self._planes[key].setdefault((channel, -1 if image.z is None else image.z), plane)
        if other is not plane:
            raise InputError(
                f"{other.path} and {plane.path} both claim well {key[1]}, site {key[2]}, channel "
                f"{channel}. Remove one, or give a pattern that tells them apart with {{plate}}, "
                "{site}, {z} or {time}."
            )
        if image.problem:
            self._problems[key] = image.problem

    def _describe(self, well: Well, channels: dict[str, int | None], stack: Stack) -> str:
        """Take in what a series says of its channels. Return how it contradicts its well."""
        self.pixel_sizes.add(stack.pixel_size)
        if stack.channel_axis == "Q" and len(channels) > 1:
            self._headers.notes.append(
                f"Files with {len(channels)} unlabelled pages were read as channels. If they are "
                "z-planes, end a pattern with #{z}."
            )
        for channel, number in channels.items():
            name, is_transmitted = stack.channel(number or 0)
            if name and fold(first := self.names[well].setdefault(channel, name)) != fold(name):
                return f"channel {channel} is {name}, but {first} elsewhere in this well"
            self.transmitted[channel].add(is_transmitted)
        return ""

    def describe_by_sample(self, plate: str, channel: str, images: list[Placed]) -> None:
        """Learn about one channel's files from a few of them, and from the instrument's index."""
        image, index = images[0], self._headers.index(images[0].path, channel)
        stacks = [sample[widest(sample)] for sample in self._headers.sample(images)]
        name, is_transmitted = "", False
        if stacks and image.plane is None:
            name, is_transmitted = stacks[0].channel(stacks[0].fixed.get("C", 0))
            # Stop now if these files are more than one image each: every field would fail.
            if image.series is None and len({stack.axes for stack in stacks}) == 1:
                with naming(image.path):
                    check_axes(min(stacks, key=lambda stack: stack.shape), stacks[0].fixed)
        if name := index.name or name * channel.isdecimal() or image.stain:
            self.names[plate, ""][channel] = name
        self.transmitted[channel].add(index.transmitted or is_transmitted)
        self.pixel_sizes |= {index.pixel_size, *(stack.pixel_size for stack in stacks[:1])}

    def fields(self) -> list[Field]:
        """Return the fields in order, with each channel's planes in order of z."""
        fields = []
        for key, planes in sorted(self._planes.items()):
            stacks = defaultdict(list)
            for (channel, _), plane in sorted(planes.items()):
                stacks[channel].append(plane)
            ordered = tuple(
                (c, tuple(stacks[c])) for c in sorted(stacks, key=records.channel_order)
            )
            fields.append(Field(*key, ordered, self._problems.get(key, "")))
        return fields


def _aliases(folder: str, plate: str) -> tuple[str, ...]:
    """Harmony calls a plate's folder <barcode>__<date>-Measurement 1."""
    parts = folder.removesuffix(".zarr").split("/")
    names = (plate, *parts, *(part.partition("__")[0] for part in parts))
    return tuple(dict.fromkeys(filter(None, names)))


def _short_stacks(fields: list[Field]) -> list[str]:
    """Report fields with fewer z-planes than is usual for their plate and channel."""
    depths = [(f, c, len(planes)) for f in fields for c, planes in f.planes if not planes[0].window]
    counts = Counter((field.plate, channel, depth) for field, channel, depth in depths)
    usual = {key[:2]: key[2] for key in sorted(counts, key=lambda key: (counts[key], key))}
    short = {f"{f.well} site {f.site}": None for f, c, depth in depths if depth < usual[f.plate, c]}
    return [f"Some fields have fewer z-planes than the rest: {listed(short)}."] if short else []


def _identical_plates(root: Path, fields: list[Field]) -> list[str]:
    """Report plates whose first files have one name and the same bytes, as a folder's copy has."""
    seen: dict[str, tuple[str, Path]] = {}
    notes = []
    for plate, field in sorted({field.plate: field for field in reversed(fields)}.items()):
        file = root / field.files[0]
        other, other_file = seen.setdefault(file.name, (plate, file))
        with suppress(OSError):
            if other_file != file and filecmp.cmp(file, other_file, shallow=False):
                notes.append(f"Plates {other} and {plate} start with one image. Is one a copy?")
    return notes
