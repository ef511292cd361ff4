"""Choose the device, once, at the public boundary."""

import ctypes
import sys
import warnings
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from gpuhet.backend.card import chosen_card, current_card
from gpuhet.core.errors import InputError

if TYPE_CHECKING:
    from gpuhet.backend.base import Backend

Device = Literal["auto", "cpu", "cuda"]

OLDEST_CUPY = (14, 2)  # earlier ones cannot compile all the kernels
INSTALL = "pip install 'gpuhet[cuda13]', or 'gpuhet[cuda12]' if nvidia-smi shows CUDA 12"


def has_driver() -> bool:
    """CuPy takes a second to import, which a machine without a driver is spared."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


@cache
def why_no_gpu() -> str:
    """Say why CUDA cannot be used, or return "" if it can."""
    if find_spec("cupy") is None:
        return "CuPy is not installed (it comes with gpuhet's cuda12 or cuda13 extra)"
    if not has_driver():
        return "no CUDA driver was found"
    try:
        import cupy

        if not cupy.is_available():
            return "no CUDA device was found"
        lacking = _lacking()
    except (ImportError, RuntimeError) as error:
        lacking = f"a CUDA library cannot be loaded: {' '.join(str(error).split())[:200]}"
    return lacking and f"{lacking} ({INSTALL})"


def _lacking() -> str:
    """What is too old or missing beside CuPy. A library that cannot be loaded raises."""
    import cupy

    if tuple(map(int, cupy.__version__.split(".")[:2])) < OLDEST_CUPY:
        return f"CuPy {cupy.__version__} is older than {'.'.join(map(str, OLDEST_CUPY))}"
    from cuda.pathfinder import find_nvidia_header_directory

    parts = {
        "cuCIM": find_spec("cucim"),
        "JAX's CUDA plugin": find_spec("jax_plugins"),
        "CUDA's headers": find_nvidia_header_directory("cudart"),
    }
    if missing := [name for name, found in parts.items() if not found]:
        return f"the installation lacks {' and '.join(missing)}"
    from cupy.cuda import cublas, nvrtc  # noqa: F401

    nvrtc.getVersion()
    return ""


@cache
def _warn_once(why: str) -> None:
    warnings.warn(f"The CPU is used and not the GPU, since {why}.", stacklevel=1)


def resolve_device(device: str) -> Literal["cpu", "cuda"]:
    """Turn "auto" into the GPU where there is one, and refuse a device that is not there."""
    if device == "cpu":
        return "cpu"
    if device not in ("auto", "cuda"):
        raise InputError(f"device must be 'auto', 'cpu' or 'cuda', not {device!r}.")
    if not (why := why_no_gpu()):
        chosen_card.set(current_card())
        return "cuda"
    if device == "cuda":
        raise InputError(f"device 'cuda' needs a GPU, but {why}. Use 'cpu' or 'auto'.")
    if INSTALL in why:
        _warn_once(why)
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

    return str(cupy.cuda.runtime.getDeviceProperties(current_card())["name"].decode())
