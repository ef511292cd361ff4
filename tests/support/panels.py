"""A tiny simulated experiment, and ways to run it and compare the outcomes."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

import gpuhet
from gpuhet.simulation.files import PATTERN

AWKWARD_NAMES = ("<script>alert(1)</script>", "$x_1^$", "a/b", "=1+1")
TINY = gpuhet.PanelDesign(
    n_populations=6,
    markers={"A": "x", "B": "x", "C": "y"},
    staining_sets=(("A", "B"), ("C",)),
    n_plates=2,
    plate_gain=0.3,
    n_controls=1,
    n_sites=2,
    cells_per_field=50,
    shape=(256, 256),
)


QUIET = {"report": False, "progress": False, "device": "cpu", "n_subpopulations": 3}


def small_table(n_cells=150, seed=0):
    """Six populations, line01 to line06, and the markers A, B and C."""
    made = gpuhet.simulate_cells(6, n_cells, markers={"A": "x", "B": "x", "C": "y"}, seed=seed)
    return made.cells[["population", "A", "B", "C"]].astype({"population": str})


@dataclass
class Experiment:
    """Images in `folder`/images, and results in `folder`/results."""

    folder: Path

    @property
    def images(self):
        return self.folder / "images"

    @property
    def out(self):
        return self.folder / "results"

    @property
    def keywords(self):
        return {
            "out": self.out,
            "pattern": PATTERN,
            "platemap": self.images / "platemap.csv",
            "nuclei": "DNA",
            "device": "cpu",
            "n_subpopulations": 3,
        }

    def run(self, **options):
        quiet = {"report": False, "progress": False}
        return gpuhet.run(self.images, **self.keywords | quiet | options)

    def arguments(self, *more):
        named = (f"--{key.replace('_', '-')}={value}" for key, value in self.keywords.items())
        return ["run", str(self.images), *named, "--no-report", *map(str, more)]

    def image(self, plate="P1", well="A01", site=1, channel=1):
        return self.images / PATTERN.format(plate=plate, well=well, site=site, channel=channel)

    def copy(self, folder):
        shutil.copytree(self.folder, folder, dirs_exist_ok=True)
        return Experiment(folder)


def assert_same_results(first, second):
    """Two results folders hold the very same cells, fields and answers."""
    for options in ({}, {"raw": True, "excluded": True}):
        cells = [gpuhet.read_cells(folder, **options) for folder in (first, second)]
        pd.testing.assert_frame_equal(*cells, check_exact=True)
    for name in ("fields.csv", "profiles.csv", "s3.csv", "subtypes.csv"):
        assert (first / name).read_bytes() == (second / name).read_bytes(), name
