"""`python -m benchmarks.release [CASE ...]`: whole commands, beside release 0.2.0.

The release is unpacked from git, and runs on this environment's libraries. The inputs and results
stay in `--folder`, so that the breast study is simulated and measured only once.
"""

import argparse
import compileall
import contextlib
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import shared_data
from benchmarks.publish import DOCS, duration, hardware
from benchmarks.scale import apart, bbbc013, measure
from gpuhet.backend.cache import cache_folder

RELEASE = "7b96d6f"
ROOT = Path(__file__).parents[1]
CASES = {
    "lun2017": "Overexpressed kinases: 36 markers, 65 populations",
    "leukaemia": "Leukaemia: 38 markers, 54 patients",
    "wide": "Simulated: 20,000 cells of 2,000 features",
    "breast": "The simulated breast study, analysed again with another seed",
    "sachs": "Sachs: 11 markers, 14 conditions",
    "bbbc013": "BBBC013: 96 fields",
    "rpe1_images": "RPE-1: 6 fields of 4 channels",
}
ON_CPU = "--device=cpu", "--no-progress"
REPEATS, ENOUGH_SECONDS = 3, 10  # a command is timed this often, or until it has run this long


def unpack_release(folder):
    if not folder.exists():
        archive = subprocess.run(
            ["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True
        )
        folder.mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def _write_wide_table(path):
    import gpuhet

    gpuhet.simulate_cells(40, 500, n_features=2000, n_groups=2, seed=1).cells.to_parquet(path)


def _write_breast_study(folder):
    import gpuhet
    from gpuhet.simulation.presets import breast_study

    keywords = gpuhet.simulate_panel(folder / "breast", breast_study(), seed=2).keywords
    options = [f"--{name}={value}" for name, value in keywords.items()]
    (folder / "breast.json").write_text(json.dumps(options))


def arguments(case, data, folder):
    """A case's source and options. A simulated source is written if it is not there."""
    if case == "wide" and not (folder / "wide.parquet").exists():
        apart(_write_wide_table, folder / "wide.parquet")
    if case == "breast":
        if not (folder / "breast.json").exists():
            apart(_write_breast_study, folder)
        return [folder / "breast", *json.loads((folder / "breast.json").read_text())]
    return {
        "lun2017": [
            data / "studies/lun2017_cytof.parquet",
            "--population=construct",
            "--control=FLAG",
        ],
        "leukaemia": [data / "tables/ball_good2018_cytof.parquet"],
        "wide": [folder / "wide.parquet"],
        "sachs": [data / "tables/sachs2005_flow.csv.gz"],
        "bbbc013": bbbc013(data),
        "rpe1_images": [
            data / "studies/rpe1_images/images",
            f"--platemap={data / 'studies/rpe1_images/platemap.csv'}",
            "--control=SCR",
        ],
    }[case]


def time_case(root, options, out, *, again):
    """The least seconds of the version in `root`, among the runs that compiled nothing.

    With `again`, the results in `out` are analysed with another seed, and not made afresh.
    """

    def run(*more):
        command = sys.executable, "-P", "-m", "gpuhet", "run", *options, *more
        path = f"{root}{os.pathsep}{root / 'kernels'}"
        return measure(*command, f"--out={out}", *ON_CPU, PYTHONPATH=path)[0]

    if again:
        run("--seed=0")
    times = []
    for attempt in range(1, 2 * REPEATS):
        if not again:
            shutil.rmtree(out, ignore_errors=True)
        compiled = set(cache_folder().glob("*"))
        seconds = run(f"--seed={attempt if again else 0}")
        if compiled >= set(cache_folder().glob("*")):
            times.append(seconds)
        if len(times) == REPEATS or sum(times) >= ENOUGH_SECONDS:
            break
    return min(times, default=seconds)


def _seconds_on_device(options, out):
    """Analyse `out` again on one core, and give the seconds spent in JAX programs and kernels."""
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from gpuhet.backend.cpu import CpuBackend
    from gpuhet.backend.programs import Program
    from gpuhet.cli import main as command

    def timed(method, sign):
        def call(*args, **keywords):
            started = time.process_time()
            answer = method(*args, **keywords)
            spans.append(sign * (time.process_time() - started))
            return answer

        return call

    spans = []
    CpuBackend.launch, Program.__call__ = timed(CpuBackend.launch, 1), timed(Program.__call__, 1)
    Program._load = timed(Program._load, -1)  # a call loads its code first, on the host
    with contextlib.redirect_stdout(None):
        assert not command(["run", *map(str, options), f"--out={out}", "--seed=0", *ON_CPU])
    return sum(spans), time.process_time()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)}")
    parser.add_argument("--folder", type=Path, default=ROOT / "benchmarks" / "results" / "release")
    given = parser.parse_args()
    if unknown := set(given.cases) - set(CASES):
        parser.error(f"There is no case {', '.join(sorted(unknown))}.")
    if (data := shared_data()) is None:
        sys.exit("GPUHET_DATA must name the folder of public data.")
    folder = given.folder.resolve()
    roots = {"release": unpack_release(folder / RELEASE), "now": ROOT}
    for root in roots.values():
        for package in ("gpuhet", "kernels"):  # as pip does; an editable install does not
            compileall.compile_dir(root / package, quiet=1)
    lines = [
        "# Whole commands, beside release 0.2.0",
        "",
        f"Written by `python -m benchmarks.release` on {len(os.sched_getaffinity(0))} cores of "
        f"{hardware('cpu')}.",
        "Each is the default job, from files to the report, with its compiled code cached.",
        "[Benchmarks](../benchmarks.md) gives the method.",
        "",
        "| Study | 0.2.0 | Now | Ratio |",
        "| --- | --- | --- | --- |",
    ]
    for case in given.cases or CASES:
        options = arguments(case, data, folder)
        old, new = (
            time_case(root, options, folder / f"{case}-{name}", again=case == "breast")
            for name, root in roots.items()
        )
        lines.append(
            f"| {CASES[case]} | {duration(old)} | {duration(new)} | **{old / new:.2f}x** |"
        )
        print(lines[-1], flush=True)
    if "breast" in (given.cases or CASES):
        options = arguments("breast", data, folder)
        device, whole = apart(_seconds_on_device, options, folder / "breast-now")
        lines += [
            "",
            f"On one core, the breast study's analysis takes {duration(whole)}, of which "
            f"{device / whole:.0%} is in JAX programs and kernels.",
        ]
        print(lines[-1])
    if not given.cases:
        (DOCS / "release.md").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
