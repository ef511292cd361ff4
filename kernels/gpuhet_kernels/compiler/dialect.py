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

- Arguments are C-contiguous arrays, scalars, `Scratch`, and records; nothing is allocated inside.
- A record is a `NamedTuple` of arrays and scalars. A parameter that takes one, and a helper that
  returns one, must be annotated with its class. Assign a returned record to a name before its use.
- Index with integers only: `a[y, x]`, `a[y]` (a row) or `tail(row, start)`. There are no slices,
  negative indices, bounds checks, default or keyword arguments, chained comparisons or `in`.
- A variable keeps the type of its first assignment. `0.0` is a float64, as is float32 with int64;
  write `np.float32(0)`. Arithmetic on narrow integers widens on the CPU only, so cast first.
- Call `min`, `max`, `int`, `float`, NumPy types and ufuncs (`np.abs`, `np.sqrt`), and `@helper`s.
- Numba wraps negative indices, which stops `row[x + k]` from vectorising. Loop from `lane()` and
  index `tail(row, k)[x]` instead.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from gpuhet_kernels.compiler.sources import source_digest

Array = Any
F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")

HELPERS: set[Callable[..., Any]] = set()


@dataclass(frozen=True, eq=False)
class Kernel:
    """The work on one item, for `Backend.launch`."""

    body: Callable[..., None]
    team: bool
    digest: str  # of the source that it is compiled from
    single: bool = False  # see `single_on_gpu`


@dataclass(frozen=True)
class Scratch:
    """A launch argument that arrives as an array, private to the item's team.

    It holds what the team's last item left there. Before the first it is uninitialised, unless it
    is `zeroed`.
    """

    shape: tuple[int, ...]
    dtype: Any
    zeroed: bool = False

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * int(np.dtype(self.dtype).itemsize)


def record_fields(annotation: Any) -> tuple[str, ...]:
    """The fields of a record's class; none for any other annotation."""
    return getattr(annotation, "_fields", ())


def without_records(arguments: Iterable[Any]) -> list[Any]:
    """A launch's arguments as compiled code takes them, with each record's fields in its place."""
    return [part for one in arguments for part in (one if isinstance(one, tuple) else (one,))]


def helper(function: F) -> F:
    """Let kernels call `function`."""
    HELPERS.add(function)
    return function


def kernel(body: Callable[..., None]) -> Kernel:
    """Make a kernel whose items are one thread's work each."""
    return Kernel(helper(body), team=False, digest=source_digest(body.__code__.co_filename))


def team_kernel(body: Callable[..., None]) -> Kernel:
    """Make a kernel whose items are shared among the lanes of a team."""
    return Kernel(helper(body), team=True, digest=source_digest(body.__code__.co_filename))


def single_on_gpu(wide: Kernel) -> Kernel:
    """Let a GPU work in float32 and int32, since most are 32 to 64 times as slow in float64.

    That holds for literals, scalars, `float` and `int`, in helpers too. Arrays of float64 arrive as
    float32 copies, so they must be scratch or only be read.
    """
    return replace(wide, single=True)


# The intrinsics. `cuda.py` has the GPU's side, and `intrinsics.py` the rest of the CPU's.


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


def tail(row: Array, start: Any) -> Array:
    """`tail(row, start)[x]` is `row[start + x]`. It is for indexing only, not for a helper."""
    raise NotImplementedError("only kernels may call this")


def asinh(value: T) -> T:
    """`np.arcsinh`, in a form that vectorises."""
    raise NotImplementedError("only kernels may call this")


def atomic_add(row: Array, index: Any, value: Any) -> Any:
    """Add to a place of a 1-D signed array that other items update too. Give what it held."""
    raise NotImplementedError("only kernels may call this")


def atomic_min(row: Array, index: Any, value: Any) -> Any:
    """Like `atomic_add`, for the minimum."""
    raise NotImplementedError("only kernels may call this")


def atomic_max(row: Array, index: Any, value: Any) -> Any:
    """Like `atomic_add`, for the maximum."""
    raise NotImplementedError("only kernels may call this")
