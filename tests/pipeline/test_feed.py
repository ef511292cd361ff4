"""Tasks, batches, and the memory that the workers share."""

import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from gpuhet.backend.device import get_backend
from gpuhet.backend.threads import thread_count
from gpuhet.core.errors import InputError
from gpuhet.io.images.fields import Field
from gpuhet.pipeline import job
from gpuhet.pipeline.images import stages
from gpuhet.pipeline.images.feed import batches, budget, crew, tasks
from gpuhet.pipeline.images.recipe import Recipe
from gpuhet.pipeline.images.survey import Pending
from gpuhet.pipeline.workers import Workers


@pytest.mark.parametrize(("room", "decodes"), [(budget.DECODED_BYTES, {1}), (0, {2, 3})])
def test_an_image_is_decoded_once_where_memory_allows(experiment, monkeypatch, room, decodes):
    seen, read_field = [], stages.read_field

    def spy(root, field, channels):
        seen.extend((field.key, channel) for channel in channels)
        return read_field(root, field, channels)

    monkeypatch.setattr(stages, "read_field", spy)
    monkeypatch.setattr(budget, "DECODED_BYTES", room)
    monkeypatch.setattr(job, "normalise", lambda *_: 1 / 0)  # measuring is enough
    shutil.rmtree(experiment.out)
    with pytest.raises(ZeroDivisionError):
        experiment.run()
    assert set(Counter(seen).values()) == decodes


def test_batches_hold_alike_fields_in_any_mixture(backend, monkeypatch):
    monkeypatch.setattr(batches, "get_backend", lambda _: backend)
    forms = [((4, 4), "u2"), ((4, 6), "u2"), ((4, 4), "u1"), None]
    drawn, loaded = np.random.default_rng(0).integers(4, size=40), []

    def load(item):
        loaded.append(item)
        form = forms[drawn[item]]
        return form and {"1": np.full(form[0], item, form[1])}

    def work(backend, items, arrays):
        assert len(set(drawn[items])) == 1
        assert [np.unique(image).item() for image in backend.to_host(arrays["1"])] == items
        return items

    done = batches.Feed(Path(), "cpu", threads=4).run(range(40), load, work)
    assert sorted(item for items in done for item in items) == np.flatnonzero(drawn < 3).tolist()
    assert sorted(loaded) == list(range(40))
    assert max(map(len, done)) > 1


@pytest.mark.parametrize(
    ("device", "pixels", "at_once", "cores"),
    [("cpu", 1 << 20, 6, 1), ("cpu", 1 << 25, 2, 6), ("cpu", 1 << 30, 1, 6), ("cuda", 1, 3, 6)],
)
def test_batches_run_side_by_side_as_far_as_memory_allows(device, pixels, at_once, cores):
    together, inside, seen = threading.Barrier(at_once, timeout=30), set(), []

    def work(item):
        with budget.room_for(SimpleNamespace(name=device), pixels, threads=6):
            inside.add(item)
            together.wait()
            seen.append((len(inside), thread_count()))
            together.wait()
            inside.remove(item)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(12)))
    assert set(seen) == {(at_once, cores)}


@pytest.mark.parametrize(("device", "largest"), [("cpu", 16), ("cuda", 256)])
def test_tasks_span_whole_wells_and_suit_the_device(device, largest):
    fields = [Field("P", f"{n // 4:03}", n % 4, 1, ()) for n in range(1000)]
    pending = [Pending(field, ((str(field.key), 1000, 0),)) for field in fields]
    eight = Workers(None, lambda: 8, device, threads=8, local=True)
    recipe = Recipe({"1": "DNA"}, (), 16.0, 80.0, 0.0, {}, (), None, ())
    parts = [part for _, part in tasks.split({recipe: pending}, Path(), eight)]
    assert [entry for part in parts for entry in part] == pending
    assert max(map(len, parts)) == largest
    cut = [part for part in parts if part[0].field.site]
    assert all(part[0].field.well > "230" for part in cut)  # only to even out the very end
    assert device == "cuda" or len(parts[-1]) == 1


def test_the_modules_that_are_imported_ahead_exist():
    assert [import_module(name).__name__ for name in crew.LATER_MODULES] == [*crew.LATER_MODULES]


def test_a_field_that_is_crowded_out_of_memory_is_measured_when_the_others_have_ended():
    both_began, inside = threading.Barrier(2, timeout=30), set()

    def run(item):
        attempts = []

        def work(backend, items, arrays):
            inside.add(item)
            attempts.append(item)
            try:
                if len(attempts) == 1:
                    both_began.wait()
                    raise MemoryError
                return inside.copy()
            finally:
                inside.remove(item)

        feed = batches.Feed(Path(), "cpu", threads=2)
        return feed.run([item], lambda _: {"1": np.zeros((4, 4))}, work)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, "ab")) == [[{"a"}], [{"b"}]]


@pytest.mark.parametrize("machine", [1e6, 1e12], ids=["known before", "found out"])
def test_a_field_that_cannot_fit_is_told_its_need_and_what_would_help(machine, monkeypatch):
    monkeypatch.setattr(budget.psutil, "virtual_memory", lambda: SimpleNamespace(total=machine))
    attempts = []

    def work(*_):
        attempts.append(1)
        raise MemoryError

    images = dict.fromkeys("12", np.zeros((1000, 2000), np.uint8))
    with pytest.raises(InputError, match=r"2,000 x 1,000 .* needs 0.056 to 0.15 GB.* tiles"):
        batches.Feed(Path(), "cpu").run([0], lambda _: images, work)
    assert bool(attempts) == (machine > 1e6)


@pytest.mark.parametrize(
    ("group", "limits"),
    [
        (
            "0::/slurm/job/step",
            {"slurm/job/memory.max": "5000", "slurm/job/step/memory.max": "max"},
        ),
        ("4:cpu:/job\n3:memory:/job", {"memory/job/memory.limit_in_bytes": "5000\n"}),
        ("0::/", {"memory.max": "5000"}),
    ],
)
def test_a_jobs_memory_is_what_its_scheduler_or_container_allows(tmp_path, group, limits):
    assert budget.memory_limit(tmp_path) == budget.psutil.virtual_memory().total
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (files | {"proc/self/cgroup": group}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert budget.memory_limit(tmp_path) == 5000


def test_a_kept_image_gives_back_all_the_room_that_it_took(monkeypatch):
    monkeypatch.setattr(budget, "DECODED_BYTES", 300)
    cache, channel = budget.ImageCache(threads=1), np.zeros((3, 10, 10), np.uint8)[0]
    for field in "ab":
        cache.keep(field, {"1": channel})
        assert cache.take(field, "12").keys() == {"1"}


@pytest.mark.gpu
def test_copies_on_the_gpu_follow_the_queued_work():
    backend = get_backend("cuda")
    host = backend.staging((8, 64, 64), np.float32)
    host[:] = np.arange(8)[:, None, None]
    with backend.own_stream():
        (batch,) = backend.upload(host)
        batch *= 2
        with backend.turn():
            for _ in range(100):
                batch += 1
        whole, strided, empty = backend.download(batch, batch[:, ::2].T, batch[:0])
    np.testing.assert_array_equal(whole, 2 * host + 100)
    np.testing.assert_array_equal(strided, whole[:, ::2].T)
    assert empty.shape == (0, 64, 64)
