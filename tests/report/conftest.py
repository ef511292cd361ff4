from dataclasses import replace

import pytest

import gpuhet
from tests.support.panels import AWKWARD_NAMES, TINY


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """An image run with every section, in which markers and populations have awkward names."""
    folder = tmp_path_factory.mktemp("awkward")
    markers = dict(zip(AWKWARD_NAMES, "xxyy", strict=True))
    design = replace(
        TINY, n_populations=10, markers=markers,
        staining_sets=(AWKWARD_NAMES[:2], AWKWARD_NAMES[2:]),
        n_groups=2, separation=6, n_blurred=1,
    )  # fmt: skip
    panel = gpuhet.simulate_panel(folder / "images", design)
    names = dict(zip(panel.truth.groups.index, AWKWARD_NAMES, strict=False))
    panel.platemap.replace({"population": names}).to_csv(panel.keywords["platemap"], index=False)
    next(panel.folder.glob("P2/*_s2_ch1.tif")).write_bytes(b"II*\0 cut short")
    options = {"classes": "class", "n_groups": 2, "n_subpopulations": 3, "progress": False}
    return gpuhet.run(panel.folder, out=folder / "out", **panel.keywords, **options)
