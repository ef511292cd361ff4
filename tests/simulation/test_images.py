from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import tifffile
from scipy import ndimage
from skimage.measure import regionprops_table

from gpuhet.simulation.fields import simulate_field
from gpuhet.simulation.images import simulate_panel
from gpuhet.simulation.presets import S3_STUDY, breast_study

SMALL = replace(
    S3_STUDY, n_populations=4, n_plates=2, n_controls=1, shape=(96, 128), cells_per_field=8
)


def test_labels_match_the_table_and_the_pixels():
    field = simulate_field(100, seed=1)
    assert np.unique(field.nuclei).tolist() == list(range(101))
    assert (field.bodies[field.nuclei > 0] == field.nuclei[field.nuclei > 0]).all()
    found = pd.DataFrame(
        regionprops_table(
            field.nuclei,
            field.images["DNA"],
            ("centroid", "equivalent_diameter_area", "intensity_mean"),
        )
    )
    assert np.median(np.abs(found["centroid-0"] - field.cells["y"])) < 0.5
    ratio = found["equivalent_diameter_area"] / field.cells["diameter"]
    assert ratio.median() == pytest.approx(1, abs=0.02)
    assert found["intensity_mean"].corr(field.cells["DNA_level"]) > 0.98


@pytest.mark.parametrize(("touching", "least", "most"), [(0, 0, 0), (0.4, 10, 30)])
def test_some_nuclei_touch(touching, least, most):
    clumps = ndimage.label(simulate_field(100, touching=touching).nuclei > 0)[1]
    assert least <= 100 - clumps <= most


def test_an_empty_field_has_offset_shot_noise_and_vignetting():
    even = simulate_field(0).images["DNA"]
    assert (even.mean(), even.var()) == pytest.approx((140, 49), rel=0.02)
    dimmed = simulate_field(0, vignetting=0.5).images["DNA"] - 100.0
    assert dimmed[:12, :12].mean() / dimmed[236:276, 236:276].mean() == pytest.approx(
        0.52, abs=0.05
    )


def test_a_panel_on_disk_is_what_it_says(tmp_path):
    panel = simulate_panel(tmp_path, SMALL, seed=2)
    platemap = pd.read_csv(panel.keywords["platemap"], keep_default_na=False)
    assert platemap.equals(panel.platemap.astype(platemap.dtypes))
    assert len(list(tmp_path.glob("P?/*.tif"))) == 3 * len(panel.fields) == 3 * 5 * 4 * 2
    assert panel.fields.groupby(["plate", "well"])["blurred"].sum().value_counts()[1] == 8
    for well in platemap.iloc[:4].itertuples():
        field = panel.render(well.plate, well.well, 2)
        for channel in (1, 2, 3):
            name = panel.keywords["pattern"].format(**well._asdict(), site=2, channel=channel)
            image, marker = tifffile.imread(tmp_path / name), getattr(well, f"channel_{channel}")
            assert (image == field.images[marker]).all() if marker else image.max() < 200


def test_the_breast_study_has_the_papers_size():
    design = breast_study()
    assert 2 * design.max_fields == 3648
    assert design.max_fields * design.cells_per_field == pytest.approx(861_906, rel=1e-3)
    assert 42 * design.n_wells * design.n_sites >= design.max_fields


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    panel = simulate_panel("~/panel", replace(SMALL, max_fields=1))
    assert panel.keywords["platemap"] == tmp_path / "home/panel/platemap.csv"
    assert [path.name for path in tmp_path.iterdir()] == ["home"]
