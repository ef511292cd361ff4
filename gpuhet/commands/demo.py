"""A first run that needs no data."""

import os
from pathlib import Path
from typing import Any

from gpuhet.backend.device import resolve_device
from gpuhet.commands.resolve import make_request
from gpuhet.commands.run import run
from gpuhet.core.errors import InputError
from gpuhet.core.notes import Notes
from gpuhet.pipeline.earlier import recall_earlier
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
    settings = make_request(images, options).settings()
    resolve_device(settings.device)
    with open_store(images.parent) as store:
        earlier = recall_earlier(store, Notes())
        if store.shard_names() and [Path(p).name for p in earlier.source_paths] != [IMAGES]:
            raise InputError(f"{out} holds the results of other data. Name another folder.")
        Progress(settings.progress).say(f"Simulating a panel in {images}")
        panel = simulate_panel(images, seed=settings.seed)
    return run(images, out=out, **panel.keywords | {"classes": "class"} | options)
