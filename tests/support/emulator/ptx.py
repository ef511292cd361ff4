"""A module of PTX, as NVRTC writes it, translated to C and loaded."""

import ctypes
import re
from collections import Counter
from functools import cache
from pathlib import Path

from tests.support.emulator import instructions
from tests.support.emulator.instructions import Instruction, c_name
from tests.support.emulator.machine import HERE, cached_library

TRANSLATOR = [Path(p).read_text() for p in (__file__, instructions.__file__, HERE / "machine.h")]

IGNORED = re.compile(
    r"//.*|^[ \t]*\.(version|target|address_size|loc|file|maxntid|minnctapersm|pragma)\b.*", re.M
)
# A function's head, a brace, a label, or anything up to a semicolon.
STATEMENT = re.compile(
    r"\s*((?:\.\w+\s+)*\.(?:entry|func)\b[^{;]*[{;]|[{}]|[$\w]+:(?!:)|[^;]+;)",
)
HEAD = re.compile(r"\.(?:entry|func) ?(?:\(.*?\) ?)?([\w$]+) ?\(")
# Bits, name and number of elements.
VARIABLE = re.compile(r"\.[usbf](\d+) (?:\.ptr (?:\.\w+ )?\.align \d+ )?([\w$]+)(?:\[(\d*)\])?")
GUARDED = re.compile(r"(?:@(!?)(\S+) )?([\w.:]+) ?(.*);")
OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|[^, ][^,]*")
DYNAMIC_SHARED = 1 << 16  # where the shared memory begins whose size is set by the launch


class Module:
    """The kernels of one text of PTX."""

    def __init__(self, ptx):
        self.ptx = ptx
        # gpuhet's kernels run long enough to repay some optimisation.
        level = "-O1" if ".entry launch_" in ptx else "-Og"
        path = cached_library((ptx, TRANSLATOR), self._write_source, level)
        self.path = path.with_suffix(".ptx")
        self._library = ctypes.CDLL(path)

    def _write_source(self, path):
        path.with_suffix(".ptx").write_text(self.ptx)  # for the reader of a fault
        return translate(self.ptx)

    def function(self, name):
        return ctypes.cast(self._library[c_name(name)], ctypes.c_void_p)

    def parameter_sizes(self, name):
        (head,) = re.findall(rf"\.entry {re.escape(name)}\((.*?)\)", self.ptx, re.S)
        return [int(bits) // 8 * int(count or 1) for bits, _, count in VARIABLE.findall(head)]


load_module = cache(Module)


def _statements(ptx):
    """Each statement on one line, with the number of the line that it began on."""
    text, line, position = IGNORED.sub("", ptx), 1, 0
    for match in STATEMENT.finditer(text):
        line += text.count("\n", position, match.start(1))
        position = match.start(1)
        yield " ".join(match[1].split()), line


def translate(ptx):
    """C in which every function takes an array of pointers to its parameters."""
    source = ['#include "machine.h"', "static u64 v__, carry;"]  # PTX discards a result into _
    uses, shared_bytes = Counter(re.findall(r"[\w$]+", ptx)), 0
    for statement, line in _statements(ptx):
        if head := HEAD.search(statement):
            source.append(_head(head[1], statement))
        elif statement in "{}":
            source.append(statement)
        elif statement.endswith(":"):
            source.append(f"{c_name(statement[:-1])}:;")
        elif statement.startswith(".reg"):
            source.append(_registers(statement))
        elif statement.startswith("."):
            bits, name, count = VARIABLE.search(statement).groups()
            if ".shared" in statement:
                start = DYNAMIC_SHARED if ".extern" in statement else shared_bytes
                source.append(f"enum {{ {c_name(name)} = {start} }};")
                shared_bytes += (int(bits) // 8 * int(count or 1) // 16 + 1) * 16
            elif uses[name] > 1:  # the C++ headers leave a thousand unused constants
                source.append(_array(statement, bits, c_name(name), count or 1))
        else:
            source.append(_instruction(statement, line))
    return "\n".join(source)


def _head(name, statement):
    declaration = f"void {c_name(name)}(void **parameters)"
    if statement.endswith(";"):
        return f"{declaration};"
    names = [c_name(parameter) for _, parameter, _ in VARIABLE.findall(statement)]
    places = (f"u64 {name} = (u64)parameters[{i}];" for i, name in enumerate(names))
    return f"{declaration} {{ {' '.join(places)}"


def _registers(statement):
    """`%r<3>` declares %r0, %r1 and %r2."""
    names = [
        c_name(f"{stem}{number}")
        for stem, count in re.findall(r"([%\w$]+)(?:<(\d+)>)? ?[,;]", statement)
        for number in (range(int(count)) if count else [""])
    ]
    return f"u64 {', '.join(names)};"


def _array(statement, bits, name, count):
    """In PTX, an array's name stands for its address."""
    array = f"u{bits} array_{name}[{count}] __attribute__((aligned(16)))"
    if statement.startswith((".param", ".local")):
        return f"{array}; u64 {name} = (u64)array_{name};"
    values = statement.partition("=")[2].strip(" ;{}") or "0"
    return f"{array} = {{{values}}};\n#define {name} ((u64)array_{name})"


def _instruction(statement, line):
    negated, guard, opcode, rest = GUARDED.match(statement).groups()
    name, *modifiers = opcode.split(".")
    operands = [operand.replace(" ", "") for operand in OPERAND.findall(rest)]
    try:
        code = Instruction(name, modifiers, operands, line).to_c()
    except (KeyError, IndexError) as error:
        raise NotImplementedError(f"The emulator lacks the instruction {statement}") from error
    return f"if ({negated}({c_name(guard)} & 1)) {{ {code} }}" if guard else code
