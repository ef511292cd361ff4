"""Users' own label images: any numbering in, the stages' dense int32 numbering out."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend
from gpuhet.core.errors import InputError
from gpuhet.image.arrays import check_image
from gpuhet.image.objects import object_labels, object_starts
from gpuhet_kernels.compiler.dialect import Scratch
from gpuhet_kernels.image.labels import MAX_REACH, expand_rows, map_labels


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
    """Number each field's labels 1..n, in their order. Dense int32 labels are not copied.

    Labels may be of any size, so they are sorted: but only the first of each run along a row.
    """
    xp = backend.xp
    begins = xp.ones(labels.shape, bool)
    begins[:, :, 1:] = labels[:, :, 1:] != labels[:, :, :-1]
    places = xp.flatnonzero(begins)
    values, fields = backend.download(labels.ravel()[places], places // labels[0].size)
    runs = np.split(values, np.searchsorted(fields, range(1, len(labels))))
    distinct = [np.unique(of_field[of_field > 0]).astype(np.int64) for of_field in runs]
    counts, original = np.array([len(numbers) for numbers in distinct]), np.concatenate(distinct)
    if np.array_equal(original, object_labels(counts)):
        return Numbered(labels.astype(np.int32, copy=False), counts, original)
    ranks = [np.searchsorted(*pair, side="right") for pair in zip(distinct, runs, strict=True)]
    steps = xp.zeros(labels.size, np.int32)
    steps[places] = backend.to_device(np.diff(np.concatenate(ranks), prepend=0))
    return Numbered(xp.cumsum(steps, dtype=np.int32).reshape(labels.shape), counts, original)


def restore_numbers(backend: Backend, labels: Array, numbered: Numbered) -> Array:
    """Undo `renumber` on labels numbered as `numbered` is: int32 where that fits, else int64."""
    if np.array_equal(numbered.original, object_labels(numbered.counts)):
        return labels
    fits = numbered.original.max() <= np.iinfo(np.int32).max
    table = numbered.original.astype(np.int32 if fits else np.int64)
    return relabel(backend, labels, object_starts(numbered.counts), table)


def relabel(backend: Backend, labels: Array, offsets: Array, numbers: Array) -> Array:
    """Give an int32 batch's objects their `numbers`, in which the fields start at `offsets`."""
    xp, offsets, numbers = backend.xp, backend.to_device(offsets), backend.to_device(numbers)
    table = xp.concatenate([xp.zeros(1, numbers.dtype), numbers])
    out = xp.empty(labels.shape, table.dtype)
    backend.launch(map_labels, len(labels) * labels.shape[1], labels, offsets, table, out)
    return out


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
    matched = relabel(backend, bodies.labels, object_starts(bodies.counts), owners)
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
