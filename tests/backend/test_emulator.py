"""The emulator finds the faults that are planted in the GPU's path."""

from dataclasses import replace

import numpy as np
import pytest

from gpuhet.backend.device import get_backend
from gpuhet.image.blocks import block_means
from gpuhet_kernels.compiler.dialect import Scratch, lane, lanes, sum_lanes, sync, team_kernel

pytestmark = pytest.mark.gpu


@team_kernel
def reverse(y, image, with_sync, work, out):
    n = image.shape[1]
    for x in range(lane(), n, lanes()):
        work[x] = image[y, x]
    if with_sync:
        sync()
    for x in range(lane(), n, lanes()):
        out[y, x] = work[n - 1 - x]


@team_kernel
def diverge(item, out):
    if lane() < 16:
        out[item] = sum_lanes(np.float32(1))
    else:
        sync()


def reversed_rows(*, with_sync=True, zeroed=True):
    backend, image = get_backend("cuda"), np.arange(200, dtype=np.float32).reshape(2, 100)
    out, work = backend.to_device(0 * image), Scratch((100,), np.float32, zeroed)
    backend.launch(reverse, 2, backend.to_device(image), with_sync, work, out)
    return np.array_equal(backend.to_host(out), image[:, ::-1])


def kinds(emulator):
    return {fault.partition(" in ")[0] for fault in emulator.take_faults()}


def test_a_missing_sync_is_a_race(emulator):
    assert reversed_rows()
    assert kinds(emulator) == set()
    assert not reversed_rows(with_sync=False)
    assert kinds(emulator) == {"race"}
    reversed_rows(with_sync=False, zeroed=False)
    assert kinds(emulator) == {"race", "read of unwritten memory"}


@pytest.mark.xfail(strict=True, raises=pytest.fail.Exception, reason="the race is planted")
def test_a_fault_fails_a_test_that_asks_nothing_about_it(emulator):
    reversed_rows(with_sync=False)


def test_scratch_that_is_one_place_short_is_overrun(emulator, monkeypatch):
    from gpuhet.backend import cuda

    allocate, backend = cuda._allocate, get_backend("cuda")

    def short(scratch, *arguments):
        return allocate(replace(scratch, shape=(scratch.shape[0] - 1,)), *arguments)

    monkeypatch.setattr(cuda, "_allocate", short)
    block_means(backend, backend.to_device(np.ones((1, 2, 128), np.float32)), 2)
    assert kinds(emulator) == {"out of bounds"}


def test_lanes_that_miss_a_sum_have_diverged(emulator):
    backend = get_backend("cuda")
    backend.launch(diverge, 1, backend.xp.zeros(1, np.float32))
    assert "lanes diverged" in kinds(emulator)


def test_a_missing_wait_between_streams_reads_unwritten_memory(emulator, monkeypatch):
    backend = get_backend("cuda")

    def doubled():
        with backend.own_stream():
            (ones,) = backend.upload(np.ones(10, np.float32))
            with backend.turn():
                twos = ones + ones
            return backend.download(twos)[0]

    assert doubled().tolist() == [2] * 10
    assert kinds(emulator) == set()
    monkeypatch.setattr(backend.xp.cuda.Stream, "wait_event", lambda *_: None)
    doubled()
    assert kinds(emulator) != set()


def test_a_program_that_only_the_cpu_can_run_is_refused(emulator):
    import jax

    from gpuhet.backend.programs import program

    @program
    def schur_form(matrix):
        return jax.scipy.linalg.schur(matrix)[0]

    np.testing.assert_allclose(schur_form(np.eye(3), device="cpu"), np.eye(3))
    with pytest.raises(NotImplementedError, match="cuda"):
        schur_form(np.eye(3), device="cuda")
