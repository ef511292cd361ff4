"""Compile kernels for CUDA with cupyx.jit."""

import ast
import inspect
import linecache
import warnings
from collections.abc import Callable
from functools import cache
from typing import Any

import cupy
import numpy as np
from cupyx import jit

from gpuhet_kernels import dialect
from gpuhet_kernels.dialect import Array, Kernel

WARP = 32


def lane() -> Any:
    return np.int64(jit.threadIdx.x & 31)


def lanes() -> int:
    return WARP


def sync() -> None:
    jit.syncwarp()


def sum_lanes(value: Any) -> Any:
    for step in range(5):
        value += jit.shfl_xor_sync(0xFFFFFFFF, value, 1 << step, width=WARP)
    return value


def min_lanes(value: Any) -> Any:
    for step in range(5):
        value = min(value, jit.shfl_xor_sync(0xFFFFFFFF, value, 1 << step, width=WARP))
    return value


def max_lanes(value: Any) -> Any:
    for step in range(5):
        value = max(value, jit.shfl_xor_sync(0xFFFFFFFF, value, 1 << step, width=WARP))
    return value


def tail(row: Array, start: int) -> Array:
    return row.begin() + start


_INTRINSICS = {
    **{
        getattr(dialect, function.__name__): function
        for function in (lane, lanes, sync, sum_lanes, min_lanes, max_lanes, tail)
    },
    dialect.team_add: jit.atomic_add,
    dialect.atomic_add: jit.atomic_add,
    dialect.atomic_min: jit.atomic_min,
    dialect.atomic_max: jit.atomic_max,
}


def _define(name: str, source: str, names: dict[str, Any], *, device: bool) -> Any:
    """Define a function from text that cupyx.jit, which reads source files, can find again."""
    path = f"<cuda {name}: {hash(source)}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), names)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
        return jit.rawkernel(mode="numpy", device=device)(names[name])


def _translate(value: Any) -> Any:
    """Return what a global name of a kernel means on the GPU."""
    if value is np:
        return cupy
    if callable(value):
        value = _INTRINSICS.get(value, value)
    return _device_function(value) if inspect.isfunction(value) else value


@cache
def _device_function(function: Callable[..., Any]) -> Any:
    (tree,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(tree, ast.FunctionDef)
    tree.decorator_list, tree.returns = [], None
    for argument in tree.args.args:
        argument.annotation = None
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    used -= set(function.__code__.co_varnames)
    scope = function.__globals__
    names = {name: _translate(scope[name]) for name in used & scope.keys()}
    return _define(tree.name, ast.unparse(tree), names, device=True)


@cache
def compile_kernel(kernel: Kernel, scratch: tuple[bool, ...]) -> Any:
    """Return a raw kernel of `(n_items, n_workers, *args)`.

    A worker is a thread or a warp, and takes every `n_workers`-th item. The arguments flagged in
    `scratch` have a leading axis of workers.
    """
    name = f"launch_{kernel.body.__name__}"
    declared = [f"a{i}" for i in range(len(scratch))]
    passed = [f"{a}[worker]" if own else a for a, own in zip(declared, scratch, strict=True)]
    source = f"""\
def {name}(n_items, n_workers, {", ".join(declared)}):
    worker = int(jit.grid(1)) >> {5 if kernel.team else 0}
    if worker < n_workers:
        for item in range(worker, n_items, n_workers):
            body(item, {", ".join(passed)})
            {"jit.syncwarp()" if kernel.team else "pass"}
"""
    return _define(name, source, {"jit": jit, "body": _device_function(kernel.body)}, device=False)
