"""Remember the fields whose images have been moved or archived since they were measured."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from gpuhet.core.errors import InputError
from gpuhet.io.images.fields import Field, Listing, file_stamp
from gpuhet.pipeline.survey import list_fields
from gpuhet.settings import Settings
from gpuhet.store.folder import Place, SourceRecord
from gpuhet.store.shards import Stamps, StoredField

Key = tuple[str, str, int, int]


@dataclass(frozen=True)
class Recalled:
    """The fields that are there now, together with those that only the store still has."""

    listing: Listing
    archived: dict[Key, Place]
    record: SourceRecord  # with the estimates that still hold


def is_remembered(settings: Settings, record: SourceRecord | None) -> bool:
    """Whether the source is where the stored images were, or where they were before a move."""
    source = settings.source
    if record is None or not isinstance(source, Path):
        return False
    return str(source) == record.source or (
        source.name == Path(record.source).name and not any(source.rglob("*.*"))
    )


def recall(
    settings: Settings, record: SourceRecord | None, stored: Mapping[Place, StoredField]
) -> Recalled:
    """List the source, and add the stored fields that have lost their images."""
    latest = {entry.field.key: place for place, entry in stored.items()}
    if record is None or not latest:
        listing = list_fields(settings)
        return Recalled(listing, {}, _record(settings, listing))
    earlier = replace(Listing(**record.listing), root=Path(record.listing["root"]))
    remembered = is_remembered(settings, record)
    try:
        listing = list_fields(settings)
    except InputError:
        all_gone = all(_gone(earlier.root, stored[place].stamps) for place in latest.values())
        if settings.drop_missing or not (remembered and all_gone):
            raise
        listing = replace(earlier, skipped=())

    if not remembered and not any(_unchanged(listing.root, e.stamps) for e in stored.values()):
        if settings.drop_missing:
            return Recalled(listing, {}, _record(settings, listing))
        raise InputError(
            f"{settings.out} holds the cells of other images, from {record.source}. Name another "
            "folder for the results, or replace those cells with --drop-missing."
        )
    archived = {} if settings.drop_missing else _archived(listing, latest, stored)
    if archived:
        fields = {field.key: field for field in listing.fields}
        fields |= {key: stored[place].field for key, place in archived.items()}
        listing = replace(
            listing,
            fields=tuple(fields[key] for key in sorted(fields)),
            channel_names=earlier.channel_names | listing.channel_names,
            plate_aliases=earlier.plate_aliases | listing.plate_aliases,
            well_channel_names=earlier.well_channel_names | listing.well_channel_names,
            pixel_size=listing.pixel_size or earlier.pixel_size,
        )
    now = _record(settings, listing)
    if not settings.reestimate:
        now = replace(now, diameters=record.diameters, flat_fields=record.flat_fields)
    return Recalled(listing, archived, now)


def _record(settings: Settings, listing: Listing) -> SourceRecord:
    described = vars(listing) | {"root": str(listing.root), "fields": (), "skipped": ()}
    return SourceRecord(str(settings.source), described)


def _gone(root: Path, stamps: Stamps) -> Stamps:
    return tuple(stamp for stamp in stamps if not (root / stamp[0]).exists())


def _unchanged(root: Path, stamps: Stamps) -> bool:
    path, size, time = stamps[0]
    return (root / path).exists() and (size, time) == file_stamp(root / path)


def _anonymous(stamps: Iterable[tuple[str, int, int]]) -> set[tuple[str, int, int]]:
    """Stamps that stay the same when a file goes to another folder."""
    return {(PurePosixPath(path).name, size, time) for path, size, time in stamps}


def _archived(
    listing: Listing, latest: Mapping[Key, Place], stored: Mapping[Place, StoredField]
) -> dict[Key, Place]:
    """The stored fields that have lost a file, and that nothing now in the source replaces."""
    present: dict[Key, Field] = {field.key: field for field in listing.fields}
    listed = {path for field in listing.fields for path in field.files}
    lost = {
        key: gone
        for key, place in latest.items()
        if (
            gone := _gone(
                listing.root, tuple(s for s in stored[place].stamps if s[0] not in listed)
            )
        )
    }
    if not lost:
        return {}
    known = {path for entry in stored.values() for path in entry.field.files}
    arrived = _anonymous((path, *file_stamp(listing.root / path)) for path in listed - known)

    def replaced(key: Key) -> bool:
        entry = stored[latest[key]]
        if _anonymous(lost[key]) <= arrived:
            return True
        return key in present and not set(present[key].files) <= set(entry.field.files)

    return {key: latest[key] for key in lost if not replaced(key)}
