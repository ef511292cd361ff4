"""What there is to measure: the images, users' own labels, and each well's stains."""

from dataclasses import dataclass, replace

from gpuhet.core.errors import InputError
from gpuhet.core.notes import Notes
from gpuhet.experiment.design import Assignment
from gpuhet.experiment.joining import list_samples
from gpuhet.experiment.staining import Stains, nuclear_marker, well_stains
from gpuhet.io.images.fields import Field, Listing, Plane, Well
from gpuhet.io.images.listing import find_images
from gpuhet.settings import Settings
from gpuhet.store.shards import Stamps

Key = tuple[str, str, int, int]  # a field's plate, well, site and time
# Users' label images travel with a field as two more channels.
NUCLEI_LABELS, CELL_LABELS = "nuclei_labels", "cell_labels"


def label_channels(settings: Settings) -> tuple[str, ...]:
    """The label images that the settings ask for."""
    return tuple(name for name in (NUCLEI_LABELS, CELL_LABELS) if getattr(settings, name))


def list_fields(settings: Settings) -> Listing:
    """List the source's fields, each with its label images."""
    if len(settings.source) > 1:
        raise InputError("Images are read from one folder. Name the folder that holds them all.")
    listing = find_images(settings.source[0], pattern=settings.pattern)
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


@dataclass(frozen=True)
class Staining:
    """The markers in the wells that are to be measured."""

    nuclei: str
    markers: tuple[str, ...]  # the nuclear one first
    wells: dict[Well, Stains]  # likewise


def find_staining(
    listing: Listing, design: Assignment, settings: Settings, notes: Notes
) -> Staining:
    """Say which marker each channel holds. A well without the nuclear one cannot be measured."""
    stains = tuple(c for c in listing.channel_ids if c not in (NUCLEI_LABELS, CELL_LABELS))
    if stains != listing.channel_ids:
        listing = replace(listing, fields=tuple(only_channels(f, stains) for f in listing.fields))
    entries = design.channels.fillna("").to_dict("records") or [{}] * len(listing.fields)
    rows = zip(listing.fields, entries, design.unmapped, strict=True)
    mapped = {(field.plate, field.well): entry for field, entry, why in rows if not why}
    remarks: list[str] = []
    wells = well_stains(listing, mapped, settings.channels or {}, settings.nuclei, remarks)
    notes.add(*remarks)
    nuclei = nuclear_marker(settings.nuclei, wells, listing)
    wells = {
        well: dict(sorted(stained.items(), key=lambda item: item[1] != nuclei))
        for well, stained in wells.items()
        if nuclei in stained.values()
    }
    skipped = mapped.keys() - wells.keys()
    if len(left := design.samples[[field.key[:2] in skipped for field in listing.fields]]):
        notes.add(f"The images of {list_samples(left)} were left out: not stained for {nuclei}.")
    markers = dict.fromkeys(marker for stained in wells.values() for marker in stained.values())
    return Staining(nuclei, tuple(markers), wells)


@dataclass(frozen=True)
class Pending:
    """A field that is to be measured, and what its files were when that was decided."""

    field: Field
    stamps: Stamps
