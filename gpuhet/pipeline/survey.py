"""What there is to measure: the images, users' own labels, and the experiment's design."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from gpuhet.core.errors import InputError
from gpuhet.experiment.design import Design, design_experiment
from gpuhet.experiment.platemap import read_platemap
from gpuhet.io.images.fields import Field, Listing, Plane
from gpuhet.io.images.listing import find_images
from gpuhet.settings import Settings
from gpuhet.store.folder import Contents

# Users' label images travel with a field as two more channels.
NUCLEI_LABELS, CELL_LABELS = "nuclei_labels", "cell_labels"


def label_channels(settings: Settings) -> tuple[str, ...]:
    """The label images that the settings ask for."""
    return tuple(name for name in (NUCLEI_LABELS, CELL_LABELS) if getattr(settings, name))


def list_fields(settings: Settings) -> Listing:
    """List the source's fields, each with its label images."""
    if not isinstance(settings.source, Path):
        raise InputError("Images are read from one folder. Name the folder that holds them all.")
    listing = find_images(settings.source, pattern=settings.pattern)
    if settings.labels and not label_channels(settings):
        raise InputError("labels needs nuclei_labels or cell_labels, the pattern of its files.")
    for channel in label_channels(settings):
        labels = find_images(settings.labels or listing.root, pattern=getattr(settings, channel))
        listing = _attach(listing, labels, channel)
    return listing


def _attach(listing: Listing, labels: Listing, channel: str) -> Listing:
    """Add each label image to its field. A lone plate on both sides need not have one name."""
    skip = 1 if len(listing.plates) == len(labels.plates) == 1 else 0
    inside = labels.root.is_relative_to(listing.root)
    folder = labels.root.relative_to(listing.root) if inside else labels.root
    planes: dict[tuple[object, ...], tuple[Plane, ...]] = {}
    for field in labels.fields:
        if len(field.files) > 1:
            raise InputError(f"{channel} matches both {field.files[0]} and {field.files[1]}.")
        path = (folder / field.files[0]).as_posix()
        planes[field.key[skip:]] = (field.planes[0][1][0]._replace(path=path),)
    if not any(field.key[skip:] in planes for field in listing.fields):
        raise InputError(
            f"No file that matches {channel} has the plate, well and site of an image: the first "
            f"is of {field_name(labels.fields[0])}, and the first image of "
            f"{field_name(listing.fields[0])}."
        )
    fields = (
        replace(field, planes=(*field.planes, (channel, planes[field.key[skip:]])))
        if field.key[skip:] in planes
        else field
        for field in listing.fields
    )
    taken = {plane.path for (plane,) in planes.values()}
    skipped = tuple(entry for entry in listing.skipped if entry[0] not in taken)
    return replace(listing, fields=tuple(fields), skipped=skipped)


def only_channels(field: Field, channels: tuple[str, ...]) -> Field:
    """The field with just those of `channels` that it has, in their order."""
    planes = dict(field.planes)
    return replace(field, planes=tuple((c, planes[c]) for c in channels if c in planes))


def field_name(field: Field) -> str:
    """As `keep_fields` and `exclude_fields` spell a field."""
    return f"{field.plate}/{field.well}/{field.site}"


def has_gone(path: Path, earlier: object) -> bool:
    """Whether `path` is missing, but is named like the input that an earlier run had there."""
    return isinstance(earlier, str) and Path(earlier).name == path.name and not path.exists()


def load_platemap(settings: Settings, contents: Contents | None = None) -> pd.DataFrame | None:
    """Read the plate map, or take the stored one if its file has left with the images."""
    if settings.platemap is None:
        return None
    if contents and has_gone(settings.platemap, contents.settings.get("platemap")):
        return contents.platemap
    return read_platemap(settings.platemap)


def design_of(listing: Listing, platemap: pd.DataFrame | None, settings: Settings) -> Design:
    """Say which population and markers each well holds."""
    stains = tuple(c for c in listing.channel_ids if c not in (NUCLEI_LABELS, CELL_LABELS))
    if stains != listing.channel_ids:
        listing = replace(listing, fields=tuple(only_channels(f, stains) for f in listing.fields))
    return design_experiment(
        listing,
        platemap,
        population=settings.population,
        channels=settings.channels,
        nuclei=settings.nuclei,
        controls=settings.controls,
    )
