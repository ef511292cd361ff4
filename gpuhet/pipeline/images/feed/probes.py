"""A worker's task for an estimate: look at one channel of some fields."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuhet.backend.base import Array, Backend
from gpuhet.core.errors import InputError
from gpuhet.image.corrections.illumination import summarise_lighting
from gpuhet.image.nuclei.find import estimate_diameter
from gpuhet.io.images.fields import Field
from gpuhet.pipeline.images.feed.batches import Feed
from gpuhet.pipeline.images.feed.budget import Images
from gpuhet.pipeline.images.survey import NUCLEI_LABELS

Answers = dict[Field, Any]  # for a field that cannot be read, the InputError


def _look(
    feed: Feed, channels: dict[Field, str], look: Callable[[Backend, Array], Any], most: int | None
) -> Answers:
    """`look` gives an answer for each field of a device batch, of at `most` so many."""
    answers: Answers = {}

    def load(field: Field) -> Images | None:
        try:
            (image,) = feed.load(field, [channels[field]], keep=True).values()
        except InputError as error:
            answers[field] = error
            return None
        return {"": image}

    def work(backend: Backend, fields: Sequence[Field], batches: dict[str, Array]) -> None:
        answers.update(zip(fields, look(backend, batches[""]), strict=True))

    feed.run(channels, load, work, most=most)
    return answers


def probe_diameters(feed: Feed, channels: dict[Field, str]) -> Answers:
    """Each field's nuclear diameter, or None if it has no nuclei."""

    def from_labels(backend: Backend, batch: Array) -> list[float | None]:
        labels = backend.to_host(batch)
        areas = np.unique(labels[labels > 0], return_counts=True)[1]
        return [max(float(2 * np.sqrt(np.median(areas) / np.pi)), 3.0) if len(areas) else None]

    def from_stain(backend: Backend, batch: Array) -> list[float | None]:
        with backend.turn():
            return [estimate_diameter(backend, batch.astype(np.float32))]

    look = from_labels if NUCLEI_LABELS in channels.values() else from_stain
    return _look(feed, channels, look, most=1)


def probe_lighting(feed: Feed, channels: dict[Field, str], diameter: float) -> Answers:
    """A summary of each field's lighting."""
    return _look(feed, channels, partial(summarise_lighting, diameter=diameter), most=None)
