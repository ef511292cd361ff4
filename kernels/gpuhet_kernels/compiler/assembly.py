"""From a kernel's LLVM instructions to an object file for this machine's processor."""

import re
from typing import Any

from llvmlite import binding as llvm

from gpuhet_kernels.compiler.cpu import target_machine


def _optimise(module: Any, machine: Any) -> None:
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization, tuning.slp_vectorization = True, False
    # Loops over packs are a few rounds long, so unrolling them only makes them slower to compile.
    tuning.loop_unrolling = "x float>" not in str(module)
    # Small branches become choices first. Otherwise loads sink into them, and end up masked.
    tidy = llvm.create_new_module_pass_manager()
    tidy.add_global_dead_code_eliminate_pass()
    tidy.add_simplify_cfg_pass()
    tidy.add_sroa_pass()
    tidy.add_simplify_cfg_pass()
    tidy.run(module, llvm.create_pass_builder(machine, tuning))
    standard = llvm.create_pass_builder(machine, tuning)
    standard.getModulePassManager().run(module, standard)


def _with_plain_stores(module: Any) -> Any:
    """Keep `a[x] = max(a[x], b)` a vector maximum and a plain store.

    From version 22, LLVM makes it a masked store, which AMD's processors run many times slower. It
    leaves volatile stores alone, and this late the mark hinders no optimisation.
    """
    text = str(module)
    choices = set(re.findall(r"(%\S+) = select [^<\n]*<", text))

    def mark(store: re.Match[str]) -> str:
        return f"store volatile {store[1]}," if store[2] in choices else store[0]

    marked = re.sub(r"store (<[^>]+> (%\S+)),", mark, text)
    return module if marked == text else llvm.parse_assembly(marked)


def assemble(module: Any, symbol: str) -> bytes:
    """Return an object file that defines the function `symbol`, and needs only the C library."""
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    machine = target_machine()
    _optimise(module, machine)
    for value in (*module.functions, *module.global_variables):
        # A process that loads the file without Numba would crash.
        if value.is_declaration and value.name.lstrip("_").startswith(("numba", "NRT", "Py")):
            raise TypeError(f"The kernel {symbol} is outside the dialect: it needs {value.name}.")
    return bytes(machine.emit_object(_with_plain_stores(module)))
