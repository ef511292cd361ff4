"""Thumbnails, masks, outline pictures, exports and copies that lie beside the images."""

import re
from collections.abc import Iterator
from functools import cache

from gpuhet.io.images.fields import Skipped
from gpuhet.io.images.layouts import GUID, stem
from gpuhet.io.sources import MASK_ENDING, PICTURE_FOLDER

_THUMBNAIL = re.compile(rf"_[Tt]humb(?:nail)?(?:{GUID})?\.\w+$")
_CALIBRATION = re.compile(r"(?:DC_.*CAM\d|SC_.*_CH\d+|.*_CMOS#\d.*)\.\w+")
_SEGMENTATION = "a mask or picture made from another image"
_PROJECTION = "a projection of another image"
_COPY = "a copy of another image"
# What tools add to the name of the image that they start from.
_ADDITIONS = {
    _SEGMENTATION: re.compile(MASK_ENDING, re.IGNORECASE),
    "a colour export of another image": re.compile(
        r"(?:[-_ ]|(?<=\d))\(?(?:merged?|composite|montage|rgb|preview)\)?$", re.IGNORECASE
    ),
    _PROJECTION: re.compile(
        r"^(?:MAX|AVG|SUM|MIN|STD|MED)_|(?i:[-_ ](?:mip|maxip|(?:max[-_ ]?|z)?proj(?:ection)?))$"
    ),
    _COPY: re.compile(
        r"^copy of |(?:(?: - |[-_ ])copy(?: \(?\d+\)?)?| \(\d+\)|[-_ ](?:8-?bit|crop(?:ped)?"
        r"|(?:illum_)?corr(?:ected)?|decon(?:volved)?|denoised|registered|aligned|stitched))$",
        re.IGNORECASE,
    ),
}
# Every name that the expressions above match holds one of these, and most folders hold none.
_CLUES = (
    *("mask", "label", "seg", "outline", "overlay", "flows", "probab", "merge", "composite"),
    *("montage", "rgb", "preview", "max", "avg_", "sum_", "min_", "std_", "med_", "mip", "proj"),
    *("copy", " (", "bit", "crop", "corr", "decon", "denoised", "registered", "aligned"),
    "stitched",
)
# Of two files with one name, the one in the later format was exported from the other.
_EXPORT_ORDER = {"nd2": 0, "czi": 0, "lif": 0, "png": 2}


def instrument_files(paths: list[str]) -> list[Skipped]:
    """Find what instruments save beside their fields."""
    skipped = []
    for path in paths:
        if "humb" in path and (_THUMBNAIL.search(path) or _in_thumbnail_folder(path)):
            skipped.append((path, "thumbnail"))
        elif ("C_" in path or "#" in path) and _CALIBRATION.fullmatch(path.rpartition("/")[2]):
            skipped.append((path, "calibration image"))
    return skipped


def _in_thumbnail_folder(path: str) -> bool:
    return re.search(r"(?:^|/)[Tt]humb(?:s|nails?)?/", path) is not None


def derived_files(paths: list[str], pattern: str = "") -> list[Skipped]:
    """Find the images that were made from others. What `pattern` spells out is wanted."""
    in_picture_folder = cache(lambda folder: _is_picture_folder(folder, pattern))
    pictures = [path for path in paths if in_picture_folder(path.rpartition("/")[0])]
    skipped = {}
    if len(pictures) < len(paths):
        skipped = dict.fromkeys(pictures, "in a folder of masks or pictures")
    skipped.update(_exports([path for path in paths if path not in skipped]))
    everything = "\n".join(paths).lower()
    if clues := [clue for clue in _CLUES if clue in everything]:
        skipped |= _with_additions([path for path in paths if path not in skipped], clues, pattern)
    # "mutant_corrected" may be a cell line, and a pattern with {sample} says that it is.
    return [item for item in skipped.items() if item[1] != _COPY or "{sample}" not in pattern]


def _is_picture_folder(folder: str, pattern: str) -> bool:
    names = folder.lower().split("/")
    return any(re.fullmatch(PICTURE_FOLDER, n) and n not in pattern.lower() for n in names)


def _exports(paths: list[str]) -> Iterator[Skipped]:
    suffixes = [path.rpartition(".")[2] for path in paths]
    order = {suffix: _EXPORT_ORDER.get(suffix.lower(), 1) for suffix in set(suffixes)}
    if len(set(order.values())) > 1:
        names = [stem(path.rpartition("/")[2]) for path in paths]
        earliest: dict[str, int] = {}
        for name, suffix in zip(names, suffixes, strict=True):
            earliest[name] = min(order[suffix], earliest.get(name, order[suffix]))
        for path, name, suffix in zip(paths, names, suffixes, strict=True):
            if order[suffix] > earliest[name]:
                yield path, "an export of another image"


def _with_additions(paths: list[str], clues: list[str], pattern: str) -> dict[str, str]:
    """Find names that are another image's name and one of `_ADDITIONS`."""
    names = {path: stem(path.rpartition("/")[2]) for path in paths}
    candidates = []  # a path, the reason, and its name without the addition
    for path, name in names.items():
        lowered = name.lower()
        if any(clue in lowered for clue in clues):
            for reason, regex in _ADDITIONS.items():
                added = regex.search(name)
                if added and added[0].strip("-_ ").lower() not in pattern.lower():
                    candidates.append((path, reason, name[: added.start()] + name[added.end() :]))
    if not candidates:
        return {}
    plain = names.keys() - {path for path, _, _ in candidates}
    originals = set(names.values())
    # One mask or colour picture stands for all of a field's channels: B02_s1 for B02_s1_DAPI.
    fields = {re.sub(r"(?<=\d)[-_ ][^-_ ]+$", "", names[path]) for path in plain}
    return {
        path: reason
        for path, reason, original in candidates
        if original in originals or (original in fields and reason not in (_COPY, _PROJECTION))
    }
