"""The subset of Python that both Numba and cupyx.jit compile.

A kernel is the work on one item (a pixel, a row, an object), whose number is its first argument::

    @kernel
    def threshold(i, pixels, level, out):        # one GPU thread per item
        out[i] = pixels[i] > level

    @team_kernel
    def row_sums(y, image, out):                 # one GPU warp per item
        total = np.float32(0)
        for x in range(lane(), image.shape[1], lanes()):
            total += image[y, x]
        out[y] = sum_lanes(total)

    backend.launch(row_sums, len(image), image, out)

A team is 32 lanes on the GPU and one on the CPU, where a lane loop is an ordinary loop that
vectorises. Every lane runs the statements outside lane loops, so there `a[i] = x` is safe but
`a[i] += x` is not. Call `sync()` between one lane's write and another's read or write of the same
place. Every lane must reach each `sync()` and `*_lanes()`. Items run at once and in any order.

Rules, mostly those of cupyx.jit:

- Arguments are C-contiguous arrays, scalars and `Scratch`; nothing is allocated inside.
- Index with integers only: `a[y, x]`, `a[y]` (a row) or `tail(row, start)`. There are no slices,
  negative indices, bounds checks, default or keyword arguments, chained comparisons or `in`.
- A variable keeps the type of its first assignment. `0.0` is a float64, as is float32 with int64;
  write `np.float32(0)`. Arithmetic on narrow integers widens on the CPU only, so cast first.
- Call `min`, `max`, `int`, `float`, NumPy types and ufuncs (`np.abs`, `np.sqrt`), and `@helper`s.
- Numba wraps negative indices, which stops `row[x + k]` from vectorising. Loop from `lane()` and
  index `tail(row, k)[x]` instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

Array = Any
F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

# No reference counts, as nothing is allocated. Sums may be reordered; NaN and infinity still work.
NUMBA_OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}


@dataclass(frozen=True)
class Kernel:
    """The work on one item, for `Backend.launch`."""

    body: Callable[..., None]
    team: bool


@dataclass(frozen=True)
class Scratch:
    """A launch argument that arrives as an uninitialised array, private to the item's team."""

    shape: tuple[int, ...]
    dtype: Any


def helper(function: F) -> F:
    """Let kernels call `function`."""
    register_jitable(forceinline=True, **NUMBA_OPTIONS)(function)
    return function


def kernel(body: Callable[..., None]) -> Kernel:
    """Make a kernel whose items are one thread's work each."""
    return Kernel(helper(body), team=False)


def team_kernel(body: Callable[..., None]) -> Kernel:
    """Make a kernel whose items are shared among the lanes of a team."""
    return Kernel(helper(body), team=True)


# The CPU side of the intrinsics. `cuda.py` has the other side, under the same names.


@helper
def lane() -> int:
    """This lane's number in its team."""
    return 0


@helper
def lanes() -> int:
    """The size of a team."""
    return 1


@helper
def sync() -> None:
    """Wait for the team, and make its writes visible."""


@helper
def sum_lanes(value: T) -> T:
    """The team's sum of a 32- or 64-bit value, in every lane."""
    return value


@helper
def min_lanes(value: T) -> T:
    """The team's minimum, in every lane."""
    return value


@helper
def max_lanes(value: T) -> T:
    """The team's maximum, in every lane."""
    return value


@helper
def team_add(row: Array, index: int, value: Any) -> None:
    """`row[index] += value`, where other lanes of this team, but no other item, may add too."""
    row[index] += value


def _tail(_context: Any, row: Any, start: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        array = context.make_array(row)(context, builder, args[0])
        array.data = builder.gep(array.data, [args[1]])
        return array._getvalue()

    return row(row, types.intp), build


# `tail(row, start)[x]` is `row[start + x]`. It is for indexing only, not to pass to a helper.
tail = intrinsic(_tail)


def _atomic(operation: str) -> Any:
    def signature(_context: Any, row: Any, index: Any, value: Any) -> Any:
        def build(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            array = context.make_array(row)(context, builder, args[0])
            place = cgutils.get_item_pointer(context, builder, row, array, [args[1]])
            return builder.atomic_rmw(operation, place, args[2], "monotonic")

        return row.dtype(row, types.intp, row.dtype), build

    return intrinsic(signature)


# `f(row, index, value)` on a 1-D array of signed integers that other items update too.
atomic_add, atomic_min, atomic_max = map(_atomic, ("add", "min", "max"))
