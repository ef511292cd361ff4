"""Cut the fields into tasks, hand them to the workers, and save what comes back."""

import math
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import groupby
from pathlib import Path

from gpuhet.backend.threads import thread_count
from gpuhet.core.errors import InputError
from gpuhet.io.images.fields import Field
from gpuhet.io.images.read import open_image
from gpuhet.pipeline.images.feed.budget import BATCHES_PER_GPU
from gpuhet.pipeline.images.feed.crew import ImageWorkers
from gpuhet.pipeline.images.masks.saved import SavedLabels
from gpuhet.pipeline.images.measuring import Task, TaskResult, measure_task
from gpuhet.pipeline.images.recipe import Recipe
from gpuhet.pipeline.images.survey import Pending
from gpuhet.pipeline.progress import OnProgress
from gpuhet.pipeline.workers import Workers
from gpuhet.settings import Segmenter
from gpuhet.store.folder import Store

# The most fields, and pixels over all channels, in a task: what a kill loses, and a worker holds.
TASK_LIMITS = {"cpu": (16, 1 << 24), "cuda": (256, 1 << 27)}
SEGMENTER_FIELDS = 4  # in a task, since a user's model may take many seconds for each
WRITERS = 4  # threads that checksum and save; one alone is slower than a GPU


def tasks_at_once(workers: Workers) -> int:
    """How many tasks make progress side by side."""
    if workers.device == "cpu":
        return workers.count()
    return math.ceil(workers.count() * min(BATCHES_PER_GPU / workers.threads, 1))


def measure_fields(
    pending: Mapping[Recipe, Sequence[Pending]],
    crew: ImageWorkers,
    store: Store,
    segmenter: Segmenter | None,
    labels: SavedLabels | None,
    report: OnProgress,
) -> Iterator[tuple[str, TaskResult]]:
    """Yield each task's outcome with the name of its shard, once that and its labels are saved."""

    def save(outcome: TaskResult) -> tuple[str, TaskResult]:
        name = store.add_shard(outcome.shard) if outcome.fields else ""
        if labels:
            for index, entry in enumerate(outcome.fields):
                labels.add(entry.field.key, outcome.labels[index], (name, index))
        return name, TaskResult(b"", outcome.fields, outcome.failures)

    feed, workers = crew.feed, crew.workers
    crew.import_later_modules()
    tasks = (
        Task(feed, fields, recipe, segmenter, save_labels=labels is not None)
        for recipe, fields in split(pending, feed.root, workers, slow=segmenter is not None)
    )
    total, done, writers = sum(map(len, pending.values())), 0, min(WRITERS, thread_count())
    saving: deque[Future[tuple[str, TaskResult]]] = deque()
    with ThreadPoolExecutor(writers, "gpuhet-writing") as pool:
        for task, outcome in workers.unordered(measure_task, tasks):
            saving.append(pool.submit(save, outcome))
            while saving and (saving[0].done() or len(saving) > writers):
                yield saving.popleft().result()
            done += len(task.fields)
            report(done / total)
        yield from (future.result() for future in saving)


def split(
    pending: Mapping[Recipe, Sequence[Pending]], root: Path, workers: Workers, *, slow: bool = False
) -> Iterator[tuple[Recipe, tuple[Pending, ...]]]:
    """Cut fields into tasks. A well stays whole where it fits into one.

    On CPUs the last tasks are ever smaller, so that all cores end together. A GPU gets a few even
    ones at least, so that it computes one while it is fed the next.
    """
    most, most_pixels = TASK_LIMITS[workers.device]
    left, at_once = sum(map(len, pending.values())), tasks_at_once(workers)
    most = min(SEGMENTER_FIELDS if slow else most, math.ceil(left / at_once))
    for recipe, fields in pending.items():
        sharing = Counter(path for entry in fields for path, _, _ in entry.stamps)
        pixels = _pixels(root, fields[0].field) * len(recipe.channels)
        task: list[Pending] = []
        for _, group in groupby(fields, lambda entry: entry.field.key[:2]):
            well = list(group)
            # A well's files show where it is larger than the first, or has many planes.
            size = sum(size // sharing[path] for path, size, _ in well[0].stamps)
            room = max(min(most, most_pixels // max(pixels, size // 2, 1)), 1)
            while well:
                if workers.device == "cpu":
                    room = min(room, math.ceil(left / (2 * at_once)))
                part, well = well[:room], well[room:]
                if task and len(task) + len(part) > room:
                    yield recipe, tuple(task)
                    left, task = left - len(task), []
                task += part
        yield recipe, tuple(task)
        left -= len(task)


def _pixels(root: Path, field: Field) -> int:
    """The pixels of one channel, as the file's header has them; 0 if it cannot be read."""
    plane = field.planes[0][1][0] if field.planes else None
    if plane:
        with suppress(InputError), open_image(root, plane.path, plane.series) as stacks:
            return stacks[plane.series].size("Y") * stacks[plane.series].size("X")
    return 0
