"""The whole job, from a source to a results folder."""

import hashlib
import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from gpuhet import __version__
from gpuhet.backend.device import resolve_device
from gpuhet.backend.threads import limit_threads
from gpuhet.commands.resolve import resolve_settings, saved_settings
from gpuhet.core.errors import InputError
from gpuhet.io.sources import source_kind
from gpuhet.pipeline.analyse import check_analyses, count_populations
from gpuhet.pipeline.image_run import prepare_images
from gpuhet.pipeline.images.archive import is_remembered
from gpuhet.pipeline.job import Job
from gpuhet.pipeline.outputs import outputs
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.provenance import provenance
from gpuhet.pipeline.table_run import prepare_table, table_has_gone
from gpuhet.pipeline.workers import Workers, open_workers
from gpuhet.results import Results, open_results
from gpuhet.settings import Settings
from gpuhet.store.findings import Findings
from gpuhet.store.folder import Contents, Store, open_store

Source = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def run(source: Source, *, client: Any = None, **options: Any) -> Results:
    """Take images or a cell table to subpopulations, S3 scores, subtypes and a report.

    Running the same job again does only what is missing or has changed.

    Args:
        source: A folder of images, one or more cell tables, an experiment.toml, or a results
            folder to analyse again.
        client: A Dask client, whose workers then measure the images.
        **options: `out`, the results folder, and the other options of `gpuhet run`, with
            underscores for hyphens: `platemap`, `nuclei`, `pattern`, `channels`, `population`,
            `markers`, `device`, `workers`, `seed` and so on. docs/settings.md lists them all.

    Returns:
        What `open_results(out)` gives. A field that cannot be read does not stop the run: it has
        the status "failed" in `.fields`.
    """
    settings = resolve_settings(source, options)
    if settings.out is None:
        raise InputError("Name the folder for the results, with --out (in Python, out=).")
    if client is not None and settings.scheduler:
        raise InputError("Give a client or a scheduler, not both.")
    # With a cluster, the GPUs may be on its workers alone.
    remote = (client is not None or settings.scheduler) and settings.device == "cuda"
    device = resolve_device("auto" if remote else settings.device)
    check_analyses(settings, device)
    progress = Progress(settings.progress)

    with limit_threads(settings.workers), open_store(settings.out) as store:
        earlier = store.contents()
        with ExitStack() as stack:

            @cache
            def workers() -> Workers:
                return stack.enter_context(
                    open_workers(settings.device, settings.scheduler, client)
                )

            if _holds_images(settings, store, earlier):
                job = prepare_images(settings, store, earlier, workers, progress)
            else:
                job = prepare_table(settings, store, earlier, progress)
        job = replace(
            job, settings=replace(job.settings, device=settings.device if remote else device)
        )
        results = _unchanged(job, store, earlier) or _finish(job, settings, store, device, progress)
    progress.note(results.notes)
    return results


def _holds_images(settings: Settings, store: Store, earlier: Contents | None) -> bool:
    if is_remembered(settings, store.source()):
        return True
    if table_has_gone(settings, earlier):
        return False
    first = settings.source if isinstance(settings.source, Path) else settings.source[0]
    return (settings.pattern is not None and first.is_dir()) or source_kind(first) == "images"


def _fingerprint(job: Job) -> str:
    parts = (__version__, saved_settings(job.settings), job.notes, job.inputs)
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _unchanged(job: Job, store: Store, earlier: Contents | None) -> Results | None:
    """The stored results, if they are this job's and all their files are there."""
    if earlier is None or earlier.fingerprint != _fingerprint(job):
        return None
    results = open_results(store.folder)
    files = [store.folder / name for name in outputs(results, report=job.settings.report)]
    files += map(store.shard_path, earlier.table_shards)
    return results if all(path.is_file() for path in files) else None


def _finish(job: Job, given: Settings, store: Store, device: str, progress: Progress) -> Results:
    found = job.finish(device)
    notes = [*job.notes, *found.notes]
    if gains := found.parts["gains"]:
        notes += gains.notes
    elif (plates := found.parts["wells"]["plate"].nunique()) > 1:
        notes.append(f"No controls are named, so the {plates} plates are not normalised.")
    results = Findings(
        settings=saved_settings(job.settings),
        provenance=provenance(job.settings.seed, device, found.inputs),
        notes=tuple(dict.fromkeys(notes)),
        populations=count_populations(found.cells),
        **found.parts,
    )
    contents = replace(
        found.contents, settings=saved_settings(given), fingerprint=_fingerprint(job)
    )
    del found  # the cells, which the report does not need
    if given.report:
        progress.say("Drawing the report")
    store.commit(results, contents, outputs(results, report=given.report))
    return Results(**vars(results), path=store.folder)
