"""Compile a kernel to the CPU's machine code.

Numba types each function and writes its LLVM instructions. Left to itself it would also optimise
and assemble every helper, and again within each caller. Here a kernel is linked first, and
optimised once.
"""

import copy
import gc
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import count, islice
from typing import Any

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core import cgutils, compiler, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.imputils import lower_builtin
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.np.arrayobj import populate_array

import gpuhet_kernels.compiler.intrinsics  # noqa: F401  (registers them)
from gpuhet_kernels.compiler.assembly import assemble
from gpuhet_kernels.compiler.cpu import ArgumentType
from gpuhet_kernels.compiler.dialect import HELPERS, Kernel, record_fields

# No reference counts, as nothing is allocated. Sums may be reordered; NaN and infinity still work.
OPTIONS = {
    "nopython": True,
    "_nrt": False,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    "forceinline": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
_WORD = ir.IntType(64)


class _Instructions(JITCodeLibrary):  # type: ignore[misc]
    """A library that only keeps a function's instructions, and the libraries that they call."""

    def __init__(self, name: str) -> None:
        super().__init__(cpu_target.target_context.codegen(), name)
        self.modules: list[Any] = []
        self.callees: list[Any] = []

    def add_ir_module(self, module: Any) -> None:
        self.modules.append(llvm.parse_assembly(str(module)))

    def add_linking_library(self, library: Any) -> None:
        self.callees.append(library)

    def finalize(self) -> None:
        pass


class _Pipeline(compiler.CompilerBase):  # type: ignore[misc]
    """Numba's passes, less those for closures, generators and array expressions."""

    def define_pipelines(self) -> list[Any]:
        passes = PassManager("kernel")
        for step in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            untyped_passes.GenericRewrites,
            untyped_passes.ReconstructSSA,
            typed_passes.NopythonTypeInference,
            typed_passes.PreLowerStripPhis,
            typed_passes.InlineOverloads,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(step, step.name())
        passes.finalize()
        return [passes]


@cache
def _typing_context() -> Any:
    """Numba's, but it remembers each call's signature. Kernels make the same few over and over."""
    context = copy.copy(cpu_target.typing_context)
    resolve = cpu_target.typing_context.resolve_function_type
    remembered = cache(lambda function, arguments: resolve(function, arguments, {}))
    context.resolve_function_type = lambda function, arguments, keywords: (
        resolve(function, arguments, keywords)
        if keywords
        else remembered(function, tuple(arguments))
    )
    return context


@cache
def _lower(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    """Numba's result for a helper or a kernel's body, given its arguments' types."""
    flags = compiler.Flags()
    cpu_target.options.parse_as_flags(flags, OPTIONS)
    flags.no_compile, flags.enable_pyobject = True, False
    contexts = _typing_context(), cpu_target.target_context
    library = _Instructions(function.__name__)
    return compiler.compile_extra(
        *contexts, function, arguments, None, flags, {}, library, _Pipeline
    )


@cache
def _register(function: Callable[..., Any]) -> None:
    """Let compiled code call a helper."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, arguments: Any, _keywords: Any) -> Any:
            return _lower(function, tuple(map(types.unliteral, arguments))).signature

    def call(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lowered = _lower(function, signature.args)
        context.add_linking_libs([lowered.library])
        return context.call_internal(builder, lowered.fndesc, signature, values)

    infer_global(function, types.Function(Template))
    lower_builtin(function, types.VarArg(types.Any))(call)


def _numba_type(argument: ArgumentType) -> Any:
    dtype, axes, contiguous = argument
    element = numba.from_dtype(dtype)
    return element if axes is None else types.Array(element, axes, "C" if contiguous else "A")


def _parameter_types(kernel: Kernel, arguments: Sequence[ArgumentType]) -> Iterator[Any]:
    """Numba's types of the item and the arguments, with the fields of records together again."""
    kinds = iter([types.int64, *map(_numba_type, arguments)])
    for parameter in inspect.signature(kernel.body).parameters.values():
        fields = tuple(islice(kinds, len(record_fields(parameter.annotation))))
        yield types.BaseTuple.from_types(fields, parameter.annotation) if fields else next(kinds)


def _words(builder: Any, address: Any) -> Iterator[Any]:
    """Load one 64-bit word after another."""
    pointer = builder.inttoptr(address, _WORD.as_pointer())
    return (builder.load(builder.gep(pointer, [_WORD(i)])) for i in count())


def _unpack(context: Any, builder: Any, kind: Any, words: Iterator[Any]) -> Any:
    """Make an argument of type `kind` from the next word, or a record from the next few."""
    if isinstance(kind, types.BaseTuple):
        fields = [_unpack(context, builder, field, words) for field in kind]
        return context.make_tuple(builder, kind, fields)
    word = next(words)
    if isinstance(kind, types.Float):
        return context.cast(builder, builder.bitcast(word, ir.DoubleType()), types.float64, kind)
    if isinstance(kind, types.Boolean):
        return builder.trunc(word, cgutils.bool_t)
    if isinstance(kind, types.Integer):
        return context.cast(builder, word, types.int64, kind)
    array = context.make_array(kind)(context, builder)
    # How PyArrayObject begins, which is part of NumPy's binary interface.
    data, _ndim, shape, strides = islice(_words(builder, word), 4)
    populate_array(
        array,
        builder.inttoptr(data, array.data.type),
        list(islice(_words(builder, shape), kind.ndim)),
        list(islice(_words(builder, strides), kind.ndim)),
        context.get_abi_sizeof(context.get_data_type(kind.dtype)),
        meminfo=None,
    )
    return array._getvalue()


def _loop_over_items(body: Any, symbol: str) -> Any:
    """Write the C function that `MachineCode` calls. It returns 0, unless an item raised."""
    context, kinds = body.target_context, body.signature.args
    module = body.library.create_ir_module(symbol)
    prototype = ir.FunctionType(cgutils.int32_t, [_WORD] * 3)
    function = ir.Function(module, prototype, symbol)
    builder = ir.IRBuilder(function.append_basic_block())
    start, stop, address = function.args
    words = _words(builder, address)
    values = [_unpack(context, builder, kind, words) for kind in kinds[1:]]
    with cgutils.for_range(builder, stop, start) as loop:
        status, _ = context.call_internal_no_propagate(
            builder, body.fndesc, body.signature, [loop.index, *values]
        )
        with cgutils.if_unlikely(builder, status.is_error):
            builder.ret(cgutils.int32_t(1))
    builder.ret(cgutils.int32_t(0))
    return llvm.parse_assembly(str(module))


def _link(module: Any, library: Any) -> None:
    """Add all that `library` needs to `module`."""
    libraries = [library]
    for known in libraries:
        if isinstance(known, _Instructions):
            libraries += [c for c in dict.fromkeys(known.callees) if c not in libraries]
            parts = known.modules
        else:  # one of Numba's own, such as that of `min`
            parts = [known._get_module_for_linking()]
        for part in parts:
            module.link_in(part, preserve=True)


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Compiling makes so many objects that Python's collector would search them again and again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def compile_kernel(kernel: Kernel, symbol: str, arguments: Sequence[ArgumentType]) -> bytes:
    """Return an object file that defines `symbol`, for `MachineCode`."""
    with global_compiler_lock, _without_garbage_collection():
        for function in tuple(HELPERS):
            _register(function)
        body = _lower(kernel.body, tuple(_parameter_types(kernel, arguments)))
        module = _loop_over_items(body, symbol)
        _link(module, body.library)
        return assemble(module, symbol)
