"""Users' own label images: any numbering in, the stages' dense int32 numbering out."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import check_image
from gpuhet.image.objects import Objects, largest_labels, object_labels, object_starts
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.image.labels import MAX_REACH, expand_rows, map_labels, mark_labels


@dataclass(frozen=True)
class Numbered:
    """A batch of labels numbered 1..n in each field, and the numbers that they had before."""

    labels: Array  # (field, y, x) int32, on the device
    counts: npt.NDArray[np.int64]  # (field,)
    original: npt.NDArray[np.int64]  # (objects,): field after field, ascending within each


def check_labels(labels: Any, name: str, *, like: Any = None) -> Any:
    """Return a label image, 2-D or (field, y, x), as integers: 0 is background."""
    labels = check_image(labels, name, like=like)
    if labels.dtype.kind == "b":
        raise InputError(
            f"{name} is a boolean mask. Number its objects first, as scipy.ndimage.label does."
        )
    if labels.dtype.kind != "u" and float(labels.min()) < 0:
        raise InputError(f"{name} holds the negative label {labels.min()}. Background must be 0.")
    if labels.dtype.kind == "f" or labels.dtype == np.uint64:
        if int(labels.max()) >= 2**63:
            raise InputError(f"{name} holds the label {labels.max()}, which is not below 2**63.")
        whole = labels.astype(np.int64)
        if labels.dtype.kind == "f" and bool((whole != labels).any()):
            raise InputError(f"{name} holds fractions, so it is an image and not labels.")
        return whole
    return labels


def renumber(backend: Backend, labels: Array) -> Numbered:
    """Number each field's labels 1..n, in their order. Dense int32 labels are not copied."""
    n_fields, height, width = labels.shape
    largest = largest_labels(backend, labels)
    if largest.max() > height * width:  # a table of all numbers would outgrow the image
        return _renumber_by_sorting(backend, labels)
    labels = labels.astype(np.int32, copy=False)
    starts = np.concatenate([[0], np.cumsum(largest + 1)])
    flags = backend.xp.zeros(starts[-1], np.uint8)
    backend.launch(mark_labels, n_fields * height, labels, backend.to_device(starts), flags)
    present = backend.to_host(flags).astype(bool)
    present[starts[:-1]] = False
    counts = np.add.reduceat(present, starts[:-1], dtype=np.int64)
    original = np.flatnonzero(present) - np.repeat(starts[:-1], counts)
    if (counts < largest).any():
        table = np.zeros(len(present), np.int32)
        table[present] = object_labels(counts)
        labels = _look_up(backend, labels, starts, table)
    return Numbered(labels, counts, original)


def restore_numbers(backend: Backend, labels: Array, numbered: Numbered) -> Array:
    """Undo `renumber` on labels numbered as `numbered` is: int32 where that fits, else int64."""
    if np.array_equal(numbered.original, object_labels(numbered.counts)):
        return labels
    fits = numbered.original.max() <= np.iinfo(np.int32).max
    table = numbered.original.astype(np.int32 if fits else np.int64)
    return _map_objects(backend, labels, numbered.counts, table)


def relabel(backend: Backend, labels: Array, objects: Objects, numbers: Array) -> Array:
    """Give each object of an int32 batch its entry in `numbers`, without leaving the device."""
    xp = backend.xp
    table = xp.zeros(len(objects) + len(labels), np.int32)  # each field's part starts with a 0
    table[xp.arange(1, len(objects) + 1) + objects.fields] = numbers
    return _look_up(backend, labels, objects.offsets[:-1] + xp.arange(len(labels)), table)


def match_cells(backend: Backend, nuclei: Numbered, cells: Array) -> Array:
    """Number users' cells as their nuclei, whatever numbers they had.

    Each nucleus picks the cell that it overlaps most, and a cell that several pick goes to the one
    that overlaps it most. Cells without a nucleus are dropped. Every nucleus is part of its cell,
    so one that got no cell has no cytoplasm.
    """
    xp = backend.xp
    bodies = renumber(backend, cells)
    # A pixel's margin also finds "cells" that are cytoplasm alone, with a hole for the nucleus.
    probes = expand_labels(backend, nuclei.labels, 1)
    shared = xp.flatnonzero((probes > 0) & (bodies.labels > 0))
    owners = np.zeros(len(bodies.original), np.int32)
    if len(shared):
        fields = shared // cells[0].size
        nucleus, cell = (
            backend.to_device(object_starts(counts) - 1)[fields] + labels.ravel()[shared]
            for counts, labels in ((nuclei.counts, probes), (bodies.counts, bodies.labels))
        )
        pairs, areas = map(
            backend.to_host, xp.unique(nucleus * len(owners) + cell, return_counts=True)
        )
        nucleus, cell = np.divmod(pairs[np.argsort(-areas, kind="stable")], len(owners))
        picks = np.sort(np.unique(nucleus, return_index=True)[1])
        kept = picks[np.unique(cell[picks], return_index=True)[1]]
        owners[cell[kept]] = object_labels(nuclei.counts)[nucleus[kept]]
    matched = _map_objects(backend, bodies.labels, bodies.counts, owners)
    return xp.where(nuclei.labels > 0, nuclei.labels, matched)


def expand_labels(backend: Backend, labels: Array, distance: float) -> Array:
    """Give each background pixel of an int32 batch the nearest label within `distance` pixels."""
    n_fields, height, width = labels.shape
    rounds = math.ceil(distance / MAX_REACH)  # only a distance beyond that is not exact
    reach, limit = int(distance / rounds), int((distance / rounds) ** 2)
    work = Scratch((width + 2 * reach,), np.int32), Scratch((width,), np.int32)
    for _ in range(rounds):
        grown = backend.xp.empty_like(labels)
        backend.launch(expand_rows, n_fields * height, labels, reach, limit, grown, *work)
        labels = grown
    return labels


def _look_up(backend: Backend, labels: Array, starts: Array, table: Array) -> Array:
    """Replace label l of field f by `table[starts[f] + l]`."""
    out = backend.xp.empty(labels.shape, table.dtype)
    tables = backend.to_device(starts), backend.to_device(table)
    backend.launch(map_labels, len(labels) * labels.shape[1], labels, *tables, out)
    return out


def _map_objects(
    backend: Backend, labels: Array, counts: npt.NDArray[np.int64], values: npt.NDArray[Any]
) -> Array:
    """Paint each object of a dense batch with its value, and the background with 0."""
    table = np.insert(values, object_starts(counts), 0)
    return _look_up(backend, labels, object_starts(counts + 1), table)


def _renumber_by_sorting(backend: Backend, labels: Array) -> Numbered:
    """Renumber labels of any size. Only the first pixel of each run along a row is sorted."""
    xp = backend.xp
    begins = xp.ones(labels.shape, bool)
    begins[:, :, 1:] = labels[:, :, 1:] != labels[:, :, :-1]
    places = xp.flatnonzero(begins)
    values = backend.to_host(labels.ravel()[places]).astype(np.int64)
    fields = backend.to_host(places // labels[0].size)
    filled = values > 0
    distinct, ranks = np.unique(values[filled], return_inverse=True)
    objects, of_run = np.unique(fields[filled] * len(distinct) + ranks, return_inverse=True)
    counts = np.bincount(objects // len(distinct), minlength=len(labels))
    runs = np.zeros(len(values), np.int32)
    runs[filled] = object_labels(counts)[of_run]
    steps = xp.zeros(labels.size, np.int32)
    steps[places] = backend.to_device(np.diff(runs, prepend=0))
    dense = xp.cumsum(steps, dtype=np.int32).reshape(labels.shape)
    return Numbered(dense, counts, distinct[objects % len(distinct)])
