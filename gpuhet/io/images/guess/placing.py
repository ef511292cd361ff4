"""From paths to the plate, well, site and channel that each one names."""

import re
from collections import Counter, defaultdict
from functools import lru_cache
from operator import attrgetter
from string import ascii_lowercase

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import tidy
from gpuhet.core.wells import normalise_well, numbered_well
from gpuhet.io.images import layouts
from gpuhet.io.images.fields import Placed, channel_id
from gpuhet.io.images.formats import ome_zarr
from gpuhet.io.images.guess.patterns import WELL_FIELDS, Pattern, time_point
from gpuhet.io.images.headers import Headers

_USUAL = re.compile(r"[A-P]\d\d")
_slot = attrgetter("folder", "plate", "well", "site", "time", "channel")
_channel_id = lru_cache(maxsize=256)(channel_id)


def by_layout(paths: list[str]) -> tuple[str, list[Placed]]:
    """Place the paths that follow some instrument's naming, and name the instruments."""
    match = layouts.layout_matcher()
    placed = defaultdict(list)
    for path in paths:
        if matched := match(path.rpartition("/")[2]):
            placed[matched[0]].append(_place(path, matched[1], use_folder=True))
    if "Micro-Manager" in placed:
        placed["Micro-Manager"] = _in_position_folders(placed["Micro-Manager"])
    return " and ".join(placed), [image for images in placed.values() for image in images]


def _in_position_folders(placed: list[Placed]) -> list[Placed]:
    """Place images that lie in a folder for each stage position, which is named for it."""
    folders = defaultdict(list)
    for image in placed:
        folders[image.path.rpartition("/")[0].rpartition("/")].append(image)
    wells = layouts.wells_in_names([name for _, _, name in folders])
    counts, placed = Counter[tuple[str, str]](), []
    for number, ((parent, _, name), images) in enumerate(folders.items()):
        well, site = wells[number] if wells else (f"{parent}/{layouts.without_count(name)}", None)
        counts[parent, well] += 1
        plate, site = parent if wells else "", counts[parent, well] if site is None else site
        well, on_plate = well.strip("/"), bool(wells)
        placed += [
            i._replace(folder=plate, well=well, site=site, on_plate=on_plate) for i in images
        ]
    return placed


def by_pattern(paths: list[str], pattern: Pattern) -> list[Placed]:
    """Place the paths that match. If none does, a lone file name is sought in every subfolder."""
    for anywhere in (False, True) if "/" not in pattern.text else (False,):
        use_folder = anywhere and "plate" not in pattern.fields
        if placed := [
            _place(path, parts, use_folder=use_folder, pages=pattern.pages)
            for path in paths
            if (parts := pattern.match(path.rpartition("/")[2] if anywhere else path)) is not None
        ]:
            return placed
    if "well" in pattern.fields:
        return by_pattern(paths, Pattern(pattern.text.replace("{well}", "{well_number}")))
    return []


def by_well(paths: list[str]) -> list[Placed]:
    """Place files that are whole fields by the well in their names. Every name must have one."""
    matches = [layouts.WELL_FILE.fullmatch(layouts.stem(p.rpartition("/")[2])) for p in paths]
    parts = [match.groupdict() for match in matches if match and normalise_well(match["well"])]
    # Without a site or the word itself, F1 and M2 are likelier to count fields, mice and so on.
    is_loose = any(not (p["site"] or p["word"] or _USUAL.fullmatch(p["well"])) for p in parts)
    rows = {part["well"][0].upper() for part in parts}
    if len(parts) < len(paths) or (is_loose and rows <= set("CDFMNP")):
        return []
    placed = [_place(*named, use_folder=True) for named in zip(paths, parts, strict=True)]
    # Several prefixes in a folder are likelier conditions ("ctrl_D07", "drug_D07") than plates.
    one_prefix = len({p.folder for p in placed}) == len({(p.folder, p.plate) for p in placed})
    return placed if one_prefix else []


def by_path(paths: list[str]) -> list[Placed]:
    """Place files that are whole fields as a sample each."""
    return [_place(path, {}, use_folder=False) for path in paths]


def in_zarr(store: str, headers: Headers) -> list[Placed]:
    """Place the images of the OME-Zarr store at `store` ("" or "a/b.zarr/")."""
    store_name = store.rstrip("/").removesuffix(".zarr").removesuffix(".ome")
    with naming(headers.root / store):
        attributes = ome_zarr.open_group(headers.root / store)[1]
        plate = attributes.get("plate", {})
        wells = {well["path"]: ome_zarr.plate_well(plate, well) for well in plate.get("wells", [])}
    if store and "image-label" in attributes and list(headers.folders.values()).count(None) > 1:
        headers.skipped[store] = "a segmentation"
        return []
    if not wells:
        return [Placed(store.rstrip("/") or ".", "", "", store_name or "image", on_plate=False)]
    placed = []
    for path, name in wells.items():
        well = Placed(store + path, store_name, plate.get("name") or "", name)
        try:
            listed = ome_zarr.well_images(headers.root / well.path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            placed.append(well._replace(problem=f"{well.path} cannot be read: {error}"))
            continue
        # Fractal saves what it makes of image 0 beside it, as 0_illum_corr or 0_registered.
        originals = {image: re.sub(r"(?<=\d)[-_][A-Za-z]\D*$", "", image) for image in listed}
        images = [i for i in listed if originals[i] == i or originals[i] not in listed]
        if len({originals[image] for image in images}) < len(images):
            raise InputError(
                f"{well.path} holds two versions of one image, which would count its cells twice. "
                "Name the images to measure in a file list."
            )
        for entry in (headers.root / well.path).iterdir():
            if entry.is_dir() and entry.name not in images:
                headers.skipped[f"{well.path}/{entry.name}"] = "a copy, or not listed by its well"
        for number, image in enumerate(images):
            site = int(image) if all(map(str.isdecimal, images)) else number
            placed.append(well._replace(path=f"{well.path}/{image}", site=site))
    return placed


def name_numbered_wells(placed: list[Placed], headers: Headers) -> None:
    """Turn W0014 into B02 where the instrument's index gives the plate's width."""
    widths: dict[str, int] = {}
    for row, image in enumerate(placed):
        if len(image.well) > 4 and image.on_plate and image.well[1:].isdecimal():
            if (folder := image.path.rpartition("/")[0]) not in widths:
                widths[folder] = headers.index(image.path).columns
            if (width := widths[folder]) and (well := numbered_well(int(image.well[1:]), width)):
                placed[row] = image._replace(well=well)
    if not all(widths.values()):
        headers.notes.append(
            "The wells keep their numbers, because nothing gives the plate's size: well 14 is B02 "
            "of 96 wells, and A14 of 384. For names such as B02, give a pattern with {well96} or "
            "{well384}, such as 'W{well96}F{site}T{time}Z{z}C{channel}.tif'."
        )


def part_actions(placed: list[Placed]) -> None:
    """Call it 1b, 1c and so on where Yokogawa's protocol images channel 1 again in one field."""
    actions, rows = defaultdict(set), [row for row, image in enumerate(placed) if image.action]
    for row in rows:
        actions[_slot(placed[row])].add(placed[row].action)
    for row in rows:
        image, in_order = placed[row], sorted(actions[_slot(placed[row])])
        if in_order[0].partition("A")[0] != image.action.partition("A")[0]:
            raise InputError(
                f"{image.path} is of a field that several timelines image ({', '.join(in_order)}), "
                "which may be other places or other times. Say which with {site} or {time} after "
                "the L of a pattern, or give a file list."
            )
        if rank := in_order.index(image.action):
            channel = f"{image.channel}{ascii_lowercase[rank]}"
            placed[row] = image._replace(channel=channel, stain=f"channel{channel}")


def _place(path: str, parts: layouts.Parts, *, use_folder: bool, pages: str = "") -> Placed:
    get = parts.get
    well = f"W{int(number):04d}" if (number := get("well_number")) else layouts.well_of(parts)
    if not well and (given := [f"{name} {parts[name]}" for name in WELL_FIELDS if get(name)]):
        raise InputError(
            f"{path} has {' and '.join(given)}, which is not on the plate. "
            "Use {sample} in the pattern for names that are not wells."
        )
    name = well or (get("sample") or "" if any(parts.values()) else tidy(layouts.stem(path)))
    folder, time, z = layouts.read_folder(path.rpartition("/")[0] if use_folder else "", name)
    return Placed(
        path,
        folder,
        get("plate") or "",
        name,
        int(text) if (text := get("site")) else None,
        time_point(text) if (text := get("time")) else time,
        _channel_id(text) if (text := get("channel")) else None,
        int(text) if (text := get("z")) else z,
        bool(well),
        get("stain") or "",
        get("action") or "",
        pages,
    )
