"""A worker's task: from the files of some fields to the bytes of their shard."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gpuhet.backend.base import Backend
from gpuhet.backend.device import get_backend
from gpuhet.core.errors import InputError
from gpuhet.features.dictionary import texture_columns
from gpuhet.features.measure import measure_batch
from gpuhet.image.histograms import cell_histograms
from gpuhet.image.quality import measure_quality
from gpuhet.pipeline.images import snapshots
from gpuhet.pipeline.images.recipe import Recipe
from gpuhet.pipeline.images.stages import Images, load_field, segment, turn_on
from gpuhet.pipeline.images.survey import Pending
from gpuhet.store.shards import Shard, StoredField

Loaded = tuple[Pending, Images]


@dataclass(frozen=True, eq=False)
class Task:
    root: Path
    fields: tuple[Pending, ...]
    recipe: Recipe
    device: str


@dataclass(frozen=True)
class Outcome:
    shard: bytes  # empty if no field could be read
    fields: tuple[StoredField, ...]
    failures: dict[tuple[str, str, int, int], str]


def measure_task(task: Task) -> Outcome:
    """Measure the fields that can be read, and give the reason for each of the others."""
    backend, failures = get_backend(task.device), {}

    def loaded() -> Iterator[Loaded]:
        for entry in task.fields:
            try:
                yield entry, load_field(task.root, entry.field, task.recipe.channels)
            except InputError as error:
                failures[entry.field.key] = str(error)

    parts: list[Shard] = []
    for batch in _batches(backend, loaded()):
        with turn_on(backend):
            parts += _measure_within_memory(backend, task.recipe, batch)
    if not parts:
        return Outcome(b"", (), failures)
    shard = _join(parts)
    return Outcome(shard.to_bytes(), shard.fields, failures)


def _batches(backend: Backend, fields: Iterator[Loaded]) -> Iterator[list[Loaded]]:
    """Gather runs of fields that are alike in size and type, as many as suit the device."""

    def form(entry: Loaded) -> list[Any]:
        return [(image.shape, image.dtype) for image in entry[1].values()]

    batch: list[Loaded] = []
    size = 0
    for entry in fields:
        if batch and form(entry) != form(batch[0]):
            yield batch
            batch = []
        if not batch:
            with turn_on(backend):
                size = backend.batch_size(sum(image.size for image in entry[1].values()))
        batch.append(entry)
        if len(batch) == size:
            yield batch
            batch = []
    if batch:
        yield batch


def _measure_within_memory(backend: Backend, recipe: Recipe, batch: list[Loaded]) -> list[Shard]:
    """Measure a batch, in halves if the device runs out of memory."""
    try:
        return [_measure(backend, recipe, batch)]
    except MemoryError:  # CuPy's OutOfMemoryError is one
        if len(batch) == 1:
            raise
    halves = batch[: len(batch) // 2], batch[len(batch) // 2 :]
    return [part for half in halves for part in _measure_within_memory(backend, recipe, half)]


def _measure(backend: Backend, recipe: Recipe, batch: list[Loaded]) -> Shard:
    host, diameter = backend.to_host, recipe.diameter
    found = segment(backend, recipe, [images for _, images in batch])
    markers, flat = tuple(found.flat), list(found.flat.values())
    cells = measure_batch(
        backend, found.flat, found.nuclei, found.bodies, features=recipe.features, diameter=diameter
    )
    per_marker = len(texture_columns(markers[0])) if "texture" in recipe.features else 0
    plain = len(cells.columns) - per_marker * len(markers)
    values, field, on_edge = host(cells.values[:, :plain].T), host(cells.field), host(cells.on_edge)

    quality = {
        f"{marker}_{figure}": numbers
        for marker, raw in found.raw.items()
        for figure, numbers in measure_quality(backend, raw, found.bodies, diameter).items()
    }
    counts = np.bincount(field, minlength=len(batch))
    edge_counts = np.bincount(field[on_edge], minlength=len(batch))
    stored = tuple(
        StoredField(
            field=entry.field,
            stamps=entry.stamps,
            content_keys=entry.content_keys,
            recipe=recipe.digest,
            start=int(counts[:i].sum()),
            cells=int(counts[i]),
            edge_cells=int(edge_counts[i]),
            quality={name: float(numbers[i]) for name, numbers in quality.items()},
            pixel_types={marker: raw.dtype.name for marker, raw in found.raw.items()},
        )
        for i, (entry, _) in enumerate(batch)
    )

    chosen = snapshots.choose_crops(field, on_edge)
    crops, scales = snapshots.crops(backend, flat, field[chosen], values[1:3, chosen], diameter)
    crop = np.full(len(field), -1, np.int32)
    crop[chosen] = np.arange(len(chosen))
    first = [image[0] for image in flat]
    view, outlines = snapshots.view(backend, first, found.nuclei[0], found.bodies[0], diameter)
    return Shard(
        fields=stored,
        markers=markers,
        columns=cells.columns[:plain],
        values=values,
        texture=host(cells.values[:, plain:]).reshape(len(field), len(markers), per_marker),
        label=host(cells.label).astype(np.int64) if found.original is None else found.original,
        on_edge=on_edge,
        histograms=np.stack([host(cell_histograms(backend, f, found.bodies)) for f in flat], 1),
        crop=crop,
        crops=crops,
        crop_scales=scales,
        thumbnails=snapshots.thumbnails(backend, list(found.raw.values())),
        view=view,
        outlines=outlines,
    )


def _join(parts: Sequence[Shard]) -> Shard:
    """Put the batches of a task end to end."""
    fields: list[StoredField] = []
    crop, n_cells, n_crops = [], 0, 0
    for part in parts:
        fields += [replace(entry, start=entry.start + n_cells) for entry in part.fields]
        crop.append(np.where(part.crop < 0, -1, part.crop + n_crops))
        n_cells, n_crops = n_cells + len(part.label), n_crops + len(part.crops)
    stacked = ("texture", "label", "on_edge", "histograms", "crops", "crop_scales", "thumbnails")
    joined: dict[str, Any] = {n: np.concatenate([getattr(p, n) for p in parts]) for n in stacked}
    return replace(
        parts[0],
        fields=tuple(fields),
        values=np.concatenate([part.values for part in parts], axis=1),
        crop=np.concatenate(crop),
        **joined,
    )
