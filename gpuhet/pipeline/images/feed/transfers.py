"""Copies of whole batches between the host and a device."""

from typing import Any

import numpy as np
import numpy.typing as npt

from gpuhet.backend.base import Array, Backend


def staging(backend: Backend, shape: tuple[int, ...], dtype: npt.DTypeLike) -> npt.NDArray[Any]:
    return np.empty(shape, dtype)


def upload(backend: Backend, *arrays: npt.NDArray[Any]) -> list[Array]:
    return [backend.to_device(array) for array in arrays]


def download(backend: Backend, *arrays: Array) -> list[npt.NDArray[Any]]:
    return [backend.to_host(array) for array in arrays]
