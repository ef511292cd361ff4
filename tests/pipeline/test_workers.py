"""However the work is spread or broken off, the results are the same."""

import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time

import pytest

import gpuhet
from gpuhet.cli import main
from tests.support.labels import assert_labels_match
from tests.support.panels import assert_same_results


@pytest.fixture
def fresh(experiment):
    shutil.rmtree(experiment.out)
    return experiment


def count_shards(experiment):
    return len(list(experiment.out.glob("store/shards/[!.]*.h5")))


@pytest.mark.parametrize("workers", [1, 2, 5])
def test_any_number_of_threads_agree(fresh, finished, workers):
    fresh.run(workers=workers)
    assert_same_results(fresh.out, finished.out)


def test_a_job_killed_again_and_again_ends_as_an_undisturbed_one(fresh, finished):
    command = [sys.executable, "-m", "gpuhet", *fresh.arguments("--workers=4")]
    rng = random.Random(0)
    # In the estimates, twice among the shards, and in the analysis.
    for cue in ("Looking at", None, None, "Finding subpopulations"):
        before = count_shards(fresh)
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as job:
            if cue:
                assert any(cue in line for line in job.stderr)
            while not cue and count_shards(fresh) == before and job.poll() is None:
                time.sleep(0.002)
            time.sleep(rng.uniform(0, 0.02))
            job.kill()
        assert job.returncode == -signal.SIGKILL
        with pytest.raises(gpuhet.InputError, match="has not finished"):
            gpuhet.open_results(fresh.out)
    assert main(fresh.arguments()) == 0
    assert_same_results(fresh.out, finished.out)


@pytest.fixture(scope="module")
def cluster():
    distributed = pytest.importorskip("distributed")
    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as started:
        yield started


def test_a_dask_scheduler_agrees_with_threads(fresh, finished, cluster, reads):
    assert main(fresh.arguments("--scheduler", cluster.scheduler_address)) == 0
    assert not reads  # in this process
    assert_same_results(fresh.out, finished.out)


def test_dask_workers_run_a_segmenter_from_the_working_folder(fresh, cluster, monkeypatch):
    monkeypatch.chdir(fresh.folder)
    monkeypatch.setattr(sys, "path", [*sys.path])
    (fresh.folder / "remote.py").write_text(
        f"import os, gpuhet\ndef nuclei(images):\n    assert os.getpid() != {os.getpid()}\n"
        "    return gpuhet.segment_nuclei(images['DNA'], diameter=16, device='cpu') * 2"
    )
    fresh.run(scheduler=cluster.scheduler_address, segmenter="remote:nuclei", save_labels=True)
    assert (gpuhet.read_cells(fresh.out, ["label"])["label"] % 2 == 0).all()
    assert_labels_match(fresh.out)


def test_a_dask_worker_may_die_in_the_middle(fresh, finished, cluster):
    with cluster.get_client() as client:
        victim, killed_at = next(iter(client.run(os.getpid).values())), []

        def kill_after_the_first_shard():
            while not count_shards(fresh):
                time.sleep(0.001)
            os.kill(victim, signal.SIGKILL)
            killed_at.append(count_shards(fresh))

        threading.Thread(target=kill_after_the_first_shard, daemon=True).start()
        fresh.run(client=client)
    assert killed_at[0] < count_shards(fresh)
    assert_same_results(fresh.out, finished.out)
