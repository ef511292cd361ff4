"""Remember the fields whose images have been moved or archived since they were measured."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from gpuhet.backend.threads import parallel_map, thread_count
from gpuhet.core.errors import InputError
from gpuhet.core.files import file_stamp
from gpuhet.core.keys import content_key
from gpuhet.io.images.fields import Field, Listing
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.images.survey import Key, list_fields
from gpuhet.settings import Settings
from gpuhet.store.folder import Inspection
from gpuhet.store.records import Place, SourceRecord
from gpuhet.store.shards import Stamps, StoredField

KEY_BLOCKS = 4  # of an image, whose noise differs everywhere from any other's


class FileCache:
    """The size, time and content key of the files below a folder, each looked up once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._stamps: dict[str, tuple[int, int]] = {}
        self._keys: dict[str, str] = {}

    def stamp(self, path: str) -> tuple[int, int]:
        if path not in self._stamps:
            self._stamps[path] = file_stamp(self.root / path)
        return self._stamps[path]

    def key(self, path: str) -> str:
        if path not in self._keys:
            self._keys[path] = content_key(self.root / path, KEY_BLOCKS)
        return self._keys[path]

    def look_up(self, paths: Iterable[str]) -> None:
        """Get the keys of many files on all cores, ahead of their use."""
        new, threads = list(set(paths).difference(self._keys)), thread_count()
        parallel_map(lambda first: list(map(self.key, new[first::threads])), range(threads))

    def stamps(self, field: Field) -> Stamps:
        return tuple((path, *self.stamp(path)) for path in field.files)

    def have_content_of(self, entry: StoredField) -> bool:
        """Whether no file is known to hold something else than was measured."""
        pairs = zip(entry.stamps, entry.content_keys, strict=False)
        return all(not key or self.key(stamp[0]) in ("", key) for stamp, key in pairs)


@dataclass(frozen=True)
class KnownFields:
    """The fields that are there now, together with those that only the store still has."""

    listing: Listing
    files: FileCache
    archived: dict[Key, Place]
    record: SourceRecord  # with the estimates of earlier runs
    store: Inspection

    @property
    def latest(self) -> dict[Key, Place]:
        """Where each stored field's newest cells are."""
        return {entry.field.key: place for place, entry in self.store.fields.items()}


def recall(settings: Settings, earlier: EarlierResults) -> KnownFields:
    """List the source, and add the stored fields that have lost their images."""
    inspection = (
        earlier.store.inspect(earlier.contents) if earlier.store else Inspection({}, (), ())
    )
    stored, source = inspection.fields, str(settings.source[0])
    record = earlier.source if isinstance(earlier.source, SourceRecord) else None
    before = Listing(settings.source[0], "as stored", ())
    if record:
        before = replace(Listing(**record.listing), root=settings.source[0])
    # With nothing to say where stored cells came from, they are kept as if they were from here.
    remembered = earlier.is_source(settings.source) or not earlier.source_paths
    try:
        listing = list_fields(settings)
    except InputError:
        paths = (path for entry in stored.values() for path, _, _ in entry.stamps)
        some_left = any((before.root / path).exists() for path in paths)
        held = stored or inspection.unreadable
        if settings.drop_missing or not remembered or not held or some_left:
            raise
        listing = before

    files = FileCache(listing.root)
    recalled = KnownFields(listing, files, {}, SourceRecord(source, {}), inspection)
    related = remembered or any(files.stamps(e.field)[0] in e.stamps for e in stored.values())
    if stored and not related and not settings.drop_missing:
        raise InputError(
            f"{settings.out} holds the cells of other images, from {earlier.source_paths[0]}. Name "
            "another folder for the results, or replace those cells with --drop-missing."
        )
    archived = {} if settings.drop_missing else _archived(recalled)
    if archived:
        fields = {field.key: field for field in listing.fields}
        fields |= {key: stored[place].field for key, place in archived.items()}
        listing = replace(
            listing,
            fields=tuple(fields[key] for key in sorted(fields)),
            channel_names=before.channel_names | listing.channel_names,
            plate_aliases=before.plate_aliases | listing.plate_aliases,
            well_channel_names=before.well_channel_names | listing.well_channel_names,
            well_metadata=before.well_metadata | listing.well_metadata,
            transmitted=tuple(dict.fromkeys(before.transmitted + listing.transmitted)),
            pixel_size=listing.pixel_size or before.pixel_size,
        )
    described = vars(listing) | {"root": str(listing.root), "fields": (), "skipped": ()}
    if record is None or not related or settings.reestimate:
        record = recalled.record
    record = replace(record, source=source, listing=described)
    return KnownFields(listing, files, archived, record, inspection)


def _archived(recalled: KnownFields) -> dict[Key, Place]:
    """The stored fields that have lost a file, and that nothing now in the source replaces."""
    files, stored, latest = recalled.files, recalled.store.fields, recalled.latest
    present = {field.key: field for field in recalled.listing.fields}
    listed = {path for field in present.values() for path in field.files}

    def identities(entry: StoredField) -> dict[str, object]:
        """What each file is known by under any name: its content, else its size and time."""
        keys = entry.content_keys or [""] * len(entry.stamps)
        return {stamp[0]: key or stamp[1:] for stamp, key in zip(entry.stamps, keys, strict=True)}

    lost = {
        key: Counter(
            identity
            for path, identity in identities(stored[place]).items()
            if path not in listed and not (files.root / path).exists()
        )
        for key, place in latest.items()
    }
    if not any(lost.values()):
        return {}
    known = {pair for entry in stored.values() for pair in identities(entry).items()}
    arrived: Counter[object] = Counter()
    files.look_up(listed)
    for path in listed:
        if known.isdisjoint([(path, files.key(path)), (path, files.stamp(path))]):
            arrived.update([files.key(path), files.stamp(path)])

    def is_replaced(key: Key) -> bool:
        if all(identity in arrived for identity in lost[key]):
            return True  # renamed, and so measured under its new name
        if key in present and not {*present[key].files} <= {*stored[latest[key]].field.files}:
            raise InputError(
                f"{present[key].files[0]} is of the same field as "
                f"{stored[latest[key]].stamps[0][0]}, which has gone and whose cells are stored. "
                "Put the new images in a folder of their own, as another plate, or forget the old "
                "cells with --drop-missing."
            )
        return False

    return {key: latest[key] for key in latest if lost[key] and not is_replaced(key)}
