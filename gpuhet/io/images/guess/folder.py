"""Work out what the images in a folder are, or say why that cannot be told."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from gpuhet.core.errors import InputError
from gpuhet.core.files import naming
from gpuhet.core.names import listed
from gpuhet.io.images import layouts
from gpuhet.io.images.fields import Placed, Skipped
from gpuhet.io.images.formats import ome_zarr
from gpuhet.io.images.formats.stack import widest
from gpuhet.io.images.guess import placing
from gpuhet.io.images.guess.copies import without_copies, without_pictures
from gpuhet.io.images.guess.patterns import Pattern
from gpuhet.io.images.guess.positions import wells_in_names
from gpuhet.io.images.guess.side_files import derived_files, instrument_files
from gpuhet.io.images.headers import Headers, spread
from gpuhet.io.sources import IMAGE_FORMATS, IMAGE_SUFFIXES

_ONE_FILE_PER_FIELD = "one file per field"


class Guess(NamedTuple):
    """The name of the layout, the images that follow it, and the files that do not."""

    layout: str
    placed: list[Placed]
    skipped: list[Skipped]


def guess_folder(headers: Headers, pattern: str | None, notes: list[str], *, alone: bool) -> Guess:
    """Place the images below `headers.root`. `alone` says that the user named the only file."""
    stores = [prefix for prefix, names in headers.folders.items() if names is None]
    files = [prefix + name for prefix, names in headers.folders.items() for name in names or ()]
    images = [path for path in files if path.lower().endswith(IMAGE_SUFFIXES)]
    if not images and not stores:
        held = f"It holds {listed(files, 3)}." if files else "It is empty."
        raise InputError(f"There are no {IMAGE_FORMATS} images in {headers.root}. {held}")
    skipped = [(path, "not an image that gpuhet reads") for path in set(files).difference(images)]
    skipped += instrument_files(images)
    images = _without(images, skipped)

    if pattern is not None and images:
        layout, placed = "pattern", _by_pattern(images, Pattern(pattern), skipped)
        reason = "does not match the pattern"
    else:
        skipped += derived_files(images)
        images = _without(images, skipped)
        layout, placed = placing.by_layout(images)
        reason = "not named like the other images"
        if not placed and stores:
            layout, placed = "OME-Zarr", _in_stores(headers, stores, skipped)
            reason = "lies beside an OME-Zarr store"
        elif not placed:
            layout, placed = _ONE_FILE_PER_FIELD, _whole_fields(images, headers, alone=alone)
            reason = "holds one channel or a picture, unlike the other images"
    if not placed:
        raise InputError(
            f"The images in {headers.root} follow no layout that gpuhet knows. They are named like "
            f"{listed(images or files, 3)}. Give a pattern that says where the well and channel "
            "are, such as --pattern '*_{well}_s{site}_{channel}.tif', or a file list as the source."
        )
    accounted = {image.path for image in placed}.union(path for path, _ in skipped)
    skipped += [(path, reason) for path in images if path not in accounted]
    if layout != "OME-Zarr":
        skipped += [(store, "an OME-Zarr store among other images") for store in stores]

    placed = without_pictures(placed, headers, skipped)
    if pattern is None or not re.search(r"\{(?:plate|sample)\}", pattern):
        placed = without_copies(placed, skipped)
    placed = placing.part_actions(placed)
    placed = placing.name_numbered_wells(placed, lambda path: headers.index(path).columns, notes)
    return Guess(layout, placed, skipped)


def _without(paths: list[str], skipped: Iterable[Skipped]) -> list[str]:
    unwanted = {path for path, _ in skipped}
    return [path for path in paths if path not in unwanted]


def _by_pattern(images: list[str], pattern: Pattern, skipped: list[Skipped]) -> list[Placed]:
    placed = placing.by_pattern(images, pattern)
    if not placed:
        raise InputError(
            f"No image matches the pattern {pattern.text!r}. They are named like "
            f"{listed(images, 3)}. {pattern.mismatch(images[0])}"
        )
    derived = dict(derived_files([image.path for image in placed], pattern.text))
    skipped += derived.items()
    return [image for image in placed if image.path not in derived]


def _in_stores(headers: Headers, stores: list[str], skipped: list[Skipped]) -> list[Placed]:
    derived = dict(derived_files([store.rstrip("/") for store in stores]))
    placed = []
    for store in stores:
        with naming(headers.root / store):
            is_mask = len(stores) > 1 and ome_zarr.holds_labels(headers.root / store)
        if reason := "a segmentation" if is_mask else derived.get(store.rstrip("/")):
            skipped.append((store, reason))
        else:
            placed += placing.in_zarr(headers.root, store, skipped)
    return placed


def _whole_fields(images: list[str], headers: Headers, *, alone: bool) -> list[Placed]:
    """Place files that each hold all of a field's channels; none if the files are not like that."""
    headers.learn_colour(images)

    def kind(path: str) -> str:
        stacks = headers.read(path)
        if isinstance(stacks, str):
            return "damaged"
        largest = stacks[widest(stacks)]
        has_wells = largest.well or wells_in_names(list(stacks.values()), in_one_well=True)
        if layouts.is_microscope_file(path) or has_wells or largest.has_siblings:
            return "field"
        if headers.channels(largest) == 1:
            return "channel"
        return "picture" if largest.is_picture else "field"

    if not alone:
        sampled = {kind(path) for path in spread(images)}
        if sampled == {"damaged"}:
            raise InputError(f"The images cannot be read. {headers.read(images[0])}.")
        if sampled <= {"channel", "damaged"}:
            return _one_channel_plate(images, headers)
        kinds = [kind(path) for path in images]
        # Pictures are fields only where nothing better is there.
        wanted = "field" if "field" in kinds else "picture"
        if wanted == "picture" and 2 * sum(headers.in_colour.values()) <= len(headers.in_colour):
            return []  # most are one channel in a tint
        images = [p for p, k in zip(images, kinds, strict=True) if k in (wanted, "damaged")]
        # Merged images among single channels: the user must say which are meant.
        if len(images) < kinds.count("channel") * (1 if wanted == "field" else 2):
            return []
    return placing.by_well(images) or placing.by_path(images)


def _one_channel_plate(images: list[str], headers: Headers) -> list[Placed]:
    """With one channel, ImageXpress and others leave it out of the name: Plate_B02.tif."""
    placed = placing.by_well(images)
    from_imagexpress = any(re.search(layouts.TIME_FOLDER, path) for path in images[:1]) or any(
        name.lower().endswith(".htd") for names in headers.folders.values() for name in names or ()
    )
    # Otherwise folders could be channels, and C01, C02 or F01, F02 could count channels or fields.
    rows = {image.well[0] for image in placed}
    is_clear = len({image.folder for image in placed}) == 1 and rows not in map(set, "CDFP")
    # So could the series of a file.
    is_clear &= all(len(stacks) == 1 for stacks in headers.sample(placed))
    return placed if from_imagexpress or is_clear else []
