"""`pytest -p tests.support.emulator.plugin -m gpu` runs the tests on the emulator.

A test fails if the machine saw a fault during it. JAX programs run on the CPU, and each is also
compiled for the GPU, for the first arguments that it gets on the device "cuda".
"""

import pkgutil
from importlib import import_module

import pytest

from tests.support.emulator.driver import DRIVER, OURS
from tests.support.emulator.install import install

install()  # now, since other plugins may import CuPy

_used = set()  # the names of the kernels that have run, and of the programs that were compiled


def pytest_addoption(parser):
    parser.addoption(
        "--require-all-code",
        action="store_true",
        help="fail unless the tests have used each kernel and JAX program on the GPU",
    )


def _name(program):
    return f"{program.function.__module__}.{program.function.__qualname__}"


@pytest.fixture(scope="session", autouse=True)
def compile_programs_for_the_gpu():
    from gpuhet.backend.programs import Program
    from tests.support.emulator.xla import compile_for_h100

    load = Program._load

    def compile_and_load(program, key, device, args, static):
        if device == "cuda" and _name(program) not in _used:
            compile_for_h100(program, args, static)
            _used.add(_name(program))
        if key[:2] == ("cuda", 0):  # it is the CPU, for which `make test` may have compiled it
            key, device = ("cpu", *key[1:]), "cpu"
        return load(program, key, device, args, static)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Program, "_load", compile_and_load)
        yield


@pytest.fixture(autouse=True)
def emulated_driver():
    """The driver, with its counters at zero."""
    DRIVER.reset()
    return DRIVER


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    finally:
        _used.update(DRIVER.launches)
        if faults := DRIVER.take_faults():
            pytest.fail("\n".join(faults), pytrace=False)


def _all_code():
    """The names of all the kernels and programs that gpuhet's modules define."""
    from gpuhet.backend.programs import Program
    from gpuhet_kernels.compiler.dialect import Kernel

    for package in map(import_module, ("gpuhet", "gpuhet_kernels")):
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            # The simulator's kernels are for the CPU alone.
            if not module.name.startswith(("gpuhet.__main__", "gpuhet.simulation")):
                for value in vars(import_module(module.name)).values():
                    if isinstance(value, Kernel):
                        yield OURS + value.body.__name__
                    elif isinstance(value, Program):
                        yield _name(value)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    _used.update(getattr(node, "workeroutput", {}).get("used", ()))


def pytest_sessionfinish(session):
    config = session.config
    if hasattr(config, "workeroutput"):  # one of xdist's
        config.workeroutput["used"] = sorted(_used)
    elif config.getoption("require_all_code"):
        code, terminal = set(_all_code()), config.pluginmanager.get_plugin("terminalreporter")
        terminal.write_line(f"\n{len(code & _used)} of {len(code)} kernels and programs were used.")
        if unused := sorted(code - _used):
            terminal.write_line(f"No gpu test uses {', '.join(unused)}.", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
