"""Whole runs find changes of pattern, and keep the cells that were measured without them."""

import shutil

import pandas as pd
import pytest
import tifffile

import gpuhet
from benchmarks.organelles import CHANGES, organelle_field
from gpuhet.pipeline.images import recipe, resume, source

QUIET = {"report": False, "progress": False, "device": "cpu"}


@pytest.mark.parametrize(
    ("change", "leader"),
    [
        ("fragmented mitochondria", "stain_cytoplasm_(spots|fibres)"),
        ("added foci", "stain_nucleus_spots"),
    ],
)
def test_a_change_of_pattern_leads_the_findings(tmp_path, change, leader):
    wells = pd.DataFrame(
        {"well": [f"A0{n}" for n in range(1, 7)], "condition": CHANGES[change] * 3}
    )
    wells.to_csv(tmp_path / "map.csv", index=False)
    (tmp_path / "images").mkdir()
    for seed, well, pattern in wells.itertuples():
        for marker, image in organelle_field(pattern, seed)[0].items():
            tifffile.imwrite(tmp_path / "images" / f"{well}_{marker}.tif", image)
    results = gpuhet.run(
        tmp_path / "images",
        out=tmp_path / "results",
        pattern="{well}_{channel}.tif",
        platemap=tmp_path / "map.csv",
        controls=CHANGES[change][0],
        **QUIET,
    )
    assert results.effects.findings["feature"].str.fullmatch(leader).iloc[0]


def test_ligation_spots_rise_with_the_antibodys_dose_in_both_lines(data, tmp_path):
    study = data / "studies" / "notch3"
    options = {"platemap": study / "platemap.csv", "pattern": "{well}_{channel}.tif"}
    gpuhet.run(study / "images", out=tmp_path, controls="dose=0 ug/ml", **options, **QUIET)
    cells = gpuhet.read_cells(tmp_path)
    counts = cells["PLA_nucleus_spots"] + cells["PLA_cytoplasm_spots"].fillna(0)
    by_dose = counts.groupby(cells["well"]).mean().to_numpy().reshape(2, 4)[:, ::-1]
    assert (by_dose[:, 1:] > by_dose[:, :-1]).all()
    assert (by_dose[:, 0] < 1).all()
    assert (by_dose[:, -1] > 20).all()


def test_the_same_command_keeps_cells_of_the_earlier_default_whose_images_have_gone(
    experiment, monkeypatch
):
    with monkeypatch.context() as earlier:
        for module in (resume, source):
            earlier.setattr(module, "METHOD", 2)
        experiment.run(features=recipe.EARLIER_FEATURES)
    before = gpuhet.read_cells(experiment.out, raw=True)
    shutil.rmtree(experiment.images / "P1")
    assert experiment.run().settings["features"] == list(recipe.EARLIER_FEATURES)
    pd.testing.assert_frame_equal(gpuhet.read_cells(experiment.out, raw=True), before)
