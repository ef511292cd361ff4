from dataclasses import replace

import pytest

import gpuhet
from tests.report.experiments import screen_cells
from tests.support.panels import AWKWARD_NAMES, TINY


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """Images of two plates, with lost fields, and markers and populations of awkward names."""
    folder = tmp_path_factory.mktemp("awkward")
    markers = dict(zip(AWKWARD_NAMES, "xxyy", strict=True))
    design = replace(
        TINY, n_populations=10, markers=markers,
        staining_sets=(AWKWARD_NAMES[:2], AWKWARD_NAMES[2:]),
        n_groups=2, separation=6, n_blurred=1,
    )  # fmt: skip
    panel = gpuhet.simulate_panel(folder / "images", design)
    populations = panel.truth.groups.index
    doses = dict(zip(populations[-5:], (1, 3, 10, 30, 100), strict=True))
    platemap = panel.platemap.assign(dose=panel.platemap["population"].map(doses))
    platemap["compound"] = platemap["dose"].notna().map({True: AWKWARD_NAMES[0], False: ""})
    names = dict(zip(populations, AWKWARD_NAMES, strict=False))
    platemap.replace({"population": names}).to_csv(panel.keywords["platemap"], index=False)
    next(panel.folder.glob("P2/*_s2_ch1.tif")).write_bytes(b"II*\0 cut short")
    options = {"classes": "class", "n_groups": 2, "n_subpopulations": 3, "progress": False}
    return gpuhet.run(panel.folder, out=folder / "out", **panel.keywords, **options)


@pytest.fixture(scope="session")
def screen(tmp_path_factory):
    """A table of three compounds with awkward names: one graded, one all-or-none, one inactive."""
    cells = screen_cells(*AWKWARD_NAMES[::-1][:3])
    out = tmp_path_factory.mktemp("screen") / "out"
    options = {"controls": "DMSO", "positives": "full", "n_subpopulations": 3, "progress": False}
    return gpuhet.run(cells, out=out, **options)
