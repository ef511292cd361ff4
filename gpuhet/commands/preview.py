"""Outlines on a few fields, to look at before a long run."""

import os
from pathlib import Path
from typing import Any

from gpuhet.backend.device import get_backend
from gpuhet.backend.threads import limit_threads
from gpuhet.commands.resolve import resolve_settings
from gpuhet.core.errors import InputError
from gpuhet.pipeline.images import snapshots
from gpuhet.pipeline.images.archive import recall
from gpuhet.pipeline.images.estimates import complete_estimates, diameter_of, spread
from gpuhet.pipeline.images.recipe import make_recipes
from gpuhet.pipeline.images.stages import load_field, segment
from gpuhet.pipeline.survey import design_of, field_name, load_platemap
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
    settings = resolve_settings(source, options)
    backend, found = get_backend(settings.device), recall(settings, None, {})
    design = design_of(found.listing, load_platemap(settings), settings)
    mapped = [field for field in found.listing.fields if (field.plate, field.well) in design.wells]
    if any(found.listing.root / file == path.resolve() for f in mapped for file in f.files):
        raise InputError(f"{path} is one of the images. Name another file for the preview.")
    with limit_threads(settings.workers), open_workers(settings.device, None, None) as workers:
        record = complete_estimates(settings, design, found.record, mapped, workers)
    diameter = diameter_of(settings, design, record)
    recipes = make_recipes(settings, design, diameter, record.flat_fields)

    pictures, failures = [], []
    for field in spread(mapped, len(mapped)):
        recipe = recipes[field.plate, field.well]
        try:
            images = load_field(found.listing.root, field, recipe.channels)
        except InputError as error:
            failures.append(error)
            continue
        cells = segment(backend, recipe, [images])
        flat, nuclei = [batch[0] for batch in cells.flat.values()], cells.nuclei[0]
        view = snapshots.view(backend, flat, nuclei, cells.bodies[0], diameter, PREVIEW_PIXELS)
        population = design.wells[field.plate, field.well].population
        title = f"{field_name(field)}, {population}: {int(nuclei.max()):,} cells"
        pictures.append(Picture(title, tuple(cells.flat), *view))
        if len(pictures) == fields:
            break
    if not pictures:
        raise InputError(f"None of the fields can be read. The first: {failures[0]}")
    heading = f"Nuclei in {design.nuclei}, typically {diameter:g} pixels across"
    write_preview(sorted(pictures, key=lambda picture: picture.title), heading, path)
    return path
