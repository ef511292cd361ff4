"""Bring a store up to date with the images: measure only what is missing or stale."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import groupby

from gpuhet.core.errors import InputError
from gpuhet.core.names import listed
from gpuhet.pipeline.earlier import Earlier
from gpuhet.pipeline.images.archive import Recalled
from gpuhet.pipeline.images.estimates import Estimates, Estimator
from gpuhet.pipeline.images.recipe import METHOD, Recipe, make_recipes
from gpuhet.pipeline.images.survey import Key, Pending, Staining, field_name, only_channels
from gpuhet.pipeline.progress import Progress
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import Settings
from gpuhet.store.folder import Store
from gpuhet.store.records import Place
from gpuhet.store.shards import StoredField

# The most fields, and bytes of their files, in a task: what a kill loses, and a worker holds.
TASK_LIMITS = {"cpu": (16, 1 << 25), "cuda": (64, 1 << 27)}
TASKS_PER_THREAD = 4  # on a CPU, so that a small job ends on all cores at about the same time

FORGET = "or forget those cells with --drop-missing."


@dataclass(frozen=True)
class Ledger:
    """Where each field's cells are, or why it has none."""

    places: dict[Key, Place]
    stored: dict[Place, StoredField]
    failures: dict[Key, str]
    estimates: Estimates
    method: int  # that all the cells were measured by


def measure_missing(
    settings: Settings,
    store: Store,
    earlier: Earlier,
    recalled: Recalled,
    staining: Staining,
    workers: Callable[[], Workers],
    progress: Progress,
) -> Ledger:
    """Make the estimates and shards that the store lacks. Workers start only if there are any."""
    estimates = Estimator(settings, recalled, staining, workers, progress).estimates()
    method, recipes = _choose_method(settings, recalled, staining, estimates)
    stored, files = recalled.store.fields, recalled.files
    ledger = Ledger({}, dict(stored), {}, estimates, method)
    done = defaultdict(list)
    for place, entry in reversed(stored.items()):
        done[entry.field.key, entry.recipe, entry.stamps].append(place)
    pending: dict[Recipe, list[Pending]] = defaultdict(list)
    for field in recalled.listing.fields:
        if (recipe := recipes.get((field.plate, field.well))) is None:
            continue
        if field.key in recalled.archived:
            stamps = stored[recalled.archived[field.key]].stamps
            ledger.places[field.key] = done[field.key, recipe.digest, stamps][0]
            continue
        stamps = files.stamps(only_channels(field, recipe.channels))
        same = (
            p for p in done[field.key, recipe.digest, stamps] if files.have_content_of(stored[p])
        )
        if measured := next(same, None):
            ledger.places[field.key] = measured
        else:
            keys = tuple(files.key(path) for path, _, _ in stamps)
            pending[recipe].append(Pending(field, stamps, keys))
    if method != METHOD:
        _keep_methods_apart(pending, ledger, earlier)
    store.save_source(estimates.record)
    if pending and method == METHOD:
        _measure(pending, ledger, store, recalled, workers(), progress)
    if not ledger.places:
        reason = ledger.failures[min(ledger.failures)]
        raise InputError(
            f"None of the {len(ledger.failures):,} fields can be read. The first: {reason}"
        )
    return ledger


def _choose_method(
    settings: Settings, recalled: Recalled, staining: Staining, estimates: Estimates
) -> tuple[int, dict[tuple[str, str], Recipe]]:
    """The newest method that the cells whose images have gone were all measured by."""
    stored = recalled.store.fields
    done = {(entry.field.key, entry.recipe, entry.stamps) for entry in stored.values()}
    archived = [
        stored[place] for key, place in recalled.archived.items() if key[:2] in staining.wells
    ]
    stale = []
    for method in range(METHOD, 0, -1):
        recipes = make_recipes(
            settings, staining, estimates.diameter, estimates.flat_fields, method
        )
        stale.append(
            [
                field_name(entry.field)
                for entry in archived
                if (entry.field.key, recipes[entry.field.key[:2]].digest, entry.stamps) not in done
            ]
        )
        if not stale[-1]:
            return method, recipes
    names = min(stale, key=len)
    raise InputError(
        f"These settings need the images again, and those of {len(names):,} fields have gone "
        f"({listed(names, 3)}). Restore the images or the earlier settings, {FORGET}"
    )


def _keep_methods_apart(
    pending: Mapping[Recipe, list[Pending]], ledger: Ledger, earlier: Earlier
) -> None:
    """Cells of an earlier method cannot be compared with new ones, so no field may be measured."""
    failed = {}
    if earlier.findings is not None:
        rows = earlier.findings.fields.query("status == 'failed'")
        failed = rows.set_index(["plate", "well", "site", "time"])["reason"].to_dict()
    fields = [entry.field for entries in pending.values() for entry in entries]
    if new := [field_name(field) for field in fields if field.key not in failed]:
        raise InputError(
            f"Some stored cells were measured by an earlier gpuhet and their images have gone, so "
            f"{listed(new, 3)} cannot be measured alike. Restore those images, name another folder "
            f"for the new ones' results, {FORGET}"
        )
    ledger.failures.update({field.key: failed[field.key] for field in fields})


def _measure(
    pending: Mapping[Recipe, list[Pending]],
    ledger: Ledger,
    store: Store,
    recalled: Recalled,
    workers: Workers,
    progress: Progress,
) -> None:
    """Save each task's shard as it arrives, and enter its fields in `ledger`."""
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
    done = 0
    with progress.stage(f"Measuring {total:,} fields") as report:
        for task, outcome in workers.unordered(measure_task, tasks):
            name = store.add_shard(outcome.shard) if outcome.fields else ""
            for index, entry in enumerate(outcome.fields):
                ledger.places[entry.field.key] = (name, index)
                ledger.stored[name, index] = entry
            ledger.failures.update(outcome.failures)
            done += len(task.fields)
            report(done / total)


def _split(fields: list[Pending], most: int, most_bytes: int) -> Iterator[list[Pending]]:
    """Cut fields into tasks. A well stays whole where it fits into one."""
    sharing: dict[str, int] = defaultdict(int)  # one file may hold many fields
    for entry in fields:
        for path, _, _ in entry.stamps:
            sharing[path] += 1
    task: list[Pending] = []
    for _, group in groupby(fields, lambda entry: entry.field.key[:2]):
        well = list(group)
        size = sum(size // sharing[path] for path, size, _ in well[0].stamps)
        room = max(min(most, most_bytes // max(size, 1)), 1)
        for start in range(0, len(well), room):
            part = well[start : start + room]
            if task and len(task) + len(part) > room:
                yield task
                task = []
            task += part
    yield task
