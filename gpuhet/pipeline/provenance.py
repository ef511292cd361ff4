"""What a result was made with."""

import platform
import sys
from datetime import UTC, datetime
from typing import Any

from gpuhet import __version__
from gpuhet.backend.device import gpu_name

# The libraries that bear on the numbers.
LIBRARIES = (
    "numpy",
    "pandas",
    "numba",
    "jax",
    "cv2",
    "tifffile",
    "pyarrow",
    "h5py",
    "cupy",
    "cucim",
    "cuml",
)


def provenance(seed: int, device: str, inputs: dict[str, Any], reference: str) -> dict[str, Any]:
    loaded = {name: str(sys.modules[name].__version__) for name in LIBRARIES if name in sys.modules}
    return {
        "version": __version__,
        "finished": datetime.now(UTC).isoformat(timespec="seconds"),
        "device": device,
        "hardware": gpu_name() if device == "cuda" else platform.machine(),
        "seed": seed,
        "libraries": {"python": platform.python_version()} | loaded,
        "inputs": inputs,
    } | ({"reference": reference} if reference else {})
