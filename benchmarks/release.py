"""`python -m benchmarks.release`: whole commands on real studies, beside release 0.1.0.

The release is unpacked from git, and gets an environment of its own with its pinned versions.
"""

import argparse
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
LONG_SECONDS = 15  # a command that takes longer is timed once, and others thrice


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


def time_study(python, arguments, folder):
    """The seconds of a first run, with empty caches, and the median of the runs after it."""
    caches = dict.fromkeys(("GPUHET_CACHE", "NUMBA_CACHE_DIR"), str(folder / "cache"))

    def run():
        shutil.rmtree(folder / "out", ignore_errors=True)
        command = [python, "-P", "-m", "gpuhet", "run", *arguments, f"--out={folder / 'out'}"]
        return measure(*command, "--device=cpu", "--no-progress", PYTHONPATH="", **caches)[0]

    shutil.rmtree(folder / "cache", ignore_errors=True)
    first, later = run(), [run()]
    later += [run(), run()] if later[0] < LONG_SECONDS else []
    return first, statistics.median(later)


def main():
    argparse.ArgumentParser(description=__doc__).parse_args()
    if (data := shared_data()) is None:
        sys.exit("GPUHET_DATA must name the folder of public data.")
    pythons = release_python(), sys.executable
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
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in studies(data).items():
            times = [time_study(python, arguments, Path(folder)) for python in pythons]
            for run, old, new in zip(("empty caches", "compiled code cached"), *times, strict=True):
                row = (name, run, duration(old), duration(new), f"**{old / new:.1f}x**")
                lines.append(f"| {' | '.join(row)} |")
                print(lines[-1], flush=True)
    (DOCS / "release.md").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
