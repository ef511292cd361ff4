"""What this machine offers, and whether its GPU gives the CPU's answers."""

import platform
from importlib import metadata
from typing import TYPE_CHECKING

from gpuhet import __version__
from gpuhet.backend.cache import cache_folder, why_no_cache
from gpuhet.backend.device import gpu_name, why_no_gpu
from gpuhet.backend.threads import available_cores

if TYPE_CHECKING:
    import pandas as pd

PACKAGES = (
    *("numpy", "pandas", "numba", "jax", "opencv-python-headless", "pyarrow", "h5py", "tifffile"),
    *("cupy-cuda12x", "cupy-cuda13x", "jax-cuda12-plugin", "jax-cuda13-plugin"),
    *("cucim-cu12", "cucim-cu13", "cuml-cu12", "cuml-cu13"),
    *("distributed", "nd2", "zarr", "liffile", "pylibczirw", "anndata"),
)


def info() -> str:
    """Describe the devices and the installed libraries."""
    installed = {
        name: package.version for name in PACKAGES for package in metadata.distributions(name=name)
    }
    gpu = f"none, since {why_no_gpu()}" if why_no_gpu() else gpu_name()
    return "\n".join(
        [
            f"gpuhet {__version__}, Python {platform.python_version()}, {platform.platform()}",
            f"CPU: {available_cores()} cores",
            f"GPU: {gpu}",
            f"Compiled code: not kept, since {why}"
            if (why := why_no_cache())
            else f"Compiled code: kept in {cache_folder()}",
            *(f"  {name} {version}" for name, version in installed.items()),
        ]
    )


def check_gpu() -> "pd.DataFrame":
    """Run every stage on both devices, on simulated data. The column `agrees` says how it went."""
    from gpuhet.commands.comparison import compare_devices

    return compare_devices("cpu", "cuda")
