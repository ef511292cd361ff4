"""Put the emulated driver under CuPy, and the CPU under JAX's "cuda"."""

import ctypes
import os
import re
import sys
import traceback
from importlib import import_module

from gpuhet.backend import device
from tests.support.emulator.driver import CARDS, DRIVER
from tests.support.emulator.machine import CACHE

ENVIRONMENT = {
    "CUPY_COMPILE_WITH_PTX": "1",
    "CUPY_ACCELERATORS": "",  # CUB is precompiled
    "CUPY_CACHE_DIR": str(CACHE / "cupy"),
    "CUPY_NVRTC_USE_PCH": "1",  # parsing the headers would be three quarters of the compiling
    "JAX_PLATFORMS": "cpu",
    "JAX_NUM_CPU_DEVICES": str(CARDS),
}


def install():
    """Call this before CuPy or JAX is imported."""
    assert not {"cupy", "jax"} & sys.modules.keys()
    os.environ.update(ENVIRONMENT)
    for name in ("runtime", "driver"):
        _replace_functions(import_module(f"cupy_backends.cuda.api.{name}"))
    device.has_driver = lambda: True

    import jax

    from tests.support.emulator.allocator import replace_allocator
    from tests.support.emulator.libraries import replace_libraries

    replace_allocator()
    replace_libraries()
    _precompile_late_header()
    local_devices = jax.local_devices
    jax.local_devices = lambda backend=None: local_devices(backend="cpu")


def _precompile_late_header():
    """NVRTC precompiles only the headers that open a file. Each filter includes this one later."""
    from cupy.cuda import compiler

    program, late = compiler._NVRTCProgram, "#include <cupy/cuda_workaround.h>"

    def reordered(source, *arguments, **options):
        is_late = late in source
        return program(f"{late}\n{source}" if is_late else source, *arguments, **options)

    compiler._NVRTCProgram = reordered


def _replace_functions(module):
    """Cython modules call each other through capsules, which they fetch when they are imported."""
    pointer, text, anything = ctypes.c_void_p, ctypes.c_char_p, ctypes.py_object
    signature_of = ctypes.PYFUNCTYPE(text, anything)(("PyCapsule_GetName", ctypes.pythonapi))
    new = ctypes.PYFUNCTYPE(anything, pointer, text, pointer)(("PyCapsule_New", ctypes.pythonapi))
    for name, capsule in module.__pyx_capi__.items():
        if function := getattr(DRIVER, name, None):
            signature = signature_of(capsule)
            callback = _callback(function, signature.decode())
            # CuPy calls it even while Python exits.
            ctypes.pythonapi.Py_IncRef(anything((callback, signature)))
            module.__pyx_capi__[name] = new(ctypes.cast(callback, pointer), signature, None)
            setattr(module, name, function)


def _c_type(declaration):
    if "PyObject" in declaration:
        return ctypes.py_object
    return ctypes.c_int if declaration.split()[0] in ("int", "unsigned") else ctypes.c_int64


def _callback(function, signature):
    """`function` for C, which also passes some arguments of Cython's own."""
    result, listed = re.fullmatch(r"(.*)\((.*)\)", signature).groups()
    parameters = [parameter for parameter in listed.split(",") if parameter != "void"]
    count = sum("__pyx_skip" not in p and "__pyx_opt" not in p for p in parameters)

    def call(*arguments):
        try:
            return function(*arguments[:count])
        except Exception:  # it cannot pass through C
            traceback.print_exc(file=sys.__stderr__)
            os._exit(os.EX_SOFTWARE)

    return ctypes.PYFUNCTYPE(_c_type(result), *map(_c_type, parameters))(call)
