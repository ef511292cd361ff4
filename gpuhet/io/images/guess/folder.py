"""Work out what the images in a folder are, or say why that cannot be told."""

import re

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.io.images import layouts
from gpuhet.io.images.fields import Placed
from gpuhet.io.images.formats.stack import widest
from gpuhet.io.images.guess import derived, placing
from gpuhet.io.images.guess.patterns import Pattern
from gpuhet.io.images.guess.positions import wells_of
from gpuhet.io.images.guess.suggestion import layout_error
from gpuhet.io.images.headers import Headers, sampled_paths
from gpuhet.io.sources import IMAGE_FORMATS, IMAGE_SUFFIXES


def guess_folder(headers: Headers, pattern: str | None) -> tuple[str, list[Placed]]:
    """Name the layout of the images below `headers.root`, and place those that follow it."""
    skipped = headers.skipped
    stores = [prefix for prefix, names in headers.folders.items() if names is None]
    files = [prefix + name for prefix, names in headers.folders.items() for name in names or ()]
    images = [path for path in files if path.lower().endswith(IMAGE_SUFFIXES)]
    if not images and not stores:
        held = f"It holds {listed(files, 3)}." if files else "It is empty."
        raise InputError(f"There are no {IMAGE_FORMATS} images in {headers.root}. {held}")
    skipped |= dict.fromkeys(set(files).difference(images), "not an image that gpuhet reads")
    skipped |= derived.of_instrument(images) | (derived.by_name(images) if pattern is None else {})
    images = [path for path in images if path not in skipped]

    if pattern is not None and images:
        layout, placed = "pattern", placing.by_pattern(images, Pattern(pattern))
        if not placed:
            kept = sorted(set(images).difference(derived.by_name(images)))
            raise layout_error(f"No image matches the pattern {pattern!r}.", headers.root, kept)
        skipped |= derived.by_name([image.path for image in placed], pattern)
    else:
        layout, placed = placing.by_layout(images)
        if not placed and stores:
            skipped |= derived.by_name([store.rstrip("/") for store in stores])
            kept = [store for store in stores if store.rstrip("/") not in skipped]
            layout, placed = "OME-Zarr", [i for s in kept for i in placing.in_zarr(s, headers)]
        elif not placed:
            layout, placed = "one file per field", _whole_fields(images, headers)
    if not placed:
        why = f"The images in {headers.root} follow no layout that gpuhet knows."
        raise layout_error(why, headers.root, images or files)
    reason = "does not match the pattern" if pattern else "unlike the other images in name or kind"
    unplaced = set(images).difference((image.path for image in placed), skipped)
    skipped |= dict.fromkeys(unplaced, reason)
    if layout != "OME-Zarr":
        skipped |= dict.fromkeys(stores, "an OME-Zarr store among other images")

    placed = derived.without_pictures(placed, headers)
    if pattern is None or not re.search(r"\{(?:plate|sample)\}", pattern):
        placed = derived.without_copies(placed, skipped)
    placing.part_actions(placed)
    placing.name_numbered_wells(placed, headers)
    return layout, placed


def _whole_fields(images: list[str], headers: Headers) -> list[Placed]:
    """Place files that each hold all of a field's channels; none if the files are not like that."""
    headers.learn_colour(images)

    def kind(path: str) -> str:
        if isinstance(stacks := headers.read(path), str):
            return "damaged"
        largest = stacks[widest(stacks)]
        has_wells = wells_of(list(stacks.values()), path, in_one_well=True)
        if layouts.is_microscope_file(path) or has_wells or largest.has_siblings:
            return "field"
        if headers.channels(largest) == 1:
            return "channel"
        return "picture" if largest.is_picture else "field"

    sampled = set(map(kind, sampled_paths(images)))
    if sampled == {"damaged"}:
        raise InputError(f"The images cannot be read. {headers.read(images[0])}.")
    if sampled <= {"channel", "damaged"} and len(images) > 1:
        return _single_channels(images, headers)
    if len(images) > 1:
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


def _single_channels(images: list[str], headers: Headers) -> list[Placed]:
    """Place files of one channel each, unless one could be another channel of the next."""
    placed, samples = placing.by_well(images), placing.by_path(images)
    names = (stacks[widest(stacks)].channel(0)[0] for stacks in headers.readable(samples))
    if (first := next(names)) and all(name == first for name in names):
        return placed or samples
    # With one channel, ImageXpress and others leave it out of the name: Plate_B02.tif.
    from_imagexpress = any(re.search(layouts.TIME_FOLDER, path) for path in images[:1]) or any(
        name.lower().endswith(".htd") for names in headers.folders.values() for name in names or ()
    )
    # Otherwise folders could be channels, and C01, C02 or F01, F02 could count channels or fields.
    rows = {image.well[0] for image in placed}
    is_clear = len({image.folder for image in placed}) == 1 and rows not in map(set, "CDFP")
    # So could the series of a file.
    is_clear &= all(len(stacks) == 1 for stacks in headers.sample(placed))
    return placed if from_imagexpress or is_clear else []
