"""A run on images: what it writes, and what its options do."""

import shutil
import tomllib

import numpy as np
import pandas as pd
import pytest
import tifffile

import gpuhet
from gpuhet.analysis.scale import find_scale
from gpuhet.cli import main
from gpuhet.features.dictionary import FAMILIES
from gpuhet.features.measure import measure_batch
from gpuhet.pipeline.images import measuring, snapshots, stages
from tests.support.panels import assert_same_results


def read_csv(path, **options):
    return pd.read_csv(path, keep_default_na=False, **options)


@pytest.fixture(scope="module")
def textured(finished, tmp_path_factory):
    """The tiny experiment with Han et al.'s texture too."""
    experiment = finished.copy(tmp_path_factory.mktemp("textured"))
    experiment.run(features=FAMILIES)
    return experiment


def test_the_folder_holds_the_documented_files(finished, panel):
    results = gpuhet.open_results(finished.out)
    fields = read_csv(finished.out / "fields.csv")
    assert fields.columns[:3].tolist() == ["plate", "well", "site"]
    assert fields["status"].tolist() == ["ok"] * len(panel.fields)
    scores = read_csv(finished.out / "s3.csv", index_col=0)
    np.testing.assert_allclose(scores, results.s3.scores)
    assert sorted(scores.index) == ["A", "B", "C", "DNA"]
    groups = read_csv(finished.out / "subtypes.csv", index_col="population")["group"]
    assert groups.to_dict() == results.subtypes.groups.to_dict()
    totals = read_csv(finished.out / "profiles.csv").groupby(["marker", "population"])["fraction"]
    np.testing.assert_allclose(totals.sum(), 1)
    settings = tomllib.loads((finished.out / "settings.toml").read_text())
    assert settings["diameter"] == pytest.approx(16, rel=0.15)
    assert results.provenance["version"] == gpuhet.__version__
    assert results.provenance["libraries"]["numpy"] == np.__version__


def test_cells_are_named_and_counted(finished, panel):
    cells, every = (gpuhet.read_cells(finished.out, excluded=flag) for flag in (False, True))
    assert len(every) == pytest.approx(panel.fields["n_cells"].sum(), rel=0.08)
    assert every["excluded"].equals(every["on_edge"])
    assert len(cells) == (~every["excluded"]).sum() < len(every)
    assert not cells.duplicated(["plate", "well", "site", "label"]).any()
    named = cells.groupby(["plate", "well"])["population"].first()
    assert named.to_dict() == panel.platemap.set_index(["plate", "well"])["population"].to_dict()
    assert cells["A_nucleus_mean"].isna().equals(cells["C_nucleus_mean"].notna())
    assert set(cells.attrs["features"]) >= {"nucleus_area", "DNA_nucleus_haralick_entropy"}


def test_a_few_columns_are_the_same_as_in_the_whole_table(textured):
    whole = gpuhet.read_cells(textured.out, subpopulations=True)
    names = ["B_texture_pc02", "well", "A_cell_mean"]
    part = gpuhet.read_cells(textured.out, names, subpopulations=True)
    pd.testing.assert_frame_equal(part, whole[part.columns])
    model = gpuhet.open_results(textured.out).model
    assert whole["A_subpopulation"].equals(model.assign(whole)["A"])
    with pytest.raises(gpuhet.InputError, match="Did you mean 'A_cell_mean'"):
        gpuhet.read_cells(textured.out, ["A_cell_maen"])


def test_the_api_on_the_stored_cells_gives_the_runs_groups(finished):
    cells, stored = gpuhet.read_cells(finished.out), gpuhet.open_results(finished.out).subtypes
    scale = find_scale(cells, list(cells.select_dtypes("floating")), "asinh", None)
    again = gpuhet.subtype(cells, cofactor=scale["cofactor"].to_dict(), device="cpu")
    pd.testing.assert_frame_equal(again.consensus, stored.consensus)


def test_normalisation_scales_each_column_by_its_power_of_the_gain(textured):
    results = gpuhet.open_results(textured.out)
    cells, raw = (gpuhet.read_cells(textured.out, raw=flag) for flag in (False, True))
    gain = results.gains.gains["A"][cells["plate"]].to_numpy()
    assert gain.max() / gain.min() > 1.2
    np.testing.assert_allclose(cells["A_cell_mean"], raw["A_cell_mean"] * gain, rtol=1e-6)
    assert cells["nucleus_area"].equals(raw["nucleus_area"])
    assert "DNA_texture_pc01" in cells.attrs["features"]
    statistics = raw.filter(regex="^A_texture_").to_numpy() * gain[:, None]
    pca = results.texture["A"]
    expected = (statistics - pca.mean) / pca.scale @ pca.components.T
    np.testing.assert_allclose(cells.filter(regex="^A_texture_"), expected, atol=1e-3)


def test_a_run_measures_as_the_public_functions_do(experiment):
    experiment.run(
        illumination=False, diameter=16, background="imagej", background_radius=60, cell_distance=4
    )
    dna, a, b = (np.float32(tifffile.imread(experiment.image(channel=c))) for c in (1, 2, 3))
    nuclei = gpuhet.segment_nuclei(dna, diameter=16, device="cpu")
    bodies = gpuhet.segment_cells(nuclei, distance=4, device="cpu")
    flat = [gpuhet.subtract_background(image, radius=60, device="cpu") for image in (dna, a, b)]
    expected = gpuhet.measure(
        dict(zip(["DNA", "A", "B"], flat, strict=True)),
        nuclei,
        bodies,
        diameter=16,
        nuclear_stain="DNA",
    )
    cells = gpuhet.read_cells(experiment.out, raw=True, excluded=True)
    cells = cells.query("plate == 'P1' and well == 'A01' and site == 1")
    np.testing.assert_allclose(cells[expected.columns].astype(float), expected.astype(float), 1e-3)


def test_micrometres_follow_the_pixel_size(experiment, reads):
    experiment.run(pixel_size=0.5)
    cells = gpuhet.read_cells(experiment.out)
    np.testing.assert_allclose(cells["nucleus_area_um2"], cells["nucleus_area"] / 4)
    assert not reads


def test_damaged_fields_fail_alone(experiment, capsys):
    shutil.rmtree(experiment.out)
    truncated, missing, small = (experiment.image(well=w, channel=2) for w in ("A01", "A02", "A03"))
    truncated.write_bytes(truncated.read_bytes()[:5000])
    missing.unlink()
    tifffile.imwrite(small, np.ones((100, 100), np.uint16))
    assert main(experiment.arguments()) == 3
    assert "3 of the fields failed" in capsys.readouterr().err
    failed = read_csv(experiment.out / "fields.csv").query("status == 'failed'")
    assert failed["well"].tolist() == ["A01", "A02", "A03"]
    for reason, words in zip(
        failed["reason"], ["truncated", "missing", "differ in size"], strict=True
    ):
        assert words in reason
    assert main(experiment.arguments()) == 3


def test_an_image_of_another_bit_depth_is_excluded(experiment):
    path = experiment.image(channel=2)
    tifffile.imwrite(path, (tifffile.imread(path) >> 5).astype(np.uint8))
    (reason,) = experiment.run().fields.query("status == 'excluded'")["reason"]
    assert reason == "bit depth: A is uint8, unlike most of the plate"


def test_fields_are_excluded_and_kept_on_request(experiment, reads):
    tifffile.imwrite(experiment.image(), np.full((256, 256), 100, np.uint16))
    fields = experiment.run(exclude_fields=["p2/a2/1"]).fields
    excluded = fields[fields["status"] == "excluded"]
    assert excluded[["plate", "well", "site"]].to_numpy().tolist() == [
        ["P1", "A01", 1],
        ["P2", "A02", 1],
    ]
    assert (
        gpuhet.read_cells(experiment.out)
        .query("plate == 'P2' and well == 'A02'")["site"]
        .eq(2)
        .all()
    )
    fields = experiment.run(keep_fields="P1/A01").fields
    assert fields["status"].eq("ok").all()
    assert fields["reason"][0].startswith("kept on request")
    assert reads == [("P1", "A01", 1)]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"markers": ["A", "b_nucleus_maen"]}, "Did you mean 'B_nucleus_mean'"),
        ({"keep_fields": "P1/Z09"}, "which is no field"),
        ({"classes": "tissue"}, "no classes column 'tissue'"),
        ({"subtype_features": "area"}, "no column 'area'"),
        ({"diametre": 20}, "Did you mean 'diameter'"),
        ({"diameter": -1}, "at least 3"),
        ({"features": ["shape"]}, "must include intensity"),
    ],
)
def test_mistakes_are_refused_before_any_image_is_read(experiment, reads, options, words):
    shutil.rmtree(experiment.out)
    with pytest.raises(gpuhet.InputError, match=words):
        experiment.run(**options)
    assert not reads
    assert not experiment.out.exists()


def test_users_own_labels_keep_their_numbers(experiment, panel):
    masks = experiment.folder / "masks"
    masks.mkdir()
    for plate, well, site in panel.fields[["plate", "well", "site"]].to_numpy()[1:]:
        truth = panel.render(plate, well, site)
        nuclei = np.where(truth.nuclei, truth.nuclei * 3 + 70_000, 0).astype(np.uint32)
        bodies = np.where(truth.bodies, 900 - truth.bodies, 0).astype(np.uint16)
        for kind, labels in (("nuclei", nuclei), ("cells", bodies)):
            tifffile.imwrite(masks / f"{plate}_{well}_{site}_{kind}.tif", labels)
    results = experiment.run(
        labels=masks,
        nuclei_labels="{plate}_{well}_{site}_nuclei.tif",
        cell_labels="{plate}_{well}_{site}_cells.tif",
    )
    assert (
        results.fields.query("status == 'failed'")["reason"].str.contains("nuclei_labels").sum()
        == 1
    )
    cells = gpuhet.read_cells(experiment.out, excluded=True)
    cells = cells[(cells["plate"] == plate) & (cells["well"] == well) & (cells["site"] == site)]
    assert cells["label"].tolist() == np.unique(nuclei)[1:].tolist()
    assert cells["nucleus_area"].tolist() == np.bincount(truth.nuclei.ravel())[1:].tolist()
    assert cells["cell_area"].tolist() == np.bincount(truth.bodies.ravel())[1:].tolist()


def test_a_label_file_that_is_only_a_mask_is_refused(tmp_path):
    field = gpuhet.simulate_field(9, shape=(200, 200), touching=0)
    tifffile.imwrite(tmp_path / "A01_DNA.tif", field.images["DNA"])
    tifffile.imwrite(tmp_path / "A01_mask.tiff", np.uint8(255) * (field.nuclei > 0))
    patterns = {"pattern": "{well}_{channel}.tif", "nuclei_labels": "{well}_mask.tiff"}
    with pytest.raises(gpuhet.InputError, match="mask of 0 and 255, so its 9 objects"):
        gpuhet.run(tmp_path, out=tmp_path / "results", progress=False, **patterns)


def test_a_crop_has_the_outlines_of_its_own_cell_alone(backend):
    bodies = np.zeros((1, 60, 60), np.int32)
    bodies[0, 20:40, 20:40], bodies[0, 20:40, 40:] = 1, 2
    nuclei = bodies * np.pad(np.ones((10, 30), np.int32), ((25, 25), (25, 5)))
    nuclei[0, :, 35:45] = 0
    flat = {"a": backend.to_device(np.float32(bodies))}
    fields = stages.Segmented(flat, flat, *map(backend.to_device, (nuclei, bodies)), None)
    cells = measure_batch(backend, flat, fields.nuclei, fields.bodies, features=())
    (crop,), (scale,) = snapshots.crops(backend, fields, cells, np.array([0]), 39 / 2.5)
    np.testing.assert_allclose(crop[0] * scale, bodies[0, 10:50, 10:50], atol=0.01)
    assert np.bincount(crop[1].ravel()).tolist()[1:] == [4 * 9, 4 * 19]


def test_running_out_of_memory_halves_the_batch(experiment, finished, monkeypatch):
    sizes = []

    def cramped(backend, recipe, batches):
        sizes.append(len(batches["1"]))
        if sizes[-1] > 1:
            raise MemoryError
        return stages.segment(backend, recipe, batches)

    monkeypatch.setattr(measuring, "segment", cramped)
    shutil.rmtree(experiment.out)
    experiment.run(workers=1)
    assert max(sizes) > 1
    assert_same_results(experiment.out, finished.out)


@pytest.mark.parametrize("name", ["cells.parquet", "cells.csv", "cells.h5ad"])
def test_exported_cells_read_back(finished, tmp_path, name):
    if name.endswith("h5ad"):
        pytest.importorskip("anndata")
    assert main(["export", str(finished.out), str(tmp_path / name)]) == 0
    cells, exported = gpuhet.read_cells(finished.out), gpuhet.read_cells(tmp_path / name)
    assert exported["population"].tolist() == cells["population"].tolist()
    np.testing.assert_allclose(exported["A_cell_mean"], cells["A_cell_mean"], rtol=1e-6)
    assert set(exported["A_subpopulation"].dropna()) == {0, 1, 2}
