"""The whole job, from a source to a results folder."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import Any

from gpuhet.backend.device import resolve_device
from gpuhet.backend.threads import limit_threads
from gpuhet.commands.resolve import Request, SourceArgument, make_request
from gpuhet.core.errors import InputError
from gpuhet.core.notes import Notes
from gpuhet.pipeline.analyses.analyse import check_libraries
from gpuhet.pipeline.analyses.reference import open_reference
from gpuhet.pipeline.earlier import EarlierResults, recall_earlier
from gpuhet.pipeline.images.masks.saved import SavedLabels, copy_labels, publish_labels
from gpuhet.pipeline.images.masks.segmenter import loaded
from gpuhet.pipeline.job import run_job
from gpuhet.pipeline.plan import holds_images
from gpuhet.pipeline.workers import Workers, open_workers
from gpuhet.results import Results
from gpuhet.settings import SEGMENTER_KEY
from gpuhet.store.folder import Store, open_store


def run(source: SourceArgument, *, client: Any = None, **options: Any) -> Results:
    """Take images or a cell table to states, effects, S3 scores, subtypes and a report.

    Running the same job again does only what is missing or has changed.

    Args:
        source: A folder of images, a file list, one or more cell tables, a DataFrame or an
            AnnData, an experiment.toml, or a results folder to analyse again.
        client: A Dask client, whose workers then measure the images.
        **options: `out`, the results folder, and the other options of `gpuhet run`, with
            underscores for hyphens: `platemap`, `nuclei`, `pattern`, `channels`, `population`,
            `controls`, `markers`, `device`, `seed` and so on. docs/settings.md lists them all.
            None puts a saved setting back to its default.

    Returns:
        What `open_results(out)` gives. A field that cannot be read does not stop the run: it has
        the status "failed" in `.fields`.
    """
    request = make_request(source, options)
    settings, notes = request.settings(), Notes()
    if settings.out is None:
        raise InputError("Name the folder for the results, with --out (in Python, out=).")
    if client is not None and settings.scheduler:
        raise InputError("Give a client or a scheduler, not both.")
    # With a cluster, the GPUs may be on its workers alone.
    remote = (client is not None or settings.scheduler) and settings.device == "cuda"
    device = resolve_device("auto" if remote else settings.device)
    check_libraries(settings, device)

    with limit_threads(settings.workers), open_store(settings.out) as store, ExitStack() as stack:

        @cache
        def workers() -> Workers:
            return stack.enter_context(open_workers(settings.device, settings.scheduler, client))

        earlier = _earlier(request, store, notes)
        reference = open_reference(settings, earlier, notes)
        if reference.key:
            images = holds_images(settings, earlier)
            # New cells must be outlined as the reference's were, but its function is never run.
            names = ("segmenter", SEGMENTER_KEY) if images else ()
            outlining = {name: reference.settings.get(name) for name in names}
            settings = request.settings(reference.defaults(images=images) | outlining)
        settings = replace(settings, segmenter=stack.enter_context(loaded(settings.segmenter)))
        if settings.save_labels and request.origin and request.origin != store.folder:
            copy_labels(Store(request.origin), store)
        given = replace(request.settings(), segmenter=settings.segmenter)
        findings = run_job(
            settings, given, request.frame, store, earlier, reference, workers, device, notes
        )
        if not len(findings.fields):  # a table has taken the place of any images
            SavedLabels(store).keep_only(())
        publish_labels(store)
    return Results(**vars(findings), path=store.folder)


def _earlier(request: Request, store: Store, notes: Notes) -> EarlierResults:
    """What the run builds on. A variant starts from a copy of the cells of its origin."""
    existing = recall_earlier(store, notes)
    if request.origin is None or request.origin == store.folder:
        return existing
    origin_store = Store(request.origin)
    origin = recall_earlier(origin_store, notes)
    shared = set(store.shard_names()) & set(origin_store.shard_names())
    related = shared or (existing.source_paths and existing.source_paths == origin.source_paths)
    if store.shard_names() and not related:
        raise InputError(f"{store.folder} holds other cells. Name another folder for the variant.")
    store.copy_cells_of(origin_store)
    if existing.contents is None:
        return replace(origin, store=store, damaged=existing.damaged)
    # The design is the origin's as it is now; only the analyses may be the variant's own.
    design = ("settings", "platemap", "folder") if origin.contents else ()
    contents = replace(
        existing.contents, **{name: getattr(origin.contents, name) for name in design}
    )
    return replace(existing, source=origin.source, contents=contents)
