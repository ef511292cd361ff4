"""Two emulated GPUs under the real CuPy, for `pytest -p tests.support.emulator.plugin`.

NVRTC compiles each kernel, CuPy's and cuCIM's too, to PTX, which is translated to C and run on the
host with checks on every access. Streams are as lazy as CUDA allows, so a missing wait shows.

    install.py        puts the driver under CuPy, and the CPU under JAX
    driver.py         what CuPy calls of CUDA: memory, copies, modules and launches
    allocator.py      CuPy's pool, with a limit and with bounds for each array
    streams.py        queues and events
    libraries.py      Thrust's sorts and cuBLAS's product, which are precompiled, from NumPy
    ptx.py            a module of PTX as C, with instructions.py for its statements
    machine/          the memory and the threads that the C runs on
    xla.py            compiles JAX programs with XLA's GPU compiler
    plugin.py         makes a test fail if the machine saw a fault

It needs x86-64 Linux and gcc, and says nothing about speed.
"""
