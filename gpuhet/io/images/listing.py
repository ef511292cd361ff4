"""Find the fields in a folder of images."""

import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree.ElementTree import ParseError

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.io.images import layouts, placing
from gpuhet.io.images.fields import Field, Listing, Plane, channel_order
from gpuhet.io.images.formats.sidecars import describe_folder
from gpuhet.io.images.formats.stack import Stack
from gpuhet.io.images.headers import Headers
from gpuhet.io.images.placing import Placed
from gpuhet.io.sources import IMAGE_SUFFIXES, existing, walk

_PIXEL_SIZE_TOLERANCE = 0.01  # relative; calibrations of one objective differ by less

_Key = tuple[str, str, int, int]


def find_images(source: str | os.PathLike[str], *, pattern: str | None = None) -> Listing:
    """List the fields in a folder, an OME-Zarr store or one image file.

    Without `pattern`, file names must follow a known instrument's layout, or each file must hold
    all of its field's channels. A pattern matches the path below `source`, with ``*``, ``**/`` and
    the fields ``{plate}``, ``{well}`` (or ``{row}`` and ``{column}``, or ``{sample}``), ``{site}``,
    ``{channel}``, ``{z}`` and ``{time}``.

    Where names give the channel, only a few files a plate are opened. A damaged file does not stop
    the listing: its field fails when it is read.
    """
    path = existing(source).absolute()
    root = path if path.is_dir() else path.parent
    folders: dict[str, list[str] | None] = dict(walk(root)) if path.is_dir() else {"": [path.name]}
    stores = [prefix for prefix, names in folders.items() if names is None]
    files = [prefix + name for prefix, names in folders.items() for name in names or ()]
    images, skipped = _sift(files)

    headers = Headers(root)
    if pattern is not None and images:
        layout, placed = "pattern", placing.by_pattern(images, pattern)
    else:
        layout, placed = placing.by_layout(images)
        if not placed and stores:
            layout = "OME-Zarr"
            placed = [image for store in stores for image in placing.in_zarr(root, store)]
        elif not placed and (whole := headers.whole_fields(images, alone=path.is_file())):
            layout, placed = "one file per field", placing.by_file(whole)
    if not placed:
        raise InputError(_nothing_found(source, pattern, images, files))

    used = {image.path for image in placed}
    reason = "does not match the pattern" if pattern else "not named like the other images"
    if layout == "one file per field":
        reason = "holds one channel, unlike the other images"
    skipped += [(image, reason) for image in images if image not in used]
    if layout != "OME-Zarr":
        skipped += [(store, "an OME-Zarr store among other images") for store in stores]
    return replace(_assemble(headers, layout, placed, folders), skipped=tuple(sorted(skipped)))


def _sift(files: list[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """Part the images that may be fields from the other files, each with its reason."""
    reasons = [(reason, re.compile(regex)) for reason, regex in layouts.NOT_FIELDS.items()]
    images, skipped = [], []
    for path in files:
        if not path.lower().endswith(IMAGE_SUFFIXES):
            skipped.append((path, "not a TIFF, PNG or ND2 image"))
        elif reason := next((reason for reason, regex in reasons if regex.search(path)), None):
            skipped.append((path, reason))
        else:
            images.append(path)
    return images, skipped


def _nothing_found(source: object, pattern: str | None, images: list[str], files: list[str]) -> str:
    if not images:
        held = f"It holds {listed(files, 3)}." if files else "It is empty."
        return f"There are no TIFF, PNG, ND2 or OME-Zarr images in {source}. {held}"
    examples = f"They are named like {listed(images, 3)}."
    if pattern is not None:
        return f"No image in {source} matches the pattern {pattern!r}. {examples}"
    return (
        f"The images in {source} follow no layout that gpuhet knows. {examples} Give a pattern "
        "that says where the well and channel are, such as "
        "--pattern '*_{well}_s{site}_{channel}.tif'."
    )


@dataclass
class _Collected:
    """Planes by field, channel and z, and what the files say about themselves."""

    planes: dict[_Key, dict[tuple[str, int], Plane]]
    problems: dict[_Key, str]
    names: dict[tuple[str, str], dict[str, str]]  # by plate and well ("" for the whole plate)
    pixel_sizes: set[float]
    notes: dict[str, None]

    def add(self, key: _Key, channel: str, z: int | None, plane: Plane) -> None:
        other = self.planes[key].setdefault((channel, -1 if z is None else z), plane)
        if other is not plane:
            raise InputError(
                f"{other.path} and {plane.path} both claim well {key[1]}, site {key[2]}, channel "
                f"{channel}. Remove one, or give a pattern that tells them apart with {{plate}}, "
                "{site}, {z} or {time}."
            )

    def describe(self, plate: str, well: str, names: dict[str, str], size: float | None) -> None:
        self.names[plate, well].update({id_: name for id_, name in names.items() if name})
        if size:
            self.pixel_sizes.add(size)


def _assemble(
    headers: Headers, layout: str, placed: list[Placed], folders: dict[str, list[str] | None]
) -> Listing:
    plates = placing.plate_names(placed)
    found = _Collected(defaultdict(dict), {}, defaultdict(dict), set(), {})
    groups: dict[tuple[str, str | None], list[Placed]] = defaultdict(list)
    for image in placed:
        groups[plates[image.folder, image.plate], image.channel].append(image)
    headers.learn_colour([image.path for image in placed if image.channel is None])

    for (plate, channel), images in groups.items():
        sample = headers.sample([image.path for image in images]) if channel else []
        if channel and len(sample) <= 1 and all(_extent(stack, "T") == 1 for stack in sample):
            for image in images:
                key = (plate, image.well, 1 if image.site is None else image.site, image.time or 0)
                found.add(key, channel, image.z, Plane(image.path))
        else:
            for image in images:
                _add_from_header(found, headers, plate, image)
        if channel:
            names = sample[0].channel_names if sample else ()
            name = names[0] if len(names) == 1 and channel.isdecimal() else ""
            found.describe(plate, "", {channel: name}, sample[0].pixel_size if sample else None)
    for plate in dict.fromkeys(plates.values()):
        members = {
            channel: group for (p, channel), group in groups.items() if p == plate and channel
        }
        if members:
            folder = "".join(next(iter(members.values()))[0].path.rpartition("/")[:2])
            try:
                told = describe_folder(headers.root / folder, folders[folder] or (), members)
                found.describe(plate, "", {c: told[0].get(c, "") for c in members}, told[1])
            except (OSError, ParseError, ValueError) as error:
                found.notes[f"The instrument's index for {plate} could not be read: {error}."] = (
                    None
                )
    return _listing(headers.root, layout, found, plates)


def _extent(stack: Stack, axis: str) -> int:
    """How much of an axis lies in this very file."""
    return 1 if axis in stack.own else stack.size(axis)


def _add_from_header(found: _Collected, headers: Headers, plate: str, image: Placed) -> None:
    site = 1 if image.site is None else image.site
    stacks = image.problem or headers(image.path)
    if isinstance(stacks, str):
        key = (plate, image.well, site, image.time or 0)
        found.problems[key] = stacks
        found.add(key, image.channel or "1", image.z, Plane(image.path))
        return
    for series, stack in enumerate(stacks):
        if "position" in stack.own or (image.channel is None and any(stack.own.values())):
            continue  # part of an OME set, which is listed under its first file
        channels: dict[str, int | None] = {image.channel or "1": None}
        if image.channel is None:
            count = headers.channels(stack)
            if count > 1 or stack.own:
                channels = {str(number + 1): number for number in range(count)}
            names = dict(zip(channels, stack.channel_names, strict=False))
            found.describe(plate, image.well, names, stack.pixel_size)
            if stack.channel_axis == "Q":
                taken = "channels" if count > 1 else "z-planes"
                note = f"Files with {stack.size('Q')} unlabelled pages were read as {taken}."
                found.notes[note] = None
        times = _extent(stack, "T") if image.channel else stack.size("T")
        here = series + 1 if image.site is None else site
        for time in range(times):
            key = (plate, image.well, here, time if times > 1 else image.time or 0)
            for channel, number in channels.items():
                plane = Plane(image.path, series, number, time if times > 1 else None)
                found.add(key, channel, image.z, plane)


def _listing(
    root: Path, layout: str, found: _Collected, plates: dict[tuple[str, str], str]
) -> Listing:
    fields = []
    for key, planes in sorted(found.planes.items()):
        stacks = defaultdict(list)
        for (channel, _), plane in sorted(planes.items()):
            stacks[channel].append(plane)
        in_order = tuple((c, tuple(stacks[c])) for c in sorted(stacks, key=channel_order))
        fields.append(Field(*key, in_order, found.problems.get(key, "")))
    notes = [*found.notes, *_short_stacks(fields)]

    spellings = defaultdict(set)
    for names in found.names.values():
        for channel, name in names.items():
            spellings[channel].add(name)
    agreed = {channel: min(names) for channel, names in spellings.items() if len(names) == 1}
    by_well = {}
    if len(agreed) < len(spellings):
        differing = listed(sorted(spellings.keys() - agreed.keys()))
        notes.append(f"The files do not all give the same name to channel {differing}.")
        by_well = {
            (f.plate, f.well): found.names[f.plate, ""] | found.names[f.plate, f.well]
            for f in fields
        }

    sizes = sorted(found.pixel_sizes)
    if sizes and sizes[-1] > sizes[0] * (1 + _PIXEL_SIZE_TOLERANCE):
        notes.append(f"Pixel sizes differ, from {sizes[0]:.4g} to {sizes[-1]:.4g} µm.")
        sizes = []
    aliases = {
        name: tuple(dict.fromkeys(filter(None, (plate, *_folder_aliases(folder or root.name)))))
        for (folder, plate), name in plates.items()
    }
    size = sizes[0] if sizes else None
    return Listing(root, layout, tuple(fields), agreed, size, (), tuple(notes), aliases, by_well)


def _folder_aliases(folder: str) -> list[str]:
    """Harmony calls a plate's folder <barcode>__<date>-Measurement 1."""
    parts = folder.removesuffix(".zarr").split("/")
    return [*parts, *(part.partition("__")[0] for part in parts)]


def _short_stacks(fields: list[Field]) -> list[str]:
    """Report fields with fewer z-planes than is usual for their plate and channel."""
    depths: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    for field in fields:
        for channel, planes in field.planes:
            depths[field.plate, channel][len(planes)] += 1
    usual = {key: max(counts, key=lambda n: (counts[n], n)) for key, counts in depths.items()}
    short = [
        f"{field.well} site {field.site}"
        for field in fields
        if any(len(planes) < usual[field.plate, channel] for channel, planes in field.planes)
    ]
    return [f"Some fields have fewer z-planes than the rest: {listed(short)}."] if short else []
