"""`python -m benchmarks.release`: whole commands on real studies, beside release 0.1.0.

The release is unpacked from git, and gets an environment of its own with its pinned versions.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import shared_data
from benchmarks.publish import DOCS, duration, hardware
from benchmarks.scale import measure

RELEASE = "acfcb8b"
ROOT = Path(__file__).parents[1]
REPEATS, ENOUGH_SECONDS = 5, 60  # a command is timed this often, or until it has run this long


def release_python():
    folder = ROOT / "benchmarks" / "results" / RELEASE
    if not folder.exists():
        folder.mkdir(parents=True)
        archive = subprocess.run(
            ["git", "archive", RELEASE], cwd=ROOT, check=True, capture_output=True
        )
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    subprocess.run(["make", "--silent", "-C", folder, "CUDA=", ".venv/.base"], check=True)
    return folder / ".venv" / "bin" / "python"


def studies(data):
    plate = [
        data / "bbbc013/images",
        f"--platemap={data / 'bbbc013/platemap.csv'}",
        "--pattern=Channel{channel}-*-{row}-{column}.tif",
        *("--channel=1=FKHR", "--channel=2=DNA", "--control=negative"),
    ]
    return {
        "BBBC013": plate,
        "Sachs": [data / "tables/sachs2005_flow.csv.gz"],
        "Leukaemia": [data / "tables/ball_good2018_cytof.parquet"],
    }


def time_study(pythons, arguments, folder):
    """For each Python, a first run's seconds, with empty caches, and the median of later runs.

    They take turns, so that a change in the machine's load meets both.
    """

    def run(number):
        shutil.rmtree(folder / "out", ignore_errors=True)
        caches = dict.fromkeys(("GPUHET_CACHE", "NUMBA_CACHE_DIR"), str(folder / f"cache{number}"))
        command = [pythons[number], "-P", "-m", "gpuhet", "run", *arguments]
        options = [f"--out={folder / 'out'}", "--device=cpu", "--no-progress"]
        return measure(*command, *options, PYTHONPATH="", **caches)[0]

    firsts = [run(number) for number in range(len(pythons))]
    later = [[] for _ in pythons]
    for _ in range(REPEATS):
        for number, seconds in enumerate(later):
            if sum(seconds) < ENOUGH_SECONDS:
                seconds.append(run(number))
    return firsts, [statistics.median(seconds) for seconds in later]


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    if (data := shared_data()) is None:
        sys.exit("GPUHET_DATA must name the folder of public data.")
    pythons = release_python(), sys.executable
    for package in ("gpuhet", "kernels"):  # as pip does; an editable install does not
        for root in (ROOT, ROOT / "benchmarks" / "results" / RELEASE):
            compileall.compile_dir(root / package, quiet=1)
    lines = [
        "# Real studies, beside release 0.1.0",
        "",
        f"Written by `python -m benchmarks.release` on {len(os.sched_getaffinity(0))} cores of "
        f"{hardware('cpu')}.",
        "Each is the whole command, from files to the report. Only this version finds states and",
        "effects. [Benchmarks](../benchmarks.md) gives the method.",
        "",
        "| Study | Run | 0.1.0 | Now | Ratio |",
        "| --- | --- | --- | --- | --- |",
    ]
    for name, arguments in studies(data).items():
        with tempfile.TemporaryDirectory() as folder:
            times = time_study(pythons, arguments, Path(folder))
        for run, (old, new) in zip(("empty caches", "compiled code cached"), times, strict=True):
            row = (name, run, duration(old), duration(new), f"**{old / new:.2f}x**")
            lines.append(f"| {' | '.join(row)} |")
            print(lines[-1], flush=True)
    (DOCS / "release.md").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
