"""The CPU's instructions for what has no Python body there: packs, `tail`, atomics, `asinh`.

Importing this module teaches them to Numba.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import lower_builtin
from numba.extending import models, overload, register_model, type_callable

from gpuhet_kernels.compiler import dialect, packs
from gpuhet_kernels.compiler.cpu import processor

# Two vectors' worth would not leave the filters' running sums enough registers.
CPU_WIDTH = 16 if "+avx512f" in processor().features else 8

_FLAGS = ("contract", "nsz")
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_FLOATS = ir.VectorType(ir.FloatType(), CPU_WIDTH)
_PLACES = ir.Constant(ir.VectorType(_INT32, CPU_WIDTH), list(range(CPU_WIDTH)))
_ZEROS, _ONES = ir.Constant(_FLOATS, [0.0] * CPU_WIDTH), ir.Constant(_FLOATS, [1.0] * CPU_WIDTH)


class PackType(types.Type):  # type: ignore[misc]
    """Numba's name for a pack."""


PACK = PackType("pack")
register_model(PackType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


class _Emitter:
    """Writes the LLVM instructions of one call."""

    def __init__(self, context: Any, builder: Any, kinds: tuple[Any, ...]) -> None:
        self.context, self.ir, self.kinds = context, builder, kinds

    def call(self, name: str, result: Any, *args: Any, flags: tuple[str, ...] = ()) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.ir.module, kind, f"llvm.{name}")
        return self.ir.call(function, args, fastmath=flags)

    def spread(self, value: Any) -> Any:
        if isinstance(value.type, ir.VectorType):
            return value
        empty = ir.Constant(ir.VectorType(value.type, CPU_WIDTH), None)
        single = self.ir.insert_element(empty, value, _INT32(0))
        return self.ir.shuffle_vector(single, empty, ir.Constant(_PLACES.type, None))

    def splat(self, value: Any) -> Any:
        return self.spread(self.context.cast(self.ir, value, self.kinds[0], types.float32))

    def address(self, row: Any, start: Any) -> Any:
        data = self.context.make_array(self.kinds[0])(self.context, self.ir, row).data
        vector = ir.VectorType(self.context.get_data_type(self.kinds[0].dtype), CPU_WIDTH)
        return self.ir.bitcast(self.ir.gep(data, [start]), vector.as_pointer())

    def below(self, count: Any) -> Any:
        return self.ir.icmp_signed("<", _PLACES, self.spread(self.ir.trunc(count, _INT32)))

    def fetch(self, row: Any, start: Any) -> Any:
        """Load a vector of the row's own type, touching nothing past the row's end."""
        left = self.ir.sub(
            self.context.make_array(self.kinds[0])(self.context, self.ir, row).nitems, start
        )
        address = self.address(row, start)
        vector = address.type.pointee
        slot = cgutils.alloca_once(self.ir, vector)
        whole = self.ir.icmp_signed(">=", left, left.type(CPU_WIDTH))
        with self.ir.if_else(whole, likely=True) as (inside, at_end):
            with inside:
                self.ir.store(self.ir.load(address, align=1), slot)
            with at_end:  # masked loads are slow on many processors, so only here
                name = f"masked.load.v{CPU_WIDTH}{vector.element.intrinsic_name}.p0"
                nothing = ir.Constant(vector, None)
                part = self.call(name, vector, address, _INT32(1), self.below(left), nothing)
                self.ir.store(part, slot)
        return self.ir.load(slot)

    def load(self, row: Any, start: Any) -> Any:
        return self.ir.load(self.address(row, start), align=4)

    def store(self, row: Any, start: Any, pack: Any) -> None:
        self.ir.store(pack, self.address(row, start), align=4)

    def store_inside(self, row: Any, start: Any, mask: Any, pack: Any) -> None:
        name, address = f"masked.store.v{CPU_WIDTH}f32.p0", self.address(row, start)
        self.call(name, ir.VoidType(), pack, address, _INT32(4), self.bits(mask))

    def prefetch(self, row: Any, start: Any) -> None:
        address = self.ir.bitcast(self.address(row, start), cgutils.voidptr_t)
        # The three constants: for reading, to be kept in every cache, and data rather than code.
        self.call("prefetch.p0", ir.VoidType(), address, *map(_INT32, (0, 3, 1)))

    def read(self, row: Any, start: Any) -> Any:
        values = self.fetch(row, start)
        return values if values.type == _FLOATS else self.ir.uitofp(values, _FLOATS)

    def holds(self, row: Any, start: Any, label: Any) -> Any:
        wanted = self.spread(self.context.cast(self.ir, label, self.kinds[2], types.int32))
        return self.mask(self.ir.icmp_signed("==", self.fetch(row, start), wanted))

    def equals(self, pack: Any, value: Any) -> Any:
        wanted = self.spread(self.context.cast(self.ir, value, self.kinds[1], types.float32))
        return self.mask(self.ir.fcmp_ordered("==", pack, wanted))

    def mask(self, bits: Any) -> Any:
        return self.ir.select(bits, _ONES, _ZEROS)

    def bits(self, mask: Any) -> Any:
        return self.ir.fcmp_unordered("!=", mask, _ZEROS)

    def pick(self, comparison: str, a: Any, b: Any) -> Any:
        return self.ir.select(self.ir.fcmp_ordered(comparison, a, b), a, b)

    def reduce(self, name: str, *args: Any) -> Any:
        function = f"vector.reduce.{name}.v{CPU_WIDTH}f32"
        return self.call(function, ir.FloatType(), *args, flags=("reassoc", "nnan", "nsz"))

    def first(self, mask: Any) -> Any:
        word = self.ir.bitcast(self.bits(mask), ir.IntType(CPU_WIDTH))
        return self.ir.zext(self.ir.cttz(word, cgutils.false_bit), _INT64)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(_Emitter(context, builder, signature.args), *args) or context.get_dummy_value()

    return lower


def _arithmetic(instruction: str, *operators: Any) -> None:
    operands = [(PACK, PACK), (PACK, types.float32), (types.float32, PACK)]

    def emit(e: _Emitter, a: Any, b: Any) -> Any:
        return getattr(e.ir, instruction)(e.spread(a), e.spread(b), flags=_FLAGS)

    for function in operators:
        type_callable(function)(lambda _: lambda a, b: PACK if (a, b) in operands else None)
        for pair in operands:
            lower_builtin(function, *pair)(_lowering(emit))


def _ufunc(function: Any, instruction: str) -> None:
    name = f"{instruction}.v{CPU_WIDTH}f32"
    type_callable(function)(lambda _: lambda a: PACK if a == PACK else None)
    lower_builtin(function, PACK)(_lowering(lambda e, pack: e.call(name, _FLOATS, pack)))


_ufunc(np.abs, "fabs")
_ufunc(np.sqrt, "sqrt")
_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)


def _define(function: Callable[..., Any], typer: Callable[..., Any], lowering: Any) -> None:
    """Have Numba compile calls of a function to what `lowering` writes, and not to its body."""
    type_callable(function)(lambda _context: typer)
    lower_builtin(function, *[types.Any] * function.__code__.co_argcount)(lowering)


def _pack_function(function: Callable[..., Any], result: Any, emit: Callable[..., Any]) -> None:
    _define(function, lambda a=None, b=None, c=None, d=None: result, _lowering(emit))


_pack_function(packs.width, types.int64, lambda e: _INT64(CPU_WIDTH))
_pack_function(packs.splat, PACK, _Emitter.splat)
_pack_function(packs.places, PACK, lambda e: e.ir.uitofp(_PLACES, _FLOATS))
_pack_function(packs.load, PACK, _Emitter.load)
_pack_function(packs.store, types.none, _Emitter.store)
_pack_function(packs.prefetch, types.none, _Emitter.prefetch)
_pack_function(packs.store_inside, types.none, _Emitter.store_inside)
_pack_function(packs.read, PACK, _Emitter.read)
_pack_function(packs.holds, PACK, _Emitter.holds)
_pack_function(packs.equals, PACK, _Emitter.equals)
_pack_function(packs.exceeds, PACK, lambda e, a, b: e.mask(e.ir.fcmp_ordered(">", a, b)))
_pack_function(packs.below, PACK, lambda e, count: e.mask(e.below(count)))
_pack_function(packs.both, PACK, lambda e, a, b: e.mask(e.ir.and_(e.bits(a), e.bits(b))))
_pack_function(packs.others, PACK, lambda e, mask: e.mask(e.ir.not_(e.bits(mask))))
_pack_function(packs.where, PACK, lambda e, mask, a, b: e.ir.select(e.bits(mask), a, b))
_define(packs.larger, lambda a, b: a(a, a), _lowering(lambda e, a, b: e.pick(">", a, b)))
_define(packs.smaller, lambda a, b: a(a, a), _lowering(lambda e, a, b: e.pick("<", a, b)))
_pack_function(packs.total, types.float32, lambda e, p: e.reduce("fadd", ir.FloatType()(0), p))
_pack_function(packs.highest, types.float32, lambda e, pack: e.reduce("fmax", pack))
_pack_function(packs.lowest, types.float32, lambda e, pack: e.reduce("fmin", pack))
_pack_function(packs.first, types.int64, _Emitter.first)


def _tail(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, args[0])
    array.data = builder.gep(array.data, [args[1]])
    return array._getvalue()


def _atomic(function: Callable[..., Any], operation: str) -> None:
    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        row = signature.args[0]
        array = context.make_array(row)(context, builder, args[0])
        place = cgutils.get_item_pointer(context, builder, row, array, [args[1]])
        return builder.atomic_rmw(operation, place, args[2], "monotonic")

    _define(function, lambda row, index, value: row.dtype(row, types.intp, row.dtype), lowering)


_define(dialect.tail, lambda row, start: row(row, types.intp), _tail)
_atomic(dialect.atomic_add, "add")
_atomic(dialect.atomic_min, "min")
_atomic(dialect.atomic_max, "max")


@overload(dialect.asinh, jit_options={"fastmath": set(_FLAGS), "error_model": "numpy"})
def _asinh(value):  # type: ignore[no-untyped-def]  # Numba compares the two signatures
    """log(x + sqrt(x² + 1)), from the sum's exponent and a series in its mantissa."""
    real: Any = np.float32 if value == types.float32 else np.float64
    whole: Any = np.int32 if value == types.float32 else np.int64
    digits, one = np.finfo(real).nmant, real(1)
    lowest = real(np.sqrt(0.5)).view(whole)  # of the mantissas, which then lie about 1
    last_power, small = digits // 3 | 1, real(np.finfo(real).eps ** 0.2)

    def asinh(value):  # type: ignore[no-untyped-def]
        size = abs(value)
        root = min(np.sqrt(size * size + one), size + one)  # the square may overflow
        half = real(0.5) * size + real(0.5) * root
        exponent = whole(whole(real(half).view(whole) - lowest) >> digits)
        mantissa = whole(real(half).view(whole) - (exponent << digits)).view(real)
        ratio, series = (mantissa - one) / (mantissa + one), real(0)
        for power in range(last_power, 0, -2):
            series = series * (ratio * ratio) + real(2 / power)
        logarithm = ratio * series + real(np.int32(exponent + 1)) * real(np.log(2.0))
        if size < small:  # where the sum has lost digits
            logarithm = size - size * size * size / real(6)
        return np.copysign(logarithm if size < real(np.inf) else size, value)

    return asinh
