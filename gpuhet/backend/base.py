"""What a stage may ask of a device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np
import numpy.typing as npt

from gpuhet_kernels.compiler.dialect import Kernel

Array: TypeAlias = Any  # an array of the backend's own module
T = TypeVar("T")
R = TypeVar("R")

GAUSSIAN_REACH = 3.0  # sigmas


class Backend(ABC):
    """An array module, a way to launch kernels, and the few primitives that libraries do best.

    Images are batches shaped (field, y, x), and no primitive mixes their fields.
    """

    name: Literal["cpu", "cuda"]
    xp: Any

    @abstractmethod
    def to_device(self, array: Any) -> Array:
        """Return a C-contiguous device array, without a copy if it is one already."""

    @abstractmethod
    def to_host(self, array: Array) -> npt.NDArray[Any]:
        """Return a NumPy array. On a GPU this waits for the device."""

    def staging(self, shape: tuple[int, ...], dtype: npt.DTypeLike) -> npt.NDArray[Any]:
        """An empty host array of the kind that the device copies fastest."""
        return np.empty(shape, dtype)

    def upload(self, *arrays: npt.NDArray[Any]) -> list[Array]:
        """`to_device` for whole batches, straight from their `staging` arrays."""
        return [self.to_device(array) for array in arrays]

    def download(self, *arrays: Array) -> list[npt.NDArray[Any]]:
        """`to_host` for whole batches. A GPU is waited for once."""
        return [self.to_host(array) for array in arrays]

    def own_stream(self) -> AbstractContextManager[None]:
        """A block whose copies and kernels do not queue behind those of other threads."""
        return nullcontext()

    def turn(self) -> AbstractContextManager[None]:
        """A block with a batch's main work, which would fill a GPU: one thread's runs at a time.

        The next turn may reuse the memory of arrays made here as soon as they are dropped, so keep
        them until what follows from them has been downloaded.
        """
        return nullcontext()

    @abstractmethod
    def launch(self, kernel: Kernel, n_items: int, *arguments: Any) -> None:
        """Run `kernel` on items 0 to `n_items - 1`."""

    @abstractmethod
    def map(self, function: Callable[[T], R], items: Iterable[T]) -> list[R]:
        """Apply `function` to independent items: on all cores, or in turn on a GPU."""

    @abstractmethod
    def batch_size(self, pixels: int) -> int:
        """How many fields to process at once, given a field's pixels over all its channels."""

    @abstractmethod
    def gaussian(self, batch: Array, sigma: float) -> Array:
        """Smooth a float32 batch, out to `GAUSSIAN_REACH`, mirroring it at the edges (cba|abc)."""
