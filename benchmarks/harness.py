"""Time gpuhet beside its reference, and check that their answers agree.

A module in `benchmarks/cases` defines `CORES` (1, or None for all) and a generator
`cases(device)` of `Case`s. Each module runs in a process of its own, pinned to that many cores.
"""

import os
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MIN_SECONDS = 0.6  # a side is repeated until it has run this long ...
MAX_REPEATS = 30  # ... or this often
MIN_REPEATS = 3  # unless one run takes longer than SLOW_SECONDS
SLOW_SECONDS = 2.5


@dataclass(frozen=True)
class Case:
    """One job, done both ways. Inputs are prepared before, and outside, the timed calls."""

    stage: str
    input: str
    peer: str
    ours: Callable[[], Any]
    reference: Callable[[], Any]
    # Given both answers, asserts that they agree and says how well, as in "max error 1e-6".
    agree: Callable[[Any, Any], str]
    # The share of the job that `reference` does, where all of it would take too long.
    reference_share: float = 1.0
    # For a reference that keeps its own time, such as a JVM: the seconds, given its answer.
    reference_seconds: Callable[[Any], float] | None = None
    # The work done, such as (12_000, "cells"), for a rate in the table.
    work: tuple[float, str] | None = None
    # Whether to run gpuhet once, untimed, so that its code is compiled and loaded.
    warm_up: bool = True
    # How often the two take turns. More than once for a small ratio, which noise could decide.
    rounds: int = 1


def shared_data() -> Path | None:
    """The folder of public data, where there is one."""
    folder = os.environ.get("GPUHET_DATA")
    return Path(folder).resolve() if folder else None


def peak_megabytes(*, reset: bool = False) -> float:
    """This process's peak resident memory, since the last reset."""
    if reset:
        Path("/proc/self/clear_refs").write_text("5")
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def _repeat(
    job: Callable[[], Any], clock: Callable[[], float], own_seconds: Callable[[Any], float] | None
) -> tuple[Any, list[float]]:
    seconds, began = [], clock()
    while True:
        started = clock()
        answer = job()
        seconds.append(own_seconds(answer) if own_seconds else clock() - started)
        spent = clock() - began
        enough = len(seconds) >= MIN_REPEATS and spent >= MIN_SECONDS
        if enough or own_seconds or spent >= SLOW_SECONDS or len(seconds) == MAX_REPEATS:
            return answer, seconds


def measure(case: Case, clock: Callable[[], float] = time.perf_counter) -> dict[str, Any]:
    """Run a case and return its row of the table. Times are medians."""
    if case.warm_up:
        case.ours()
    ours, theirs, peak = [], [], 0
    for _ in range(case.rounds):
        peak_megabytes(reset=True)
        answer, times = _repeat(case.ours, clock, None)
        ours, peak = ours + times, max(peak, peak_megabytes())
        expected, times = _repeat(case.reference, clock, case.reference_seconds)
        theirs += times
    if len(theirs) == 2:  # the first run may have paid for imports
        theirs = [min(theirs)]
    try:
        agreement, agrees = case.agree(answer, expected), True
    except AssertionError as error:
        agreement, agrees = f"DISAGREE: {error}", False
    seconds, reference = statistics.median(ours), statistics.median(theirs) / case.reference_share
    quartiles = statistics.quantiles(ours, method="inclusive") if len(ours) > 1 else None
    return {
        "stage": case.stage,
        "input": case.input,
        "peer": case.peer,
        "seconds": seconds,
        "reference_seconds": reference,
        "reference_share": case.reference_share,
        "ratio": reference / seconds,
        "spread": (quartiles[2] - quartiles[0]) / seconds if quartiles else None,
        "peak_megabytes": peak,
        "rate": f"{case.work[0] / seconds:,.0f} {case.work[1]}/s" if case.work else "",
        "agreement": agreement,
        "agrees": agrees,
    }
