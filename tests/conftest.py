import os
from pathlib import Path

import pytest

from gpuhet.backend.device import get_backend, why_no_gpu


def pytest_itemcollected(item):
    """On the emulator, an analysis of real data would only repeat the CPU's work."""
    if item.path.parent.name == "analysis" and "data" in item.fixturenames:
        item.add_marker("large")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and why_no_gpu():
        pytest.skip(why_no_gpu())


@pytest.fixture(scope="session")
def data():
    """The folder of public data, which is not part of the repository."""
    if not os.environ.get("GPUHET_DATA"):
        pytest.skip("GPUHET_DATA does not name the folder of public data")
    return Path(os.environ["GPUHET_DATA"]).resolve()


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def backend(device):
    return get_backend(device)


@pytest.fixture
def emulator(request):
    """The emulated driver, for a test of what cannot be seen or set on a real GPU."""
    if not request.config.pluginmanager.has_plugin("tests.support.emulator.plugin"):
        pytest.skip("needs the emulator: make test-emulated")
    return request.getfixturevalue("emulated_driver")
