"""Packs: one float32 for each of `width()` consecutive places, for team kernels.

A row of a nucleus is too short for LLVM's loop vectoriser, which also keeps no sums in registers
across an inner loop over filter taps. So the object kernels name their vectors. On the CPU a pack
is a SIMD vector of 8 or 16. On the GPU it is one value in each lane of the warp, and the Python
bodies below are what runs::

    running = splat(0)
    for x in range(0, n, width()):
        running += where(below(n - x), read(pixels, x), splat(0))
    out[item] = total(running)

Packs take `+`, `-` and `*`, with each other or with a float32. A mask is a pack of zeros and ones.
Every lane must reach each `total`, `highest`, `lowest` and `first`.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.imputils import lower_builtin
from numba.extending import models, register_model, type_callable

from gpuhet_kernels.compiler.dialect import Array, lane, lanes, max_lanes, min_lanes, sum_lanes

Pack = Any
F = TypeVar("F", bound=Callable[..., Any])

# Two vectors' worth would not leave the filters' running sums enough registers.
CPU_WIDTH = 16 if "+avx512f" in (config.CPU_FEATURES or codegen.get_host_cpu_features()) else 8
WIDEST = 32  # on any device: what `load` and `store` may overrun a row by

_FLAGS = ("contract", "nsz")
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_FLOATS = ir.VectorType(ir.FloatType(), CPU_WIDTH)
_BITS = ir.VectorType(ir.IntType(1), CPU_WIDTH)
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

    def each(self, name: str, pack: Any) -> Any:
        return self.call(f"{name}.v{CPU_WIDTH}f32", _FLOATS, pack)

    def reduce(self, name: str, *args: Any) -> Any:
        function = f"vector.reduce.{name}.v{CPU_WIDTH}f32"
        return self.call(function, ir.FloatType(), *args, flags=("reassoc", "nnan", "nsz"))

    def first_aligned(self, row: Any) -> Any:
        address = self.ir.ptrtoint(self.address(row, _INT64(0)), _INT64)
        return self.ir.and_(self.ir.neg(self.ir.lshr(address, _INT64(2))), _INT64(CPU_WIDTH - 1))

    def keep_rolled(self) -> Any:
        # LLVM does not unroll a loop with a call in it. This one is to no instructions at all.
        nothing = ir.InlineAsm(ir.FunctionType(ir.VoidType(), []), "", "", side_effect=True)
        self.ir.call(nothing, [], attrs=("convergent", "nounwind", "readnone"))
        return self.context.get_dummy_value()

    def first(self, mask: Any) -> Any:
        word = self.ir.bitcast(self.bits(mask), ir.IntType(CPU_WIDTH))
        return self.ir.zext(self.ir.cttz(word, cgutils.false_bit), _INT64)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    return lambda context, builder, signature, args: emit(
        _Emitter(context, builder, signature.args), *args
    )


def _on_cpu(result: Any, emit: Callable[..., Any]) -> Callable[[F], F]:
    """Have Numba compile calls of a function to what `emit` writes, and not to its body."""

    def register(function: F) -> F:
        def typer(a: Any = None, b: Any = None, c: Any = None) -> Any:
            return result

        type_callable(function)(lambda _context: typer)
        lower_builtin(function, *[types.Any] * function.__code__.co_argcount)(_lowering(emit))
        return function

    return register


def _arithmetic(instruction: str, *operators: Any) -> None:
    operands = [(PACK, PACK), (PACK, types.float32), (types.float32, PACK)]

    def emit(e: _Emitter, a: Any, b: Any) -> Any:
        return getattr(e.ir, instruction)(e.spread(a), e.spread(b), flags=_FLAGS)

    for function in operators:
        type_callable(function)(lambda _: lambda a, b: PACK if (a, b) in operands else None)
        for pair in operands:
            lower_builtin(function, *pair)(_lowering(emit))


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)


@_on_cpu(types.int64, lambda e: _INT64(CPU_WIDTH))
def width() -> int:
    """The number of places in a pack."""
    return lanes()


@_on_cpu(types.int64, _Emitter.first_aligned)
def first_aligned(row: Array) -> int:
    """The first place of a float32 `Scratch` from which packs do not straddle cache lines."""
    return 0


@_on_cpu(types.none, _Emitter.keep_rolled)
def keep_rolled() -> None:
    """Stop LLVM from unrolling the enclosing loop: a short one would compile and run slower."""


@_on_cpu(PACK, _Emitter.splat)
def splat(value: Any) -> Pack:
    """`value` in every place."""
    return np.float32(value)


@_on_cpu(PACK, lambda e: e.ir.uitofp(_PLACES, _FLOATS))
def places() -> Pack:
    """0, 1, 2, ..."""
    return np.float32(lane())


@_on_cpu(PACK, lambda e, row, start: e.ir.load(e.address(row, start), align=4))
def load(row: Array, start: int) -> Pack:
    """The values from `start` on, of a 1-D float32 array that has room for them all."""
    return row[start + lane()]


@_on_cpu(
    types.none,
    lambda e, row, start, pack: (
        e.ir.store(pack, e.address(row, start), align=4) and e.context.get_dummy_value()
    ),
)
def store(row: Array, start: int, pack: Pack) -> None:
    """Write from `start` on, into a 1-D float32 array that has room for a whole pack."""
    row[start + lane()] = pack


@_on_cpu(PACK, _Emitter.read)
def read(row: Array, start: int) -> Pack:
    """The pixels from `start` on, of a 1-D unsigned or float32 array; zeros past its end."""
    at = start + lane()
    return np.float32(row[at]) if at < row.shape[0] else np.float32(0)


@_on_cpu(PACK, _Emitter.holds)
def holds(row: Array, start: int, label: int) -> Pack:
    """A mask of where a 1-D int32 array, from `start` on, holds `label`; 0 lies past its end."""
    at = start + lane()
    return np.float32(row[at] == label if at < row.shape[0] else label == 0)


@_on_cpu(PACK, _Emitter.equals)
def equals(pack: Pack, value: int) -> Pack:
    """A mask of where a pack has `value`."""
    return np.float32(pack == np.float32(value))


@_on_cpu(PACK, lambda e, count: e.mask(e.below(count)))
def below(count: int) -> Pack:
    """A mask of the first `count` places."""
    return np.float32(lane() < count)


@_on_cpu(PACK, lambda e, a, b: e.mask(e.ir.and_(e.bits(a), e.bits(b))))
def both(a: Pack, b: Pack) -> Pack:
    """The intersection of two masks."""
    return a * b


@_on_cpu(PACK, lambda e, mask: e.mask(e.ir.not_(e.bits(mask))))
def others(mask: Pack) -> Pack:
    """The complement of a mask."""
    return np.float32(1) - mask


@_on_cpu(PACK, lambda e, mask, a, b: e.ir.select(e.bits(mask), a, b))
def where(mask: Pack, a: Pack, b: Pack) -> Pack:
    """`a` inside the mask and `b` outside."""
    return a if mask != np.float32(0) else b


@_on_cpu(PACK, lambda e, a, b: e.pick(">", a, b))
def larger(a: Pack, b: Pack) -> Pack:
    """The maximum, place by place."""
    return a if a > b else b


@_on_cpu(PACK, lambda e, a, b: e.pick("<", a, b))
def smaller(a: Pack, b: Pack) -> Pack:
    """The minimum, place by place."""
    return a if a < b else b


@_on_cpu(PACK, lambda e, pack: e.each("fabs", pack))
def magnitude(pack: Pack) -> Pack:
    """The absolute value, place by place."""
    return np.abs(pack)


@_on_cpu(PACK, lambda e, pack: e.each("sqrt", pack))
def root(pack: Pack) -> Pack:
    """The square root, place by place."""
    return np.sqrt(pack)


@_on_cpu(types.float32, lambda e, pack: e.reduce("fadd", ir.FloatType()(0), pack))
def total(pack: Pack) -> Any:
    """The sum over the places."""
    return sum_lanes(pack)


@_on_cpu(types.float32, lambda e, pack: e.reduce("fmax", pack))
def highest(pack: Pack) -> Any:
    """The maximum over the places."""
    return max_lanes(pack)


@_on_cpu(types.float32, lambda e, pack: e.reduce("fmin", pack))
def lowest(pack: Pack) -> Any:
    """The minimum over the places."""
    return min_lanes(pack)


@_on_cpu(types.int64, _Emitter.first)
def first(mask: Pack) -> Any:
    """The first place inside a mask, or `width()` if it is empty."""
    return np.int64(min_lanes(np.int32(lane() if mask != np.float32(0) else lanes())))
