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

from gpuhet_kernels.compiler import dialect
from gpuhet_kernels.compiler.dialect import Array, Kernel, record_fields

WARP = 32
SINGLE_TYPES = {"float": np.float32, "int": np.int32}


def lane() -> Any:
    return int(jit.threadIdx.x & 31)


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
    dialect.asinh: cupy.arcsinh,
    dialect.team_add: jit.atomic_add,
    dialect.atomic_add: jit.atomic_add,
    dialect.atomic_min: jit.atomic_min,
    dialect.atomic_max: jit.atomic_max,
}


def _define(name: str, source: str, names: dict[str, Any], *, device: bool, single: bool) -> Any:
    """Define a function from text that cupyx.jit, which reads source files, can find again."""
    path = f"<cuda {name}: {hash(source)}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), names)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # "experimental"
        return jit.rawkernel(mode="cuda" if single else "numpy", device=device)(names[name])


def _translate(value: Any, single: bool) -> Any:
    """Return what a global name of a kernel means on the GPU."""
    if value is np:
        return cupy
    if callable(value):
        value = _INTRINSICS.get(value, value)
    return _device_function(value, single) if inspect.isfunction(value) else value


class _ForCpp(ast.NodeTransformer):
    """Rewrites what cupyx.jit lacks, or would pass on to C++ as it is.

    It has no records, so each field becomes a variable, and a record's name the list of those.
    Other variables get a suffix, since a Python name such as `new` may be a keyword in C++.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.scope, self.local = function.__globals__, set(function.__code__.co_varnames)
        self.fields = {name: record_fields(kind) for name, kind in function.__annotations__.items()}

    def variables(self, name: str) -> str:
        return ", ".join(f"{field}_of_{name}" for field in self.fields.get(name, ())) or f"{name}_"

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(self.variables(node.id)) if node.id in self.local else node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(self.variables(node.arg))

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if isinstance(node.value, ast.Name) and self.fields.get(node.value.id):
            return ast.Name(f"{node.attr}_of_{node.value.id}")
        return self.generic_visit(node)

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        match node:
            case ast.Assign([ast.Name(name)], ast.Call(ast.Name(callee))):
                annotations = getattr(self.scope.get(callee), "__annotations__", {})
                self.fields[name] = record_fields(annotations.get("return"))
        return self.generic_visit(node)

    def visit_Call(self, node: ast.Call) -> ast.AST:
        makes_record = record_fields(self.scope.get(ast.unparse(node.func)))
        return self.generic_visit(ast.Tuple(node.args) if makes_record else node)

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        # A size is a ptrdiff_t, for which `min` is ambiguous. A sum with an integer is an int64.
        self.generic_visit(node)
        is_size = isinstance(node.value, ast.Attribute) and node.value.attr == "shape"
        return ast.BinOp(node, ast.Add(), ast.Constant(0)) if is_size else node


@cache
def _device_function(function: Callable[..., Any], single: bool) -> Any:
    (tree,) = ast.parse(inspect.getsource(function)).body
    assert isinstance(tree, ast.FunctionDef)
    tree.decorator_list, tree.returns = [], None
    used = set(function.__code__.co_names)
    scope = function.__globals__ | (SINGLE_TYPES if single else {})
    names = {name: _translate(scope[name], single) for name in used & scope.keys()}
    source = ast.unparse(_ForCpp(function).visit(tree))
    return _define(tree.name, source, names, device=True, single=single)


@cache
def compile_kernel(kernel: Kernel, scratch: tuple[bool, ...]) -> Any:
    """Return a raw kernel of `(n_items, n_workers, *args)`.

    A worker is a thread or a warp, and takes every `n_workers`-th item. The arguments flagged in
    `scratch` have a leading axis of workers.
    """
    name = f"launch_{kernel.body.__name__}"
    declared = [f"a{i}" for i in range(len(scratch))]
    passed = [f"a{i}[worker]" if private else f"a{i}" for i, private in enumerate(scratch)]
    source = f"""\
def {name}(n_items, n_workers, {", ".join(declared)}):
    worker = int(jit.grid(1)) >> {5 if kernel.team else 0}
    if worker < n_workers:
        for item in range(worker, n_items, n_workers):
            body(item, {", ".join(passed)})
            {"jit.syncwarp()" if kernel.team else "pass"}
"""
    names = {"jit": jit, "body": _device_function(kernel.body, kernel.single)}
    return _define(name, source, names, device=False, single=kernel.single)
