"""A run counts the cells that tiles share once."""

import numpy as np

import gpuhet
from gpuhet.io.images import tiles
from tests.io.microscope_files import write_czi


def test_shared_cells_count_once_also_where_the_tiles_were_measured_apart(tmp_path, monkeypatch):
    y, x = np.mgrid[:96, :176]
    centres = [(row, column) for row in (20, 48, 76) for column in (20, 52, 88, 124, 156)]
    nuclei = sum(np.hypot(y - row, x - column) < 6 for row, column in centres)
    specimen = np.random.default_rng(0).poisson(100 + 2000 * nuclei).astype(np.uint16)
    blocks = [(specimen[:, left : left + 104], (0, left), {}) for left in (0, 72)]
    write_czi(tmp_path / "B02.czi", blocks, ["DAPI"])

    def counts():
        options = {"diameter": 12, "workers": 1, "report": False, "progress": False}
        results = gpuhet.run(tmp_path / "B02.czi", out=tmp_path / "out", **options)
        return results.fields["cells"].tolist()

    with monkeypatch.context() as patch:  # as release 0.2.0 read them
        patch.setattr(tiles, "_MIN_CORRELATION", 2)
        assert counts() == [9, 9]
    assert counts() == [15]
