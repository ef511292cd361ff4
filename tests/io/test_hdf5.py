import shutil
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import gpuhet
from gpuhet.store.codec import FORMAT_VERSION, open_record, record_bytes

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_tables_keep_their_types_and_any_name(tmp_path):
    table = pd.DataFrame(
        {
            "a/b": np.float32([1.5, np.nan]),
            ".": pd.array([True, None]),
            "\N{GREEK SMALL LETTER BETA}\0": pd.Categorical(["001", None]),
            "": ["NA", "x"],
        },
        pd.Index(["=1+1", "<b>"], name="population"),
    )
    (tmp_path / "t.h5").write_bytes(record_bytes("test", part={"a/b": table}))
    with open_record(tmp_path / "t.h5", "test") as record:
        pd.testing.assert_frame_equal(record.read("part")["a/b"], table)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("kind", ["images", "table"])
def test_stored_results_of_every_version_open_whole(tmp_path, version, kind):
    folder = shutil.copytree(FIXTURES / f"v{version}" / kind, tmp_path / kind)
    results, cells = gpuhet.open_results(folder), gpuhet.read_cells(folder, subpopulations=True)
    written = pd.read_csv(folder / "s3.csv", index_col=0)
    np.testing.assert_allclose(results.s3.scores, written, atol=1e-5)
    assert (
        results.subtypes.groups.tolist() == pd.read_csv(folder / "subtypes.csv")["group"].tolist()
    )
    profiles = pd.crosstab(cells["population"], cells["A_subpopulation"], normalize="index")
    np.testing.assert_allclose(profiles, results.model.profiles("A"), atol=1e-6)
    assert "Steininger" in gpuhet.write_report(folder).read_text("utf-8")
    again = gpuhet.run(folder, seed=1, progress=False)
    assert again.populations[results.populations.columns].equals(results.populations)
    assert again.states is not None
    same = cells.columns.drop(cells.filter(regex="_subpopulation$|^state|_texture_pc").columns)
    pd.testing.assert_frame_equal(gpuhet.read_cells(folder)[same], cells[same], rtol=1e-3)


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_saved_model_of_every_version_applies(version):
    folder = FIXTURES / f"v{version}"
    model, cells = (
        gpuhet.load_model(folder / "model.h5"),
        gpuhet.read_cells(folder / "table", subpopulations=True),
    )
    assert model.assign(cells)["A"].equals(cells["A_subpopulation"])


def test_a_later_version_and_another_file_are_refused(tmp_path):
    path = shutil.copy(FIXTURES / "v1/model.h5", tmp_path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = FORMAT_VERSION + 1
    with pytest.raises(gpuhet.InputError, match="Upgrade gpuhet"):
        gpuhet.load_model(path)
    with pytest.raises(gpuhet.InputError, match="does not hold a gpuhet model"):
        gpuhet.load_model(FIXTURES / "v1/table/store/results.h5")
