"""Bring a store up to date with the images: measure only what is missing or stale."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from gpuhet.core.errors import InputError
from gpuhet.experiment.design import Design
from gpuhet.io.images.fields import Field, file_stamps
from gpuhet.pipeline.images.archive import Key, Recalled
from gpuhet.pipeline.images.estimates import complete_estimates, diameter_of, lacks_estimates
from gpuhet.pipeline.images.recipe import Recipe, make_recipes
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.survey import field_name, only_channels
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import Settings
from gpuhet.store.folder import Place, SourceRecord, Store
from gpuhet.store.shards import Stamps, StoredField

# The most fields, and bytes of their files, in a task: what a kill loses, and a worker holds.
TASK_LIMITS = {"cpu": (16, 1 << 25), "cuda": (64, 1 << 27)}
TASKS_PER_THREAD = 4  # on a CPU, so that a small job ends on all cores at about the same time

Pending = list[tuple[Field, Stamps]]


@dataclass(frozen=True)
class Measured:
    """Where each field's cells are, or why it has none."""

    places: dict[Key, Place]
    stored: dict[Place, StoredField]
    failures: dict[Key, str]
    record: SourceRecord


def measure_missing(
    settings: Settings,
    store: Store,
    stored: Mapping[Place, StoredField],
    recalled: Recalled,
    design: Design,
    workers: Callable[[], Workers],
    progress: Progress,
) -> Measured:
    """Make the estimates and shards that the store lacks. Workers start only if there are any."""
    root, archived, record = recalled.listing.root, recalled.archived, recalled.record
    fields = [f for f in recalled.listing.fields if (f.plate, f.well) in design.wells]
    if lacks_estimates(settings, design, record):
        progress.say(f"Looking at a sample of the {len(fields):,} fields")
        present = [field for field in fields if field.key not in archived]
        record = complete_estimates(settings, design, record, present, workers())
    diameter = diameter_of(settings, design, record)
    recipes = make_recipes(settings, design, diameter, record.flat_fields)

    done = {(e.field.key, e.recipe, e.stamps): place for place, e in stored.items()}
    places: dict[Key, Place] = {}
    pending: dict[Recipe, Pending] = defaultdict(list)
    stale = []
    for field in fields:
        recipe = recipes[field.plate, field.well]
        if field.key in archived:
            stamps = stored[archived[field.key]].stamps
        else:
            stamps = file_stamps(root, only_channels(field, recipe.channels))
        if place := done.get((field.key, recipe.digest, stamps)):
            places[field.key] = place
        elif field.key in archived:
            stale.append(field)
        else:
            pending[recipe].append((field, stamps))
    if stale:
        raise InputError(
            f"These settings need the images again, and those of {len(stale):,} fields have gone "
            f"(the first is {field_name(stale[0])}). Restore the images or the earlier settings, "
            "or forget those fields' cells with --drop-missing."
        )
    store.save_source(record)
    measured = Measured(places, dict(stored), {}, record)
    if pending:
        _measure(pending, measured, store, recalled, workers(), progress)
    if not places:
        reason = measured.failures[min(measured.failures)]
        raise InputError(f"None of the {len(fields):,} fields can be read. The first: {reason}")
    return measured


def _measure(
    pending: Mapping[Recipe, Pending],
    measured: Measured,
    store: Store,
    recalled: Recalled,
    workers: Workers,
    progress: Progress,
) -> None:
    """Save each task's shard as it arrives, and enter its fields in `measured`."""
    from gpuhet.pipeline.images.measuring import Task, measure_task

    total = sum(map(len, pending.values()))
    most, most_bytes = TASK_LIMITS[workers.device]
    if workers.device == "cpu":
        most = max(min(most, total // (TASKS_PER_THREAD * workers.count())), 1)
    tasks = (
        Task(recalled.listing.root, tuple(part), recipe, workers.device)
        for recipe, fields in pending.items()
        for part in _split(fields, most, most_bytes)
    )
    with progress.fields(total) as advance:
        for task, outcome in workers.unordered(measure_task, tasks):
            name = store.add_shard(outcome.shard) if outcome.fields else ""
            for index, entry in enumerate(outcome.fields):
                measured.places[entry.field.key] = (name, index)
                measured.stored[name, index] = entry
            measured.failures.update(outcome.failures)
            advance(len(task.fields), sum(entry.cells for entry in outcome.fields))


def _split(fields: Pending, most: int, most_bytes: int) -> Iterator[Pending]:
    """Cut fields into tasks. A well stays whole where it fits into one."""
    sharing: dict[str, int] = defaultdict(int)  # one file may hold many fields
    for _, stamps in fields:
        for path, _, _ in stamps:
            sharing[path] += 1
    task: Pending = []
    for _, group in groupby(fields, lambda entry: entry[0].key[:2]):
        well = list(group)
        size = sum(size // sharing[path] for path, size, _ in well[0][1])
        room = max(min(most, most_bytes // max(size, 1)), 1)
        for start in range(0, len(well), room):
            part = well[start : start + room]
            if task and len(task) + len(part) > room:
                yield task
                task = []
            task += part
    yield task
