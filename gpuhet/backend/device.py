"""Choose the device, once, at the public boundary."""

import ctypes
import sys
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from gpuhet.core.errors import InputError

if TYPE_CHECKING:
    from gpuhet.backend.base import Backend

Device = Literal["auto", "cpu", "cuda"]


@cache
def why_no_gpu() -> str:
    """Say why CUDA cannot be used, or return "" if it can."""
    if find_spec("cupy") is None:
        return "CuPy is not installed (it comes with gpuhet's cuda12 or cuda13 extra)"
    try:  # CuPy takes a second to import, which a machine without a driver is spared
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return "no CUDA driver was found"
    import cupy

    return "" if cupy.is_available() else "no CUDA device was found"


def resolve_device(device: str) -> Literal["cpu", "cuda"]:
    """Turn "auto" into the GPU where there is one, and refuse a device that is not there."""
    if device == "cpu":
        return "cpu"
    if device not in ("auto", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}.")
    if not why_no_gpu():
        return "cuda"
    if device == "cuda":
        raise InputError(f"device 'cuda' needs a GPU, but {why_no_gpu()}. Use 'cpu' or 'auto'.")
    return "cpu"


def get_backend(device: str) -> "Backend":
    """Return the backend of a device."""
    if resolve_device(device) == "cuda":
        from gpuhet.backend.cuda import CudaBackend

        return CudaBackend()
    from gpuhet.backend.cpu import CpuBackend

    return CpuBackend()


def gpu_name() -> str:
    """The model of the GPU in use."""
    import cupy

    return str(cupy.cuda.runtime.getDeviceProperties(cupy.cuda.Device().id)["name"].decode())
