"""Batched JAX programs that take and return NumPy arrays, and are compiled once per machine."""

import hashlib
import inspect
import os
import pickle
import platform
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from gpuhet.core.errors import InputError

# JAX would otherwise take most of the GPU's memory at its start, leaving none for CuPy.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
from jax.experimental import serialize_executable

# XLA would leave half of each AVX-512 register unused. Other processors ignore this.
COMPILER_OPTIONS: dict[str, Any] = {"cpu": {"xla_cpu_prefer_vector_width": 512}, "cuda": {}}


@cache
def jax_device(device: str) -> Any:
    """Return JAX's handle of "cpu" or "cuda"."""
    try:
        return jax.local_devices(backend=device)[0]
    except RuntimeError as error:
        raise InputError(
            f"JAX cannot use device {device!r} ({error}). Install gpuhet's cuda12 or cuda13 "
            "extra, or choose the device 'cpu'."
        ) from error


def _sources(module: str, found: dict[str, str]) -> dict[str, str]:
    """Collect the source of `module` and of the gpuhet modules that it takes functions from."""
    if module not in found:
        found[module] = inspect.getsource(sys.modules[module])
        for value in vars(sys.modules[module]).values():
            value = value.function if isinstance(value, Program) else value
            if inspect.isfunction(value) and value.__module__.startswith("gpuhet."):
                _sources(value.__module__, found)
    return found


class Program:
    """A pure JAX function, called as `program(*arrays, device=..., **static_options)`.

    Positional arguments are trees of arrays; keywords are compile-time constants. It runs with
    64-bit types and full-precision products, whatever the caller's JAX settings, and from any
    thread. Each new shape is compiled and kept on disk, so pad to a few shapes. The cache holds
    whole executables: JAX's own would need a global setting, and a fresh trace in each process.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._executables: dict[Any, Any] = {}
        self._lock = threading.Lock()

    def __call__(self, *args: Any, device: str, **static: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        leaves = [np.asarray(leaf) for leaf in leaves]
        key = (device, tree, *((a.shape, a.dtype) for a in leaves), *sorted(static.items()))
        args = jax.tree.unflatten(tree, leaves)
        with jax.enable_x64(True), jax.default_device(jax_device(device)):
            if key not in self._executables:
                with self._lock:
                    if key not in self._executables:
                        self._executables[key] = self._load(key, device, args, static)
            return jax.tree.map(np.array, self._executables[key](*args))

    def _load(self, key: Any, device: str, args: Any, static: dict[str, Any]) -> Any:
        from llvmlite.binding import get_host_cpu_features
        from platformdirs import user_cache_path

        target = jax_device(device)
        machine = (
            platform.python_version(),
            jax.__version__,
            os.environ.get("XLA_FLAGS"),
            COMPILER_OPTIONS[device],
            target.device_kind,
            target.client.platform_version,
            get_host_cpu_features().flatten(),
        )
        identity = repr((key, machine, _sources(self.function.__module__, {})))
        name = f"{self.function.__name__}-{hashlib.sha256(identity.encode()).hexdigest()[:24]}"
        path = Path(os.environ.get("GPUHET_CACHE") or user_cache_path("gpuhet")) / name
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            code, inputs, outputs = pickle.loads(path.read_bytes())
            return serialize_executable.deserialize_and_load(
                code, inputs, outputs, backend=target.client, execution_devices=[target]
            )
        with jax.default_matmul_precision("highest"):
            lowered = jax.jit(lambda *a: self.function(*a, **static)).lower(*args)
        executable = lowered.compile(COMPILER_OPTIONS[device])
        if "@lapack_" in lowered.as_text():  # JAX 0.10 crashes on these unless it lowered them
            return executable
        with suppress(OSError):  # with nowhere to write, the next process compiles again
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            draft = path.with_suffix(f".{os.getpid()}")
            draft.write_bytes(pickle.dumps(serialize_executable.serialize(executable)))
            draft.replace(path)
        return executable


program = Program
