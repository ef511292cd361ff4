"""From paths to the plate, well, site and channel that each one names."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from string import ascii_lowercase

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import tidy
from gpuhet.core.wells import normalise_well, numbered_well
from gpuhet.io.images import layouts
from gpuhet.io.images.fields import Placed, Skipped, channel_id
from gpuhet.io.images.formats import ome_zarr
from gpuhet.io.images.guess.patterns import NUMBERED_WELLS, Pattern, time_point
from gpuhet.io.images.layouts import Parts

_WELL_FIELDS = ("well", "row", "column", *NUMBERED_WELLS)
_channel_id = lru_cache(maxsize=256)(channel_id)


def by_layout(paths: list[str]) -> tuple[str, list[Placed]]:
    """Place the paths that follow some instrument's naming, and name the instruments."""
    match = layouts.layout_matcher()
    placed, instruments = [], {}
    for path in paths:
        if matched := match(path.rpartition("/")[2]):
            instruments[matched[0]] = True
            placed.append(_place(path, matched[1], use_folder=True))
    return " and ".join(instruments), placed


def by_pattern(paths: list[str], pattern: Pattern) -> list[Placed]:
    """Place the paths that match. If none does, a lone file name is sought in every subfolder."""
    placed = [
        _place(path, parts, use_folder=False, pages=pattern.pages)
        for path in paths
        if (parts := pattern.match(tidy(path))) is not None
    ]
    if not placed and "/" not in pattern.text:
        placed = [
            _place(path, parts, use_folder="plate" not in pattern.fields, pages=pattern.pages)
            for path in paths
            if (parts := pattern.match(tidy(path.rpartition("/")[2]))) is not None
        ]
    if not placed and "well" in pattern.fields:
        return by_pattern(paths, Pattern(pattern.text.replace("{well}", "{well_number}")))
    return placed


def by_well(paths: list[str]) -> list[Placed]:
    """Place files that are whole fields by the well in their names. Every name must have one."""
    regex = re.compile(layouts.WELL_FILE)
    placed = []
    for path in paths:
        matched = regex.fullmatch(layouts.stem(path.rpartition("/")[2]))
        if not matched or not normalise_well(matched["well"]):
            return []
        placed.append(_place(path, matched.groupdict(), use_folder=True))
    # Several prefixes in a folder are likelier conditions ("ctrl_D07", "drug_D07") than plates.
    one_prefix = len({p.folder for p in placed}) == len({(p.folder, p.plate) for p in placed})
    return placed if one_prefix else []


def by_path(paths: list[str]) -> list[Placed]:
    """Place files that are whole fields as a sample each."""
    return [_place(path, {}, use_folder=False) for path in paths]


def in_zarr(root: Path, store: str, skipped: list[Skipped]) -> list[Placed]:
    """Place the images of the OME-Zarr store at `store` ("" or "a/b.zarr/") below `root`."""
    store_name = store.rstrip("/").removesuffix(".zarr").removesuffix(".ome")
    with naming(root / store):
        plate, wells = ome_zarr.plate_contents(root / store)
    if not wells:
        return [Placed(store.rstrip("/") or ".", "", "", store_name or "image", on_plate=False)]
    placed = []
    for path, name in wells.items():
        well = Placed(store + path, store_name, plate, name)
        try:
            images, unlisted = ome_zarr.well_images(root / well.path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            placed.append(well._replace(problem=f"{well.path} cannot be read: {error}"))
            continue
        copies = _zarr_copies(well.path, images)
        skipped += [(f"{well.path}/{name}", "not among its well's images") for name in unlisted]
        skipped += [(f"{well.path}/{name}", "a processed copy of another image") for name in copies]
        images = [image for image in images if image not in copies]
        for number, image in enumerate(images):
            site = int(image) if all(map(str.isdecimal, images)) else number
            placed.append(well._replace(path=f"{well.path}/{image}", site=site))
    return placed


def _zarr_copies(well: str, images: list[str]) -> list[str]:
    """Fractal saves what it makes of image 0 beside it, as 0_illum_corr or 0_registered."""
    versions = defaultdict(list)
    for image in images:
        versions[re.sub(r"(?<=\d)[-_][A-Za-z][\D]*$", "", image)].append(image)
    for original, names in versions.items():
        if len(names) > 1 and original not in names:
            raise InputError(
                f"{well}/{names[0]} and {names[1]} look like two versions of one image, which "
                "would count its cells twice. Name the images to measure in a file list."
            )
    return [
        name
        for original, names in versions.items()
        for name in names
        if len(names) > 1 and name != original
    ]


def name_numbered_wells(
    placed: list[Placed], plate_width: Callable[[str], int | None], notes: list[str]
) -> list[Placed]:
    """Turn W0014 into B02 where the instrument's index gives the `plate_width` for an image."""
    widths: dict[str, int | None] = {}
    named = []
    for image in placed:
        if len(image.well) > 4 and image.on_plate and image.well[1:].isdecimal():
            folder = image.path.rpartition("/")[0]
            if folder not in widths:
                widths[folder] = plate_width(image.path)
            if (width := widths[folder]) and (well := numbered_well(int(image.well[1:]), width)):
                image = image._replace(well=well)
        named.append(image)
    if not all(widths.values()):
        notes.append(
            "The wells keep their numbers, because nothing gives the plate's size: well 14 is B02 "
            "of 96 wells, and A14 of 384. For names such as B02, give a pattern with {well96} or "
            "{well384}, such as 'W{well96}F{site}T{time}Z{z}C{channel}.tif'."
        )
    return named


def part_actions(placed: list[Placed]) -> list[Placed]:
    """Make a channel of each time that Yokogawa's protocol images one channel in the same field.

    The first keeps its number, and the others are called 1b, 1c and so on.
    """
    steps = {(image.channel, image.action) for image in placed if image.action}
    if len(steps) == len(dict(steps)):
        return placed

    def slot(image: Placed) -> tuple[object, ...]:
        return image.folder, image.plate, image.well, image.site, image.time, image.channel

    actions = defaultdict(set)
    for image in placed:
        actions[slot(image)].add(image.action)
    parted = []
    for image in placed:
        in_order = sorted(actions[slot(image)])
        if len({action.partition("A")[0] for action in in_order}) > 1:
            raise InputError(
                f"{image.path} is of a field that several timelines image ({', '.join(in_order)}), "
                "which may be other places or other times. Say which with {site} or {time} after "
                "the L of a pattern, or give a file list."
            )
        rank = in_order.index(image.action)
        channel = f"{image.channel}{ascii_lowercase[rank]}"
        parted.append(image._replace(channel=channel, stain=f"channel{channel}") if rank else image)
    return parted


def _place(path: str, parts: Parts, *, use_folder: bool, pages: str = "") -> Placed:
    get = parts.get
    well = _well(get("well"), get("row"), get("column")) or _numbered_well(path, parts)
    on_plate = bool(well)
    if not on_plate:
        well = (get("sample") or "") if any(parts.values()) else tidy(layouts.stem(path))
    folder, time, z = read_folder(path.rpartition("/")[0], well) if use_folder else ("", None, None)
    site, channel = get("site"), get("channel")
    return Placed(
        path,
        folder,
        get("plate") or "",
        well,
        int(site) if site else None,
        time_point(text) if (text := get("time")) else time,
        _channel_id(channel) if channel else None,
        int(text) if (text := get("z")) else z,
        on_plate,
        get("stain") or "",
        get("action") or "",
        pages,
    )


@lru_cache(maxsize=4096)
def _well(well: str | None, row: str | None, column: str | None) -> str | None:
    return layouts.well_of({"well": well, "row": row, "column": column})


def _numbered_well(path: str, parts: Parts) -> str:
    """Return the well of a name that does not spell one out; "" if it is not meant to have one."""
    if number := parts.get("well_number"):
        return f"W{int(number):04d}"
    given = [f"{name} {parts[name]}" for name in _WELL_FIELDS if parts.get(name)]
    well = layouts.well_of(parts)
    if given and well is None:
        raise InputError(
            f"{path} has {' and '.join(given)}, which is not on the plate. "
            "Use {sample} in the pattern for names that are not wells."
        )
    return well or ""


@lru_cache(maxsize=4096)
def read_folder(folder: str, well: str) -> tuple[str, int | None, int | None]:
    """Return the part of a folder's path that names a plate, and the time and z that it gives."""
    plate, time, z = [], None, None
    parts = folder.split("/") if folder else []
    for depth, part in enumerate(parts):
        if matched := re.fullmatch(layouts.TIME_FOLDER, part, re.IGNORECASE):
            time = int(matched[1])
        elif matched := re.fullmatch(layouts.Z_FOLDER, part, re.IGNORECASE):
            z = int(matched[1]) or None  # ImageXpress keeps its projection in ZStep_0
        elif re.fullmatch(layouts.PLAIN_FOLDER, part, re.IGNORECASE):
            continue
        # A plate called P1 has a well P01, so only the usual spellings count as a well's folder.
        elif depth < len(parts) - 1 or len(part) < 3 or normalise_well(part) != well:
            plate.append(tidy(part))
    return "/".join(plate), time, z
