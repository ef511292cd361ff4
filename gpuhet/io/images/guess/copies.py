"""Parts and copies of one plate, colour exports of it, and projections beside their z-stacks."""

import re
from collections import defaultdict
from enum import IntEnum
from typing import NamedTuple

from gpuhet.core.errors import InputError
from gpuhet.io.images.fields import Placed, Skipped, by_plate_and_channel
from gpuhet.io.images.headers import Headers
from gpuhet.io.images.layouts import PLAIN_FOLDER


class Version(IntEnum):
    """What a folder holds of its plate, with the best to measure first."""

    Z_STACK = 0
    ORDINARY = 1
    PROJECTION = 2
    DISPLAYED = 3
    STITCHED = 4
    STITCHED_AND_DISPLAYED = 5
    COPY = 6  # made by the user, who alone knows whether it is the one to measure


# The whole of a folder's name, or its end.
_ENDINGS = {
    Version.Z_STACK: r"z[-_ ]?stacks?",
    Version.PROJECTION: r"(?:max(?:imum)?[-_ ]?|z[-_ ]?)?proj(?:ections?)?|mips?|^max",
    Version.STITCHED: r"montages?|stitched",
    Version.COPY: r"(?:- )?copy(?: \(?\d+\)?)?|backup|(?:illum[-_]?)?corr(?:ected)?|registered"
    r"|aligned|processed|decon(?:volved)?|denoised|cropped|8-?bit|export(?:s|ed)?|converted",
}
_PART_OF_PLATE = re.compile(rf"timepoint[- ]?(\d+)|field\d+|{PLAIN_FOLDER}", re.IGNORECASE)
# EVOS names say raw, displayed or merged, with a T if tiled; then time, plane and scan area.
_EVOS = re.compile(r"(.*)_(T?[RDM])_p(\d+)(?:_z\d+)?(_\d+)")
_EVOS_VERSIONS = {"R": Version.ORDINARY, "D": Version.DISPLAYED, "TR": Version.STITCHED}

_Names = tuple[str, str]  # a folder, and the plate as its files' names have it


class _Origin(NamedTuple):
    plate: _Names
    version: Version
    time: int | None


def without_pictures(
    placed: list[Placed], headers: Headers, skipped: list[Skipped]
) -> list[Placed]:
    """Leave out a "channel" that is a merge of the others, and a plate that is another in RGB."""
    groups = by_plate_and_channel(placed)
    pictures = {
        key
        for key, images in groups.items()
        if key[2] and (samples := headers.sample(images))
        if all(stack.is_picture for stacks in samples for stack in stacks.values())
    }
    merges = {
        key for key in pictures if all(headers.is_colour(groups[key][n].path) for n in (0, -1))
    }
    plates_with_channels = {key[:2] for key in groups.keys() - merges}
    first_names = {key: images[0].path.rpartition("/")[2] for key, images in groups.items()}
    grey_names = {first_names[key] for key in groups.keys() - pictures}
    unwanted = {
        image.path
        for key in pictures
        if first_names[key] in grey_names or (key in merges and key[:2] in plates_with_channels)
        for image in groups[key]
    }
    skipped += [(path, "a colour export of other images") for path in unwanted]
    return [image for image in placed if image.path not in unwanted] if unwanted else placed


def without_copies(placed: list[Placed], skipped: list[Skipped]) -> list[Placed]:
    """Put the parts of each plate together, and keep one version of each image."""
    origins = {names: _origin(*names) for names in set(map(_names, placed))}
    members = defaultdict(list)
    for names in sorted(origins):
        members[origins[names].plate].append(names)
    for group in members.values():
        if len(group) == 1:
            origins[group[0]] = _Origin(group[0], Version.ORDINARY, None)
        elif copy := next((n for n in group if origins[n].version == Version.COPY), None):
            other = next(names for names in group if names != copy)
            raise InputError(
                f"{_spelled(copy)} looks like a copy of {_spelled(other)}, and would count its "
                "cells twice. Give the one to measure as the source. If they are different "
                "samples, give a pattern with {plate} or {sample} for the folder."
            )
    if len(members) == len(origins) and len({image.z is None for image in placed}) == 1:
        return placed
    return _best_versions([(image, origins[_names(image)]) for image in placed], skipped)


def _best_versions(images: list[tuple[Placed, _Origin]], skipped: list[Skipped]) -> list[Placed]:
    entries = []
    best_of_well: dict[object, Version] = {}
    best_of_image: dict[object, tuple[Version, bool]] = {}
    for image, origin in images:
        if image.time is None and origin.time is not None:
            image = image._replace(time=origin.time)
        well = origin.plate, image.well.rpartition("/")[2]
        slot = well, image.site, image.time, image.channel
        rank = origin.version, image.z is None  # planes come before an image without a z
        best_of_well[well] = min(origin.version, best_of_well.get(well, origin.version))
        best_of_image[slot] = min(rank, best_of_image.get(slot, rank))
        entries.append((image, origin, well, slot, rank))
    kept = []
    for image, origin, well, slot, rank in entries:
        if origin.version > max(Version.PROJECTION, best_of_well[well]):
            skipped.append((image.path, "a stitched or colour version of other images"))
        elif rank > best_of_image[slot]:
            skipped.append((image.path, "a projection of a z-stack that is also there"))
        elif image.on_plate and _names(image) != origin.plate:
            kept.append(image._replace(folder=origin.plate[0], plate=origin.plate[1]))
        else:
            kept.append(image)
    return kept


def _names(image: Placed) -> _Names:
    """An image that is on no plate has its folder in the name of its sample."""
    if image.on_plate or image.folder:
        return image.folder, image.plate
    return image.well.rpartition("/")[0], image.plate


def _spelled(names: _Names) -> str:
    return f"the folder {names[0]!r}" if names[0] else "the other images"


def _origin(folder: str, plate: str) -> _Origin:
    """Take from a plate's names the words that say which part or version of it they hold."""
    versions, parts, time = [], [], None
    if evos := _EVOS.fullmatch(plate):
        plate, time = evos[1] + evos[4].removesuffix("_0"), int(evos[3])
        versions.append(_EVOS_VERSIONS.get(evos[2], Version.STITCHED_AND_DISPLAYED))
    for part in folder.split("/"):
        for version, ending in _ENDINGS.items():
            if matched := re.search(rf"(?:^|[-_ ]+)(?:{ending})$", part, re.IGNORECASE):
                part = part[: matched.start()]
                versions.append(version)
        if matched := _PART_OF_PLATE.fullmatch(part):
            time = int(matched[1]) if matched[1] else time
        elif part:
            parts.append(part)
    return _Origin(("/".join(parts), plate), max(versions, default=Version.ORDINARY), time)
