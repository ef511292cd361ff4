"""`python -m benchmarks.scale`: the time and memory of whole commands, as the input grows."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

from benchmarks.harness import shared_data
from benchmarks.publish import DOCS, duration, hardware

GPUHET = (sys.executable, "-m", "gpuhet")


def measure(*command, cores=None, **variables):
    """The seconds and the peak megabytes of a command."""
    chosen = sorted(os.sched_getaffinity(0))[:cores]
    started = time.perf_counter()
    process = subprocess.Popen(
        [str(part) for part in command],
        stdout=subprocess.DEVNULL,
        env=os.environ | variables,
        preexec_fn=lambda: os.sched_setaffinity(0, chosen),
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def bbbc013(data):
    """That plate's source and options."""
    return [
        data / "bbbc013/images",
        f"--platemap={data / 'bbbc013/platemap.csv'}",
        "--pattern=Channel{channel}-*-{row}-{column}.tif",
        *("--channel=1=FKHR", "--channel=2=DNA", "--control=negative"),
    ]


def _write_panel(folder, scale):
    import gpuhet
    from gpuhet.simulation.presets import breast_study

    panel = gpuhet.simulate_panel(folder, breast_study(scale), seed=2)
    options = [f"--{name}={value}" for name, value in panel.keywords.items()]
    return options, 2 * len(panel.fields), int(panel.fields["n_cells"].sum())


def _write_table(path, n_cells, n_markers):
    import gpuhet

    markers = {f"m{i}": f"pathway {i // 2}" for i in range(n_markers)}
    gpuhet.simulate_cells(33, -(-n_cells // 33), markers=markers, n_states=4).cells.to_parquet(path)


def apart(function, *args):
    """Call in another process: a command's peak memory starts from that of its parent."""
    with get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def rows(folder, device):
    out = folder / "out"

    def run(source, *options, fresh=True, **how):
        if fresh:
            shutil.rmtree(out, ignore_errors=True)
        return measure(
            *GPUHET,
            "run",
            source,
            f"--out={out}",
            f"--device={device}",
            "--no-progress",
            *options,
            **how,
        )

    def cold(name):
        return {variable: str(folder / name) for variable in ("GPUHET_CACHE", "CUPY_CACHE_DIR")}

    yield "`import gpuhet`", measure(sys.executable, "-c", "import gpuhet")
    yield "`gpuhet --help`", measure(*GPUHET, "--help")
    for state in ("nothing compiled yet", "compiled code cached"):
        yield (
            f"`gpuhet demo`, {state}",
            measure(
                *GPUHET,
                "demo",
                f"--out={folder / state}",
                f"--device={device}",
                "--no-progress",
                **cold("demo"),
            ),
        )

    if data := shared_data():
        run(*bbbc013(data))
        yield "BBBC013, 192 images, to the report", run(*bbbc013(data))
    for scale in (0.1, 1):
        options, images, cells = apart(_write_panel, folder / "images", scale)
        run(folder / "images", *options)  # compiles, and fills the page cache
        yield f"{images:,} images, {cells:,} cells, to the report", run(folder / "images", *options)
        if scale == 1:
            yield (
                "The same again, with nothing to do",
                run(folder / "images", *options, fresh=False),
            )
            yield (
                "The same with another seed, which reads no image",
                run(folder / "images", *options, "--seed=1", fresh=False),
            )
        if scale == 1 and device == "cpu":
            yield "On one core: afresh", run(folder / "images", *options, cores=1)
            yield (
                "On one core: with another seed",
                run(folder / "images", *options, "--seed=1", fresh=False, cores=1),
            )
        shutil.rmtree(folder / "images")

    table = folder / "cells.parquet"
    for cells, markers in ((20_000, 11), (20_000, 35), (1_000_000, 12), (10_000_000, 12)):
        apart(_write_table, table, cells, markers)
        name = f"Parquet, {cells:,} cells, {markers} markers ({markers**2:,} pairs)"
        if markers == 11:
            yield f"{name}, nothing compiled yet", run(table, **cold("table"))
        run(table)
        yield name, run(table)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    device = parser.parse_args().device
    lines = [
        f"# Whole commands with `--device {device}`",
        "",
        f"Written by `make bench` on {len(os.sched_getaffinity(0))} cores of",
        f"{apart(hardware, device)}.",
        "[Benchmarks](../benchmarks.md) gives the method.",
        "",
        "| Command | Time | Peak memory |",
        "| --- | --- | --- |",
    ]
    with tempfile.TemporaryDirectory() as folder:
        for name, (seconds, megabytes) in rows(Path(folder), device):
            lines.append(f"| {name} | {duration(seconds)} | {megabytes:,.0f} MB |")
            print(lines[-1], flush=True)
    DOCS.mkdir(exist_ok=True)
    (DOCS / f"scale-{device}.md").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
