"""From paths to the plate, well, site and channel that each one names. No image is opened."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from gpuhet.core.errors import InputError
from gpuhet.core.extras import MissingExtraError
from gpuhet.core.names import tidy
from gpuhet.core.wells import normalise_well
from gpuhet.io.images import layouts
from gpuhet.io.images.fields import DEFAULT_PLATE, channel_id
from gpuhet.io.images.formats import ome_zarr
from gpuhet.io.images.layouts import Parts


class Placed(NamedTuple):
    """What a path says about an image. None is for what only its header can say."""

    path: str
    folder: str  # the subfolders that name a plate
    plate: str  # the plate, as the file's name has it
    well: str
    site: int | None = None
    time: int | None = None
    channel: str | None = None
    z: int | None = None
    problem: str = ""


def by_layout(paths: list[str]) -> tuple[str, list[Placed]]:
    """Place the paths that follow some instrument's naming, and name the instruments."""
    match, place = layouts.layout_matcher(), _Placer()
    placed, found = [], {}
    for path in paths:
        if named := match(path.rpartition("/")[2]):
            found[named[0].removesuffix(", renamed")] = True
            placed.append(place(path, named[1], use_folder=True))
    return " and ".join(found), placed


def by_pattern(paths: list[str], pattern: str) -> list[Placed]:
    """Place the paths that match. If none does, a bare file name is sought in every subfolder."""
    match, place = layouts.pattern_matcher(pattern), _Placer()
    placed = [
        place(path, parts, use_folder=False)
        for path in paths
        if (parts := match(tidy(path))) is not None
    ]
    if placed or "/" in pattern:
        return placed
    return [
        place(path, parts, use_folder="{plate}" not in pattern)
        for path in paths
        if (parts := match(tidy(path.rpartition("/")[2]))) is not None
    ]


def by_file(paths: list[str]) -> list[Placed]:
    """Place files that are whole fields: by well if every name gives one, else by their path."""
    regex, place = re.compile(layouts.WELL_FILE), _Placer()
    matches = [regex.fullmatch(layouts.stem(path.rpartition("/")[2])) for path in paths]
    parts = [match.groupdict() for match in matches if match and normalise_well(match["well"])]
    if len(parts) == len(paths):
        placed = [place(*pair, use_folder=True) for pair in zip(paths, parts, strict=True)]
        # Several prefixes in a folder are likelier conditions ("ctrl_D07", "drug_D07") than plates.
        if len({p.folder for p in placed}) == len({(p.folder, p.plate) for p in placed}):
            return placed
    return [place(path, {}, use_folder=False) for path in paths]


def in_zarr(root: Path, store: str) -> Iterator[Placed]:
    """Place the images of the OME-Zarr store at `store` ("" or "a/b.zarr/") below `root`."""
    own_name = store.rstrip("/").removesuffix(".zarr").removesuffix(".ome")
    try:
        name, wells = ome_zarr.plate_contents(root / store)
    except MissingExtraError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{root / store} is not a readable OME-Zarr store ({error})") from error
    if not wells:
        yield Placed(store.rstrip("/") or ".", "", "", own_name or "image")
    for path in wells:
        well = Placed(store + path, own_name, name or "", normalise_well(path) or path)
        try:
            images = ome_zarr.well_images(root / well.path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            yield well._replace(problem=f"{well.path} cannot be read: {error}")
            continue
        for number, image in enumerate(images):
            site = int(image) if all(map(str.isdecimal, images)) else number
            yield well._replace(path=f"{well.path}/{image}", site=site)


def plate_names(placed: list[Placed]) -> dict[tuple[str, str], str]:
    """Name each plate, given as its folder and its name in the files, by the first that it has."""
    in_folder = defaultdict(set)
    for image in placed:
        in_folder[image.folder].add(image.plate)
    return {
        (folder, plate): (
            f"{folder}/{plate}"
            if folder and plate and len(plates) > 1
            else folder or plate or DEFAULT_PLATE
        )
        for folder, plates in in_folder.items()
        for plate in plates
    }


class _Placer:
    """Turns a name's parts into numbers and wells, remembering those that it has seen."""

    def __init__(self) -> None:
        self._well = cache(lambda **parts: layouts.well_of(parts))
        self._folder = cache(_read_folder)
        self._channel = cache(channel_id)

    def __call__(self, path: str, parts: Parts, *, use_folder: bool) -> Placed:
        get = parts.get
        if get("well") or get("row"):
            well = self._well(well=get("well"), row=get("row"), column=get("column"))
            if well is None:
                given = get("well") or f"row {get('row')}, column {get('column')}"
                raise InputError(
                    f"{path} names the well {given}, but plates end at AF48. "
                    "Use {sample} in the pattern for names that are not wells."
                )
        elif any(get(name) for name in layouts.FIELDS):
            well = get("sample") or "A01"
        else:
            well = tidy(layouts.stem(path))
        folder, time, z = "", None, None
        if use_folder:
            folder, time, z = self._folder(path.rpartition("/")[0], well)
        site, channel = get("site"), get("channel")
        return Placed(
            path,
            folder,
            get("plate") or "",
            well,
            int(site) if site else None,
            int(named) if (named := get("time")) else time,
            self._channel(channel) if channel else None,
            int(named) if (named := get("z")) else z,
        )


def _read_folder(folder: str, well: str) -> tuple[str, int | None, int | None]:
    """Return the part of a folder's path that names a plate, and the time and z that it gives."""
    plate, time, z = [], None, None
    parts = folder.split("/") if folder else []
    for depth, part in enumerate(parts):
        if found := re.fullmatch(layouts.TIME_FOLDER, part, re.IGNORECASE):
            time = int(found[1])
        elif found := re.fullmatch(layouts.Z_FOLDER, part, re.IGNORECASE):
            z = int(found[1])
        elif re.fullmatch(layouts.PLAIN_FOLDER, part, re.IGNORECASE):
            continue
        # A plate called P1 has a well P01, so only the usual spellings count as a well's folder.
        elif depth < len(parts) - 1 or len(part) < 3 or normalise_well(part) != well:
            plate.append(tidy(part))
    return "/".join(plate), time, z
