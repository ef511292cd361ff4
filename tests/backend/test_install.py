"""What the Makefile installs for a GPU, and whether all that is installed can be imported."""

import importlib
import os
import pkgutil
import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

import gpuhet

OLD = "| NVIDIA-SMI 580.65   Driver Version: 580.65   CUDA Version: {}   |"
NEW = "| NVIDIA-SMI 610.43   KMD Version: 610.43   CUDA UMD Version: {}   |"


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize(
    ("banner", "capabilities", "extras"),
    [
        (OLD.format("12.4"), "9.0", ["cuda12"]),
        (OLD.format("13.0"), "7.5", ["cuda13"]),
        (NEW.format("13.3"), "10.0 12.0", ["cuda13"]),
        (NEW.format("14.0"), "9.0", ["cuda13"]),
        (OLD.format("13.0"), "7.0", ["cuda12"]),  # Volta
        (OLD.format("13.0"), "8.6 6.1", ["cuda12"]),  # with a Pascal card
        (OLD.format("11.4"), "7.0", []),
        (OLD.format("N/A"), "9.0", []),
        ("NVIDIA-SMI has failed", "", []),
    ],
)
def test_the_makefile_picks_the_cuda_that_driver_and_cards_support(
    tmp_path, banner, capabilities, extras
):
    fake = tmp_path / "nvidia-smi"
    fake.write_text(
        f"#!/bin/sh\nif [ $# = 0 ]; then echo '{banner}'; else printf '%s\\n' {capabilities}; fi\n"
    )
    fake.chmod(0o755)
    plan = subprocess.check_output(
        ["make", "--dry-run", "demo", f"VENV={tmp_path / 'venv'}"],
        cwd=Path(__file__).parents[2],
        env={"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"},
        text=True,
    )
    assert re.findall(r"\[(cuda\d+)\]", plan) == extras


def test_every_module_imports():
    names = [module.name for module in pkgutil.walk_packages(gpuhet.__path__, "gpuhet.")]
    assert "gpuhet.backend.cpu" in names
    for name in set(names) - {"gpuhet.__main__", "gpuhet.backend.cuda"}:
        importlib.import_module(name)


@pytest.mark.parametrize(
    "library",
    [
        *("anndata", "bioio_czi", "bioio_lif", "bs4", "distributed", "imagecodecs"),
        *("matplotlib", "nd2", "pyarrow", "python_calamine", "scipy", "zarr"),
    ],
)
def test_a_library_that_is_imported_only_when_used_imports_too(library):
    if find_spec(library) is None:
        pytest.skip(f"{library} is not installed")
    importlib.import_module(library)
