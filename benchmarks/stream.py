"""`python -m benchmarks.stream`: a whole primary screen from one Parquet file, beside pycytominer.

It needs 12 GB of disk in `--folder`, and pycytominer needs about 20 GB of memory.
"""

import argparse
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.publish import DOCS, duration, hardware
from benchmarks.scale import GPUHET, apart, measure

SIZES = {"plates": 66, "hits": 440, "toxic": 420}  # 320 compounds on each plate
CELLS = 190  # of a well that loses none


def _write(path, features, cells):
    import pyarrow.parquet as pq

    from benchmarks.screens import write_screen

    write_screen(path, 0, features=features, cells=cells, **SIZES)
    return pq.read_metadata(path).num_rows


def profile_with_pycytominer(path):
    """Its usual recipe. Means are its quickest aggregate, and are what gpuhet takes."""
    import pandas as pd
    import pycytominer

    design = ["plate", "well", "compound"]
    cells = pd.read_parquet(path)
    features = [name for name in cells if name not in design]
    wells = pycytominer.aggregate(cells, design, features, operation="mean")
    normalise = partial(pycytominer.normalize, meta_features=design, samples="compound == 'DMSO'")
    plates = (normalise(p, features, method="mad_robustize") for _, p in wells.groupby("plate"))
    steps = ["variance_threshold", "correlation_threshold", "drop_na_columns"]
    wells = pycytominer.feature_select(pd.concat(plates), features, operation=steps)
    return normalise(wells, [name for name in wells if name not in design], method="spherize")


def rows(folder):
    path, out = folder / "screen.parquet", folder / "out"

    def run(*options):
        shutil.rmtree(out, ignore_errors=True)
        how = f"--out={out}", "--control=DMSO", "--device=cpu", "--no-progress"
        return measure(*GPUHET, "run", path, *how, *options)

    effects = "--analysis=effects", "--no-report"
    for features, cells in ((20, CELLS), (20, 10 * CELLS), (200, CELLS)):
        size = f"{apart(_write, path, features, cells) / 1e6:.1f} million cells x {features}"
        os.sync()  # or writing the input would count against the first run
        if (features, cells) == (20, CELLS):
            run()  # compiles
        yield size, "gpuhet, the default job", run()
        yield size, "gpuhet, effects and hits, no report", run(*effects)
    shutil.rmtree(out)
    script = f"import benchmarks.stream as s; s.profile_with_pycytominer({str(path)!r})"
    yield size, "pycytominer", measure(sys.executable, "-c", script)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path)
    lines = [
        "# A primary screen",
        "",
        f"Written by `python -m benchmarks.stream` on {len(os.sched_getaffinity(0))} cores of "
        f"{hardware('cpu')}.",
        f"The simulated screen has {SIZES['plates']} plates and {320 * SIZES['plates']:,} "
        "compounds, in one Parquet file. pycytominer",
        "aggregates, normalises, selects and spheres. It tests nothing and stores nothing.",
        "",
        "| Table | Job | Time | Peak memory |",
        "| --- | --- | --- | --- |",
    ]
    with tempfile.TemporaryDirectory(dir=parser.parse_args().folder) as folder:
        for size, job, (seconds, megabytes) in rows(Path(folder)):
            lines.append(f"| {size} | {job} | {duration(seconds)} | {megabytes / 1024:.2f} GB |")
            print(lines[-1], flush=True)
    (DOCS / "screen.md").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main()
