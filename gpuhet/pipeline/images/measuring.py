"""A worker's task: from the files of some fields to the bytes of their shard."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.backend.threads import parallel_map
from gpuhet.core.errors import InputError
from gpuhet.features.measure import measure_batch
from gpuhet.image.summaries.histograms import cell_histograms
from gpuhet.image.summaries.quality import measure_quality
from gpuhet.pipeline.images import snapshots
from gpuhet.pipeline.images.archive import FileCache
from gpuhet.pipeline.images.feed.batches import Feed
from gpuhet.pipeline.images.feed.budget import Images
from gpuhet.pipeline.images.masks.saved import PackedLabels, pack_labels
from gpuhet.pipeline.images.recipe import Recipe
from gpuhet.pipeline.images.stages import Segmented, segment, with_users_labels
from gpuhet.pipeline.images.survey import Key, Pending
from gpuhet.settings import Segmenter
from gpuhet.store.shards import Shard, StoredField
from gpuhet_kernels.features.texture import FEATURES as TEXTURE_COLUMNS

FieldLabels = tuple[PackedLabels, ...]  # a field's nuclei and cells


@dataclass(frozen=True, eq=False)
class Task:
    feed: Feed
    fields: tuple[Pending, ...]
    recipe: Recipe
    segmenter: Segmenter | None = None
    save_labels: bool = False


@dataclass(frozen=True)
class TaskResult:
    shard: bytes  # empty if no field could be read
    fields: tuple[StoredField, ...]
    failures: dict[Key, str]
    labels: tuple[FieldLabels, ...] = ()  # for each of `fields`, if they were asked for


def measure_task(task: Task) -> TaskResult:
    """Measure the fields that can be read, and give the reason for each of the others."""
    files, failures = FileCache(task.feed.root), {}
    labels: list[FieldLabels] = []

    def load(entry: Pending) -> Images | None:
        for path, _, _ in entry.stamps:
            files.key(path)  # before the pixels, so that a change in between is noticed next time
        try:
            images = task.feed.load(entry.field, task.recipe.channels)
        except InputError as error:
            failures[entry.field.key] = str(error)
            return None
        return with_users_labels(images, entry.field, task.recipe, task.segmenter)

    def work(backend: Backend, entries: Sequence[Pending], batches: dict[str, Array]) -> Shard:
        shard, packed = _measure(backend, task, entries, batches, files)
        labels.extend(packed)
        return shard

    parts = task.feed.run(task.fields, load, work)
    if not parts:
        return TaskResult(b"", (), failures)
    shard = _join(parts)
    return TaskResult(shard.to_bytes(), shard.fields, failures, tuple(labels))


def _measure(
    backend: Backend,
    task: Task,
    entries: Sequence[Pending],
    batches: dict[str, Array],
    files: FileCache,
) -> tuple[Shard, list[FieldLabels]]:
    recipe, diameter = task.recipe, task.recipe.diameter
    with backend.turn():
        segmented = segment(backend, recipe, batches)
        nuclei, bodies, flat = segmented.nuclei, segmented.bodies, list(segmented.flat.values())
        markers = tuple(segmented.flat)
        cells = measure_batch(
            backend,
            segmented.flat,
            nuclei,
            bodies,
            features=recipe.features,
            diameter=diameter,
            nuclear_stain=markers[0],
        )
        counted = backend.xp.stack([cell_histograms(backend, image, bodies) for image in flat], 1)

    # What follows is mostly the host's work, during which the next batch has the device.
    per_marker = TEXTURE_COLUMNS if "texture" in recipe.features else 0
    plain = len(cells.columns) - per_marker * len(markers)
    tables = cells.values[:, :plain].T, cells.values[:, plain:]
    values, texture, histograms = backend.download(*tables, counted)
    field, label, on_edge = cells.field, cells.label, cells.on_edge
    quality = {
        f"{marker}_{figure}": numbers
        for marker, raw in segmented.raw.items()
        for figure, numbers in measure_quality(backend, raw, bodies, diameter).items()
    }
    starts = np.searchsorted(field, np.arange(len(entries) + 1))
    edge_counts = np.bincount(field[on_edge], minlength=len(entries))
    stored = tuple(
        StoredField(
            field=entry.field,
            stamps=entry.stamps,
            content_keys=tuple(files.key(path) for path, _, _ in entry.stamps),
            recipe=recipe.digest,
            start=int(starts[i]),
            cells=int(starts[i + 1] - starts[i]),
            edge_cells=int(edge_counts[i]),
            quality={name: float(numbers[i]) for name, numbers in quality.items()},
            pixel_types={marker: raw.dtype.name for marker, raw in segmented.raw.items()},
        )
        for i, entry in enumerate(entries)
    )

    chosen = snapshots.choose_crops(field, on_edge)
    crops, scales = snapshots.crops(backend, segmented, cells, chosen, diameter)
    crop = np.full(len(field), -1, np.int32)
    crop[chosen] = np.arange(len(chosen))
    shown = _field_to_view(stored)
    planes = [image[shown] for image in flat]
    view, outlines = snapshots.view(backend, planes, nuclei[shown], bodies[shown], diameter)
    shard = Shard(
        fields=stored,
        markers=markers,
        columns=cells.columns[:plain],
        values=values,
        texture=texture.reshape(len(field), len(markers), per_marker),
        label=label.astype(np.int64) if segmented.original is None else segmented.original,
        on_edge=on_edge,
        histograms=histograms,
        crop=crop,
        crops=crops,
        crop_scales=scales,
        thumbnails=snapshots.thumbnails(backend, list(segmented.raw.values())),
        viewed=shown,
        view=view,
        outlines=outlines,
    )
    return shard, _pack(backend, segmented, starts) if task.save_labels else []


def _pack(backend: Backend, segmented: Segmented, starts: npt.NDArray[Any]) -> list[FieldLabels]:
    """Compress each field's labels, numbered as its cells are. Those start at the rows `starts`."""
    batches = backend.download(segmented.nuclei, segmented.bodies)

    def pack(i: int) -> FieldLabels:
        if segmented.original is None:
            return tuple(pack_labels(batch[i]) for batch in batches)
        numbers = np.insert(segmented.original[starts[i] : starts[i + 1]], 0, 0)
        return tuple(pack_labels(numbers[batch[i]]) for batch in batches)

    return parallel_map(pack, range(len(starts) - 1))


def _field_to_view(fields: Sequence[StoredField]) -> int:
    """Any one, but the same however they are batched. The first would mostly be a control."""
    return int(np.argmin([zlib.crc32(repr(entry.field.key).encode()) for entry in fields]))


def _join(parts: Sequence[Shard]) -> Shard:
    """Put the batches of a task end to end."""
    if len(parts) == 1:
        return parts[0]
    fields: list[StoredField] = []
    crop, n_cells, n_crops = [], 0, 0
    for part in parts:
        fields += [replace(entry, start=entry.start + n_cells) for entry in part.fields]
        crop.append(np.where(part.crop < 0, -1, part.crop + n_crops))
        n_cells, n_crops = n_cells + len(part.label), n_crops + len(part.crops)
    stacked = ("texture", "label", "on_edge", "histograms", "crops", "crop_scales", "thumbnails")
    joined: dict[str, Any] = {n: np.concatenate([getattr(p, n) for p in parts]) for n in stacked}
    viewed = _field_to_view(fields)
    part_of = [part for part in parts for _ in part.fields]
    return replace(
        part_of[viewed],
        viewed=viewed,
        fields=tuple(fields),
        values=np.concatenate([part.values for part in parts], axis=1),
        crop=np.concatenate(crop),
        **joined,
    )
