"""Batched JAX programs that take and return NumPy arrays, and are compiled once per machine."""

import os
import pickle
import platform
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from gpuhet.backend.cache import entry_name, read_entry, write_entry
from gpuhet.backend.card import current_card, release_memory
from gpuhet.backend.device import INSTALL
from gpuhet.core.errors import InputError
from gpuhet_kernels.compiler.cpu import processor
from gpuhet_kernels.compiler.sources import source_digest

# JAX would otherwise take most of the GPU's memory at its start, leaving none for CuPy.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jaxlib.version
from jax.experimental import serialize_executable

# XLA would leave half of each AVX-512 register unused. Other processors ignore this.
COMPILER_OPTIONS: dict[str, Any] = {"cpu": {"xla_cpu_prefer_vector_width": 512}, "cuda": {}}


def jax_device(device: str) -> Any:
    """Return JAX's handle of "cpu", or for "cuda" of the card that CuPy uses."""
    number = current_card() if device == "cuda" else 0
    try:
        return {one.local_hardware_id: one for one in jax.local_devices(backend=device)}[number]
    except (RuntimeError, KeyError) as error:
        raise InputError(
            f"JAX cannot use device {device!r} number {number} ({error}). Choose the device "
            f"'cpu', or install what it needs: {INSTALL}."
        ) from error


@cache
def _link_lapack() -> None:
    """JAX finds LAPACK when it first lowers a call to it. A stored program would crash before."""
    jax.jit(jax.numpy.linalg.cholesky).lower(np.eye(1, dtype=np.float32))


class Program:
    """A pure JAX function, called as `program(*arrays, device=..., **static_options)`.

    Positional arguments are trees of arrays; keywords are compile-time constants. It runs with
    64-bit types and full-precision products, whatever the caller's JAX settings, and from any
    thread. Each new shape is compiled and kept on disk, so pad to a few shapes. The cache holds
    whole executables: JAX's own would need a global setting, and a fresh trace in each process.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._digest = source_digest(function.__code__.co_filename)
        self._executables: dict[Any, Any] = {}
        self._locks: dict[Any, threading.Lock] = {}  # by shape, so that shapes compile side by side

    def __call__(self, *args: Any, device: str, **static: Any) -> Any:
        leaves, tree = jax.tree.flatten(args)
        leaves = [np.asarray(leaf) for leaf in leaves]
        target, forms = jax_device(device), [(leaf.shape, leaf.dtype) for leaf in leaves]
        key = (device, target.id, tree, *forms, *sorted(static.items()))
        release_memory(device)
        args = jax.tree.unflatten(tree, leaves)
        with jax.enable_x64(True), jax.default_device(target):
            if key not in self._executables:
                with self._locks.setdefault(key, threading.Lock()):
                    if key not in self._executables:
                        self._executables[key] = self._load(key, device, args, static)
            return jax.tree.map(np.array, self._executables[key](*args))

    def lower(self, args: Any, static: dict[str, Any]) -> Any:
        """The program as XLA gets it, for arrays or their shapes."""
        with jax.enable_x64(True), jax.default_matmul_precision("highest"):
            return jax.jit(lambda *arrays: self.function(*arrays, **static)).lower(*args)

    def _load(self, key: Any, device: str, args: Any, static: dict[str, Any]) -> Any:
        target = jax_device(device)
        machine = (
            platform.python_version(),
            jax.__version__,
            jaxlib.version.__version__,
            os.environ.get("XLA_FLAGS"),
            COMPILER_OPTIONS[device],
            target.device_kind,
            target.client.platform_version,
            processor(),
        )
        name = entry_name(self.function, self._digest, key, machine)
        if stored := read_entry(name):
            needs_lapack, (code, inputs, outputs) = pickle.loads(stored)
            if needs_lapack:
                _link_lapack()
            return serialize_executable.deserialize_and_load(
                code, inputs, outputs, backend=target.client, execution_devices=[target]
            )
        lowered = self.lower(args, static)
        executable = lowered.compile(COMPILER_OPTIONS[device])
        needs_lapack = "@lapack_" in lowered.as_text()
        write_entry(name, pickle.dumps((needs_lapack, serialize_executable.serialize(executable))))
        return executable


program = Program
