"""A first run that needs no data."""

import os
from pathlib import Path
from typing import Any

from gpuhet.backend.device import resolve_device
from gpuhet.commands.resolve import resolve_settings
from gpuhet.commands.run import run
from gpuhet.core.errors import InputError
from gpuhet.pipeline.progress import Progress
from gpuhet.results import Results
from gpuhet.simulation.images import simulate_panel
from gpuhet.store.folder import open_store

IMAGES = "simulated-images"


def demo(out: str | os.PathLike[str] = "gpuhet-demo", **options: Any) -> Results:
    """Simulate a small panel whose markers are stained in separate sets, and analyse it.

    The results go into `out`, and the images and their plate map into `out/simulated-images`.
    `options` are those of `run`; `seed` chooses the panel too.
    """
    images = Path(out).expanduser() / IMAGES
    settings = resolve_settings(images, options)
    resolve_device(settings.device)
    with open_store(images.parent) as store:
        record = store.source()
        if (record and Path(record.source).name != IMAGES) or (not record and store.contents()):
            raise InputError(f"{out} holds the results of other data. Name another folder.")
        Progress(settings.progress).say(f"Simulating a panel in {images}")
        panel = simulate_panel(images, seed=settings.seed)
    return run(
        images, out=out, **panel.keywords | {"classes": "class", "reestimate": True} | options
    )
