"""Outlines on a few fields, to look at before a long run."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from gpuhet.backend.device import get_backend
from gpuhet.backend.threads import limit_threads
from gpuhet.commands.resolve import make_request
from gpuhet.core.errors import InputError
from gpuhet.core.notes import Notes
from gpuhet.pipeline.earlier import EarlierResults
from gpuhet.pipeline.images import snapshots
from gpuhet.pipeline.images.estimates import Estimator, pick_all_over
from gpuhet.pipeline.images.feed.crew import ImageWorkers
from gpuhet.pipeline.images.masks.segmenter import check_may_run, loaded
from gpuhet.pipeline.images.recipe import make_recipes
from gpuhet.pipeline.images.source import ImageSource
from gpuhet.pipeline.images.stages import segment, with_users_labels
from gpuhet.pipeline.images.survey import field_name
from gpuhet.pipeline.plan import holds_images, load_platemap, make_plan
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.workers import open_workers
from gpuhet.report.preview import write_preview
from gpuhet.store.findings import Picture

MAX_FIELDS = 48  # more would not be legible on one page
PREVIEW_PIXELS = 512


def preview(
    source: str | os.PathLike[str],
    *,
    out: str | os.PathLike[str] = "preview.png",
    fields: int = 6,
    **options: Any,
) -> Path:
    """Draw the outlines that `run` would find on some fields, and return the picture's path.

    `out` is a PNG file, or a folder to put preview.png in. `options` are those of `run`.
    """
    if not isinstance(fields, int) or not 1 <= fields <= MAX_FIELDS:
        raise InputError(f"fields must be a whole number from 1 to {MAX_FIELDS}, not {fields!r}.")
    path = Path(out).expanduser()
    path = path if path.suffix.lower() == ".png" else path / "preview.png"
    settings, notes = make_request(source, options).settings(), Notes()
    if not holds_images(settings, EarlierResults()):
        raise InputError("preview draws outlines on images, and the source is a cell table.")
    check_may_run(settings.segmenter, "The preview")
    backend, images = get_backend(settings.device), ImageSource(settings, EarlierResults(), notes)
    plan = make_plan(images, load_platemap(settings, EarlierResults(), notes), settings, notes)
    listing, staining = images.listing, images.staining
    populations = dict(zip(listing.fields, plan.design.samples["population"], strict=True))
    mapped = [field for field in listing.fields if (field.plate, field.well) in staining.wells]
    if any(listing.root / file == path.resolve() for f in listing.fields for file in f.files):
        raise InputError(f"{path} is one of the images. Name another file for the preview.")
    pictures, failures = [], []
    with (
        loaded(settings.segmenter) as segmenter,
        limit_threads(settings.workers),
        open_workers(settings.device, None, None) as workers,
        ImageWorkers(lambda: workers, listing.root) as crew,
    ):
        estimator = Estimator(settings, images.recalled, staining, crew, Progress(False))
        estimates = estimator.estimates()
        diameter = estimates.diameter
        recipes = make_recipes(images.settings, staining, diameter, estimates.flat_fields)
        for field in pick_all_over(mapped, len(mapped)):
            recipe = recipes[field.plate, field.well]
            try:
                pixels = crew.feed.load(field, recipe.channels)
            except InputError as error:
                failures.append(error)
                continue
            pixels = with_users_labels(pixels, field, recipe, segmenter)
            batches = {channel: backend.to_device(image[None]) for channel, image in pixels.items()}
            cells = segment(backend, recipe, batches)
            flat, nuclei = [batch[0] for batch in cells.flat.values()], cells.nuclei[0]
            view = snapshots.view(backend, flat, nuclei, cells.bodies[0], diameter, PREVIEW_PIXELS)
            count = np.count_nonzero(np.unique(backend.to_host(nuclei)))
            title = f"{field_name(field)}, {populations[field]}: {count:,} cells"
            pictures.append(Picture(title, tuple(cells.flat), *view))
            if len(pictures) == fields:
                break
    if not pictures:
        raise InputError(f"None of the fields can be read. The first: {failures[0]}")
    heading = f"Nuclei in {staining.nuclei}, typically {diameter:g} pixels across"
    write_preview(sorted(pictures, key=lambda picture: picture.title), heading, path)
    return path
