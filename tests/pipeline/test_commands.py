"""The commands around a run, and what the command line says when something is wrong."""

import subprocess
import sys
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest

import gpuhet
from gpuhet.backend.device import why_no_gpu
from gpuhet.cli import main
from gpuhet.commands.comparison import compare_devices, mismatch
from gpuhet.pipeline import progress
from gpuhet.simulation.files import PATTERN
from tests.support.panels import assert_same_results

no_gpu = pytest.mark.skipif(not why_no_gpu(), reason="this machine has a GPU")


def test_importing_and_asking_for_help_load_no_library():
    code = "import sys, gpuhet.cli; gpuhet.cli._parser().format_help(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "pandas", "jax", "numba"} & set(loaded)


def test_every_public_name_loads():
    assert all(getattr(gpuhet, name) is not None for name in gpuhet.__all__)
    assert {"run", "s3", "subtype", "InputError"} <= set(dir(gpuhet))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        pytest.param(["--device=cuda"], "needs a GPU", marks=no_gpu),
        (["--pattern={well}-{channel}.png"], "matches the pattern"),
        (["--platemap=nowhere.csv"], "nowhere.csv does not exist"),
        (["--nuclei=DAN"], "'DNA'"),
        (["--channel=1"], "as 1=DNA"),
    ],
)
def test_bad_input_is_one_line_and_status_2(panel, tmp_path, capsys, change, words):
    given = [f"--{key}={value}" for key, value in panel.keywords.items()]
    assert main(["run", str(panel.folder), "--out", str(tmp_path / "out"), *given, *change]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line
    assert not (tmp_path / "out").exists()


def test_a_missing_folder_is_named_without_a_traceback(tmp_path):
    command = [sys.executable, "-m", "gpuhet", "run", "nowhere", "--out", "results"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 2
    assert done.stderr == f"gpuhet: error: {tmp_path / 'nowhere'} does not exist.\n"


def test_a_mistyped_option_gets_the_nearest(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["run", "images", "--platmap", "map.csv"])
    assert "Did you mean '--platemap'?" in capsys.readouterr().err


def test_init_writes_a_file_that_runs(experiment, finished, monkeypatch, capsys):
    monkeypatch.chdir(experiment.folder)
    arguments = ["init", "images", "--pattern", PATTERN, "--platemap", "images/platemap.csv"]
    assert main(arguments) == 0
    shown = capsys.readouterr().out
    for line in ("Plates: 2", "Sites per well: up to 2", "Populations: 6", "'platemap.csv'"):
        assert line in shown
    path = experiment.folder / "experiment.toml"
    assert 'source = "images"' in path.read_text()
    path.write_text(edited := "n_subpopulations = 3\n" + path.read_text())
    assert main(arguments) == 0
    monkeypatch.chdir(experiment.images)
    assert main(["run", "../experiment.toml", "--no-report", "--device=cpu"]) == 0
    assert path.read_text() == edited
    assert_same_results(experiment.out, finished.out)
    path.write_text("seeds = 1\n" + edited)
    with pytest.raises(gpuhet.InputError, match="Did you mean 'seed'"):
        gpuhet.run(path)


def test_init_asks_for_the_nuclear_channel(panel, tmp_path):
    shown = gpuhet.init(panel.folder, out=tmp_path, pattern=PATTERN)
    assert "Still needed" in shown
    assert "# nuclei =" in (tmp_path / "experiment.toml").read_text()


def test_init_describes_a_table(tmp_path):
    cells = gpuhet.simulate_cells(5, 30, markers={"A": "x", "B": "x"}).cells
    cells.to_csv(tmp_path / "cells.csv", index=False)
    shown = gpuhet.init(tmp_path / "cells.csv", out=tmp_path)
    for line in ("Cells: 150", "Measurements: 2 ('A', 'B')", "Populations: 5"):
        assert line in shown


def test_preview_draws_outlines_and_nothing_else(panel, tmp_path):
    path = gpuhet.preview(panel.folder, out=tmp_path, fields=2, **panel.keywords)
    assert list(tmp_path.iterdir()) == [path]
    assert imagecodecs.png_decode(path.read_bytes()).std() > 10


def test_info_names_the_devices(capsys):
    assert main(["info"]) == 0
    shown = capsys.readouterr().out
    assert "GPU: " in shown
    assert f"numpy {np.__version__}" in shown


@no_gpu
def test_a_check_without_a_gpu_says_so(capsys):
    assert main(["info", "--check"]) == 2
    assert "needs a GPU" in capsys.readouterr().err


def test_mismatch_counts_objects_that_differ():
    labels = np.repeat([0, 1, 2, 3, 4], 10)[None]
    assert mismatch(labels, np.where(labels, 5 - labels, 0)) == 0
    assert mismatch(labels, np.minimum(labels, 3)) == pytest.approx(1 - 2 * 2 / 7)


@pytest.mark.large
def test_the_device_agrees_with_the_cpu(device):
    table = compare_devices("cpu", device)
    assert table["agrees"].all(), table


def test_the_time_left_leaves_out_what_went_before_the_first_report(monkeypatch, capsys):
    clock = iter([100, 105])  # a quarter takes five seconds, after a hundred of compiling
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=clock.__next__))
    with progress.Progress(True).stage("Measuring") as report:
        report(0.25)
        report(0.5)
    assert "50% done, 00:10 left" in capsys.readouterr().err
