"""What lies beside the images to measure: thumbnails, masks, exports, projections and copies."""

import os
import re
from collections import defaultdict
from functools import cache
from typing import NamedTuple

from gpuhet.core.errors import InputError
from gpuhet.io.images.fields import Placed, by_plate_and_channel
from gpuhet.io.images.headers import Headers
from gpuhet.io.images.layouts import GUID, PLAIN_FOLDER, stem
from gpuhet.io.sources import MASK_ENDING, PICTURE_FOLDER

# What tools add to the name of the file or folder that they start from.
_PROJECTION = r"(?:max(?:imum)?[-_ ]?|z[-_ ]?)?proj(?:ections?)?|mips?|maxip"
_COPY = (
    r"(?:- )?copy(?: \(?\d+\)?)?|backup|(?:illum[-_]?)?corr(?:ected)?|registered|aligned"
    r"|processed|decon(?:volved)?|denoised|crop(?:ped)?|8-?bit|export(?:s|ed)?|converted"
)
_ADDITION = re.compile(
    rf"(?P<mask>{MASK_ENDING})"
    r"|(?:[-_ ]|(?<=\d))(?P<picture>\(?(?:merged?|composite|montage|rgb|preview)\)?$)"
    rf"|(?P<projection>^(?-i:MAX|AVG|SUM|MIN|STD|MED)_|[-_ ](?:{_PROJECTION})$)"
    rf"|(?P<copy>^copy of |[-_ ](?:{_COPY}|stitched|\(\d+\))$)",
    re.IGNORECASE,
)
_THUMBNAIL = re.compile(rf"_thumb(?:nail)?(?:{GUID})?\.\w+$|(?:^|/)thumb(?:s|nails?)?/", re.I)
_CALIBRATION = re.compile(r"(?:^|/)(?:DC_[^/]*CAM\d|SC_[^/]*_CH\d+|[^/]*_CMOS#\d[^/]*)\.\w+$")
_DIGITS = bytes.maketrans(b"012345679", b"8" * 9)  # all to 8, so that "8-bit" still matches
# Of two files with one name, the one in the later format was exported from the other.
_EXPORT_ORDER = {"nd2": 0, "czi": 0, "lif": 0, "png": 2}

# What a folder holds of its plate, with the best to measure first. Only the user knows whether a
# copy is the one to measure.
_Z_STACK, _ORDINARY, _PROJECTED, _DISPLAYED, _STITCHED, _MERGED, _COPIED = range(7)
_ENDINGS = {  # the whole of a folder's name, or its end
    _Z_STACK: r"z[-_ ]?stacks?",
    _PROJECTED: rf"{_PROJECTION}|^max",
    _STITCHED: r"montages?|stitched",
    _COPIED: _COPY,
}
_PART_OF_PLATE = re.compile(rf"timepoint[- ]?(\d+)|field\d+|{PLAIN_FOLDER}", re.IGNORECASE)
# EVOS names say raw, displayed or merged, with a T if tiled; then time, plane and scan area.
_EVOS = re.compile(r"(.*)_(T?[RDM])_p(\d+)(?:_z\d+)?(_\d+)")
_EVOS_VERSIONS = {"R": _ORDINARY, "D": _DISPLAYED, "TR": _STITCHED}

_Names = tuple[str, str]  # a folder, and the plate as its files' names have it


class _Origin(NamedTuple):
    plate: _Names
    version: int = _ORDINARY
    time: int | None = None


def of_instrument(paths: list[str]) -> dict[str, str]:
    """Find what instruments save beside their fields."""
    kinds = {"thumbnail": _THUMBNAIL, "calibration image": _CALIBRATION}
    suspects = [path for path in paths if "thumb" in path.lower() or "C_" in path or "#" in path]
    return {path: kind for path in suspects for kind in kinds if kinds[kind].search(path)}


def by_name(paths: list[str], pattern: str = "") -> dict[str, str]:
    """Find the images that were made from others. What `pattern` spells out is wanted."""

    @cache
    def holds_pictures(folder: str) -> bool:
        names = folder.lower().split("/")
        return any(re.fullmatch(PICTURE_FOLDER, n) and n not in pattern.lower() for n in names)

    images = [path for path in paths if not holds_pictures(path.rpartition("/")[0])] or paths
    reasons = dict.fromkeys(set(paths).difference(images), "in a folder of masks or pictures")
    names = {path: stem(path.rpartition("/")[2]) for path in images}
    order = {path: _EXPORT_ORDER.get(path[-3:].lower(), 1) for path in images}
    earliest = {names[path]: order[path] for path in sorted(order, key=order.__getitem__)[::-1]}
    reasons |= {p: "an export of another image" for p in images if order[p] > earliest[names[p]]}

    # Names that differ only in their digits are searched once: most folders have few kinds.
    may_add = cache(lambda kind: _ADDITION.search(os.fsdecode(kind)))
    suspects = (path for path in images if may_add(os.fsencode(names[path]).translate(_DIGITS)))
    additions = [(path, added) for path in suspects for added in _ADDITION.finditer(names[path])]
    # One mask or colour picture stands for all of a field's channels: B02_s1 for B02_s1_DAPI.
    plain = names.keys() - dict(additions).keys() if additions else ()
    fields = {re.sub(r"(?<=\d)[-_ ][^-_ ]+$", "", names[path]) for path in plain}
    for path, added in additions:
        kind, original = added.lastgroup, names[path][: added.start()] + names[path][added.end() :]
        # "mutant_corrected" may be a cell line, and a pattern with {sample} says that it is.
        is_wanted = added[0].strip("-_ ").lower() in pattern.lower()
        is_wanted |= kind == "copy" and "{sample}" in pattern
        has_original = original in earliest or (original in fields and kind in ("mask", "picture"))
        if has_original and not is_wanted:
            reasons[path] = f"a {kind} made from another image"
    return reasons


def without_pictures(placed: list[Placed], headers: Headers) -> list[Placed]:
    """Leave out a "channel" that is a merge of the others, and a plate that is another in RGB."""
    groups = by_plate_and_channel(placed)
    pictures = {
        key
        for key, images in groups.items()
        if key[2] and (samples := headers.sample(images))
        if all(stack.is_picture for stacks in samples for stack in stacks.values())
    }
    merges = {k for k in pictures if all(headers.is_colour(groups[k][n].path) for n in (0, -1))}
    plates_with_channels = {key[:2] for key in groups.keys() - merges}
    first_names = {key: images[0].path.rpartition("/")[2] for key, images in groups.items()}
    grey_names = {first_names[key] for key in groups.keys() - pictures}
    for key in pictures:
        if first_names[key] in grey_names or (key in merges and key[:2] in plates_with_channels):
            headers.skipped |= {i.path: "a colour export of other images" for i in groups[key]}
    return [image for image in placed if image.path not in headers.skipped]


def without_copies(placed: list[Placed], skipped: dict[str, str]) -> list[Placed]:
    """Put the parts of each plate together, and keep one version of each image."""
    origins = {names: _origin(*names) for names in set(map(_names, placed))}
    members = defaultdict(list)
    for names in sorted(origins):
        members[origins[names].plate].append(names)
    for group in members.values():
        if len(group) == 1:
            origins[group[0]] = _Origin(group[0])
        elif copy := next((n for n in group if origins[n].version == _COPIED), None):
            other = next(folder for folder, plate in group if (folder, plate) != copy)
            raise InputError(
                f"the folder {copy[0]!r} looks like a copy of {other or 'the other images'}, and "
                "would count its cells twice. Give the one to measure as the source. If they are "
                "different samples, give a pattern with {plate} or {sample} for the folder."
            )
    if len(members) == len(origins) and len({image.z is None for image in placed}) == 1:
        return placed

    entries = []
    best: dict[object, tuple[int, bool]] = {}  # of each well, and of each of its images
    for image in placed:
        plate, version, time = origins[_names(image)]
        image = image._replace(time=time if image.time is None else image.time)
        if image.on_plate:
            image = image._replace(folder=plate[0], plate=plate[1])
        well = plate, image.well.rpartition("/")[2]
        slot = well, image.site, image.time, image.channel
        rank = version, image.z is None  # planes come before an image without a z
        best |= {key: min(rank, best.get(key, rank)) for key in (well, slot)}
        entries.append((image, well, slot, rank))
    for image, well, slot, rank in entries:
        if rank[0] > max(_PROJECTED, best[well][0]):
            skipped[image.path] = "a stitched or colour version of other images"
        elif rank > best[slot]:
            skipped[image.path] = "a projection of a z-stack that is also there"
    return [image for image, *_ in entries if image.path not in skipped]


def _names(image: Placed) -> _Names:
    """An image that is on no plate has its folder in the name of its sample."""
    return image.folder or ("" if image.on_plate else image.well.rpartition("/")[0]), image.plate


def _origin(folder: str, plate: str) -> _Origin:
    """Take from a plate's names the words that say which part or version of it they hold."""
    versions, parts, time = [], [], None
    if evos := _EVOS.fullmatch(plate):
        plate, time = evos[1] + evos[4].removesuffix("_0"), int(evos[3])
        versions.append(_EVOS_VERSIONS.get(evos[2], _MERGED))
    for part in folder.split("/"):
        for version, ending in _ENDINGS.items():
            if matched := re.search(rf"(?:^|[-_ ]+)(?:{ending})$", part, re.IGNORECASE):
                part = part[: matched.start()]
                versions.append(version)
        if matched := _PART_OF_PLATE.fullmatch(part):
            time = int(matched[1]) if matched[1] else time
        elif part:
            parts.append(part)
    return _Origin(("/".join(parts), plate), max(versions, default=_ORDINARY), time)
