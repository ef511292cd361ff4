import os
from pathlib import Path

import pytest

from gpuhet.backend.device import get_backend, why_no_gpu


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


@pytest.fixture(
    params=[
        "cpu",
        pytest.param("standin", marks=pytest.mark.cuda_compile),
        pytest.param("cuda", marks=pytest.mark.gpu),
    ]
)
def backend(request):
    if request.param != "standin":
        return get_backend(request.param)
    pytest.importorskip("cupy")
    from tests.support.standin import StandInBackend

    return StandInBackend()
