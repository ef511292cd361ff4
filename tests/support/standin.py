"""A backend whose arrays are as strict as a GPU's, so that CI catches host-only code.

Its arrays refuse implicit conversion to NumPy and mixing with host arrays, its array module has
only what CuPy has, and every kernel that it launches is also compiled for sm_90.
"""

import cupy
import numpy as np

from gpuhet.backend.base import Backend
from gpuhet.backend.cpu import CpuBackend
from tests.support.nvrtc import compile_for_sm90


def unwrap(value):
    if isinstance(value, DeviceArray):
        return value._data
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, (list, tuple)):
        return type(value)(unwrap(item) for item in value)
    return value


def wrap(value):
    if isinstance(value, (np.ndarray, np.generic)):  # CuPy's reductions give 0-d arrays
        return DeviceArray(np.asarray(value))
    if isinstance(value, (list, tuple)):
        items = [wrap(item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return value


def strict(function):
    def call(*args, **kwargs):
        return wrap(function(*unwrap(args), **{k: unwrap(v) for k, v in kwargs.items()}))

    return call


class DeviceArray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, data):
        self._data = data

    def __array__(self, *args, **kwargs):
        raise TypeError("implicit conversion of a device array to NumPy")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return strict(getattr(ufunc, method))(*args, **kwargs)

    def __iter__(self):
        raise TypeError("a Python loop over a device array")

    def __getattr__(self, name):
        if name.startswith("_") or not hasattr(cupy.ndarray, name):
            raise AttributeError(name)
        value = getattr(self._data, name)
        return strict(value) if callable(value) else wrap(value)


_BINARY = "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul"
_OTHER = "neg abs invert lt le gt ge eq ne getitem setitem len bool int float"
for _name in [p + n for n in _BINARY.split() for p in ("", "r", "i")] + _OTHER.split():
    setattr(DeviceArray, f"__{_name}__", strict(getattr(np.ndarray, f"__{_name}__")))


class DeviceModule:
    def __init__(self, host=np, device=cupy):
        self._host, self._device = host, device

    def __getattr__(self, name):
        value, counterpart = getattr(self._host, name), getattr(self._device, name)
        if isinstance(value, type(np)):
            return DeviceModule(value, counterpart)
        return strict(value) if callable(value) and not isinstance(value, type) else value

    def asarray(self, array, *args, **kwargs):
        data = array._data if isinstance(array, DeviceArray) else np.array(array)
        return DeviceArray(np.asarray(data, *args, **kwargs))


class StandInBackend(Backend):
    name = "cuda"
    xp = DeviceModule()
    _cpu = CpuBackend()

    def to_device(self, array):
        return self.xp.asarray(array, order="C")

    def to_host(self, array):
        return np.array(unwrap(array))

    def download(self, *arrays):
        return [np.array(array, order="C") for array in unwrap(arrays)]

    def launch(self, kernel, n_items, *args):
        args = unwrap(args)
        for array in (a for a in args if isinstance(a, np.ndarray)):
            assert array.ndim, "a 0-d device array was passed to a kernel"
            assert array.flags.c_contiguous, "a strided array was passed to a kernel"
        compile_for_sm90(kernel, args)
        self._cpu.launch(kernel, n_items, *args)

    def map(self, function, items):
        return [function(item) for item in items]

    def batch_size(self, pixels):
        return 3

    def __getattribute__(self, name):
        if name in PRIMITIVES:
            return strict(getattr(self._cpu, name))
        return super().__getattribute__(name)


PRIMITIVES, StandInBackend.__abstractmethods__ = StandInBackend.__abstractmethods__, frozenset()
