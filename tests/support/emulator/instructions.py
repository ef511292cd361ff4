"""One instruction of PTX as a statement of C. What is not known here raises."""

import re
from dataclasses import dataclass
from functools import cached_property

SPECIAL_REGISTERS = {
    f"%{register}.{axis}": f"special[{3 * i + j}]"
    for i, register in enumerate(("tid", "ntid", "ctaid", "nctaid"))
    for j, axis in enumerate("xyz")
} | {"WARP_SZ": "32", "%laneid": "(special[0] & 31)"}
OPERATORS = {"add": "+", "sub": "-", "mul": "*", "div": "/", "and": "&", "or": "|", "xor": "^"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
COMPARISONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
ROUNDINGS = {"rz": "TOWARD_ZERO", "rm": "DOWNWARD", "rp": "UPWARD"}
TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
FUNCTIONS = {"ex2": "exp2", "lg2": "log2", "abs": "fabs", "min": "fmin", "max": "fmax"}
FUNCTIONS |= {"mad": "fma"} | {name: name for name in ("fma", "sqrt", "sin", "cos", "tanh")}
UNCHECKED_SPACES = {"param", "shared", "local", "const"}


def c_name(operand):
    """A register, label or literal."""
    if operand in SPECIAL_REGISTERS:
        return SPECIAL_REGISTERS[operand]
    if re.match("0[fd][0-9A-F]{8}", operand):
        return f"0x{operand[2:]}UL"
    if re.match(r"-?\d", operand):
        return f"(u64){operand.rstrip('U')}UL"
    return "v_" + re.sub(r"\W", "_", operand)


def _elements(operand):
    """The registers of a vector such as {%r1, %r2}, or the one register."""
    return operand.strip("{}").split(",")


@dataclass
class Instruction:
    """Such as `add.ftz.f32 %f1, %f2, %f3`. Its first operand is mostly the destination.

    Subnormal numbers are kept, although CuPy compiles with `ftz`.
    """

    name: str
    modifiers: list[str]
    operands: list[str]
    line: int

    @cached_property
    def types(self):
        return [m for m in self.modifiers if re.fullmatch(r"[usbf](8|16|32|64)|pred", m)]

    @property
    def type(self):
        return self.types[-1]

    @property
    def bits(self):
        return 1 if self.type == "pred" else int(self.type[1:])

    def has(self, modifier):
        return modifier in self.modifiers

    def option(self, table):
        """The entry of `table` for whichever of its keys is among the modifiers."""
        return next((table[m] for m in self.modifiers if m in table), None)

    def read(self, operand, kind=None):
        kind = kind or self.type
        if kind == "pred":
            return f"({'!' * operand.startswith('!')}({c_name(operand.lstrip('!'))} & 1))"
        if kind[0] == "f":
            return f"F{kind[1:]}({c_name(operand)})"
        return f"({kind.replace('b', 'u')}){c_name(operand)}"

    def sources(self):
        """The three operands after the destination, or None for those that it lacks."""
        return [*map(self.read, self.operands[1:4]), None, None][:3]

    def write(self, value, kind=None, operand=None):
        kind, target = kind or self.type, c_name(operand or self.operands[0])
        if kind == "pred":
            return f"{target} = ({value}) & 1;"
        if kind[0] != "f":
            return f"{target} = ({kind.replace('b', 'u')})({value});"
        if self.has("sat"):
            value = f"__builtin_fmin(__builtin_fmax({value}, 0), 1)"
        return f"{target} = BITS{kind[1:]}({value});"

    def address(self, operand):
        base, _, offset = operand.strip("[]").partition("+")
        at = f"({c_name(base)} + {offset or 0}L)"
        return f"((u64)shared + (u32){at})" if self.has("shared") else at

    def to_c(self):
        if self.name in STATEMENTS:
            return STATEMENTS[self.name](self)
        if self.type[0] == "f":
            return f"float_operations[{self.bits // 64}]++; {self.write(_float_value(self))}"
        if self.has("sat"):
            raise KeyError("sat")
        if self.has("cc") or self.name in ("addc", "subc", "madc"):
            return _with_carry(self)
        if self.name in ("mul", "mad"):
            return _multiply(self)
        return self.write(_integer_value(self), "u32" if self.name in ("clz", "popc") else None)


# Memory


def _load(op):
    size, statements = op.bits // 8, []
    for i, register in enumerate(_elements(op.operands[0])):
        at = f"at + {i * size}"
        checked = UNCHECKED_SPACES.isdisjoint(op.modifiers)
        value = f"load({at}, {size}, {op.line})" if checked else f"*(u{op.bits} *)({at})"
        statements.append(op.write(value, op.type.replace("f", "u"), register))
    return f"{{ u64 at = {op.address(op.operands[1])}; {' '.join(statements)} }}"


def _store(op):
    size, statements = op.bits // 8, []
    for i, register in enumerate(_elements(op.operands[1])):
        at = f"{op.address(op.operands[0])} + {i * size}"
        if UNCHECKED_SPACES.isdisjoint(op.modifiers):
            statements.append(f"store({at}, {size}, {c_name(register)}, {op.line});")
        else:
            statements.append(f"*(u{op.bits} *)({at}) = {c_name(register)};")
    return " ".join(statements)


def _atomic(op):
    target, place, *values = op.operands if op.name == "atom" else ["_", *op.operands]
    old, given, size = op.read("old"), op.read(values[0]), op.bits // 8
    new = op.option(
        {name: f"{old} {sign} {given}" for name, sign in OPERATORS.items()}
        | {
            "exch": given,
            "cas": f"{old} == {given} ? {op.read(values[-1])} : {old}",
            "min": f"{old} < {given} ? {old} : {given}",
            "max": f"{old} > {given} ? {old} : {given}",
        }
    )
    return (
        f"{{ u64 at = {op.address(place)}, v_old = atomic_load(at, {size}, {op.line}), v_new; "
        f"{op.write(new, operand='new')} atomic_store(at, {size}, v_new); "
        f"{c_name(target)} = v_old; }}"
    )


def _convert_address(op):
    shift = f"{'-' if op.has('to') else '+'} (u64)shared" if op.has("shared") else ""
    return op.write(f"{c_name(op.operands[1])} {shift}")


# Registers


def _move(op):
    """It also packs a vector into one register, or unpacks one."""
    targets, sources = ([c_name(e) for e in _elements(operand)] for operand in op.operands)
    width = op.bits // max(len(targets), len(sources))
    if len(sources) > 1:
        parts = (f"(u64)(u{width}){source} << {i * width}" for i, source in enumerate(sources))
        return f"{targets[0]} = {' | '.join(parts)};"
    return " ".join(f"{target} = {sources[0]} >> {i * width};" for i, target in enumerate(targets))


def _convert(op):
    to, value = op.types[0], op.read(op.operands[1])
    if whole := op.option(TO_WHOLE):
        value = f"__builtin_{whole}({value})"
    if op.type[0] == "f" and to[0] != "f":
        value = f"to_integer({value}, {to[1:]}, {int(to[0] == 's')})"
    elif rounding := op.option(ROUNDINGS):
        value = f"rounded_to_{to}({rounding}, {value})"
    elif op.has("sat") and to[0] != "f":
        raise KeyError("sat")
    return op.write(value, to)


def _select(op):
    target, yes, no = map(c_name, op.operands[:3])
    return f"{target} = {op.read(op.operands[3], 'pred')} ? {yes} : {no};"


def _compare(op):
    (a, b, third), how = op.sources(), op.modifiers[0]
    if third or "|" in op.operands[0]:
        raise KeyError("a second predicate")
    unordered = f"__builtin_isunordered({a}, {b})"
    if how in ("nan", "num"):
        return op.write(unordered if how == "nan" else f"!{unordered}", "pred")
    test = f"{a} {COMPARISONS[how[:2]]} {b}"
    if op.type[0] == "f":
        test = f"{unordered} || {test}" if how.endswith("u") else f"!{unordered} && {test}"
    return op.write(test, "pred")


# Control, and threads that meet


def _call(op):
    """The result's place, if there is one, is passed before the parameters."""
    function = next(operand for operand in op.operands if operand[0] != "(")
    lists = "".join(operand for operand in op.operands if operand[0] == "(")
    places = ", ".join(f"(void *){c_name(name)}" for name in re.findall(r"\w+", lists))
    return f"{c_name(function)}((void *[]){{{places}}});"


def _barrier(op):
    return f"warp_sync({c_name(op.operands[0])}, {op.line});" if op.has("warp") else "block_sync();"


def _shuffle(op):
    target, _, flag = op.operands[0].partition("|")
    value, distance, limits, mask = map(c_name, op.operands[1:])
    source, is_valid = op.option(
        {
            "up": ("lane - by", "source >= bound"),
            "down": ("lane + by", "source <= bound"),
            "bfly": ("lane ^ by", "source <= bound"),
            "idx": ("(lane & segment) | (by & ~segment)", "source <= bound"),
        }
    )
    return (
        f"{{ int lane = special[0] & 31, by = {distance} & 31, segment = {limits} >> 8 & 31, "
        f"bound = (lane & segment) | ({limits} & 31 & ~segment), "
        f"source = {source}, valid = {is_valid}; "
        f"exchange({mask}, {value}, {op.line}); "
        f"{c_name(target)} = lane_value(valid ? source : lane, {op.line}); "
        f"{c_name(flag or '_')} = valid; }}"
    )


def _vote(op):
    vote, mask = op.read(op.operands[1], "pred"), c_name(op.operands[2])
    outcome = {"ballot": "ballot()", "any": "ballot() != 0"}[op.modifiers[1]]
    return f"exchange({mask}, {vote}, {op.line}); {op.write(outcome)}"


# Arithmetic


def _float_value(op):
    (a, b, c), suffix = op.sources(), "f" if op.bits == 32 else ""
    if rounding := op.option(ROUNDINGS):
        terms = {"add": (a, 1, b), "sub": (a, 1, f"-{b}"), "mul": (a, b, "-0."), "fma": (a, b, c)}
        return f"rounded_fma{op.bits}({rounding}, {', '.join(map(str, terms[op.name]))})"
    if op.name in FUNCTIONS and not op.has("NaN"):
        return f"__builtin_{FUNCTIONS[op.name]}{suffix}({', '.join(filter(None, (a, b, c)))})"
    values = {
        "neg": f"-{a}",
        "rcp": f"1 / {a}",
        "rsqrt": f"1 / __builtin_sqrt({a})",
        "copysign": f"__builtin_copysign{suffix}({b}, {a})",
    }
    return values.get(op.name) or f"{a} {OPERATORS[op.name]} {b}"


def _with_carry(op):
    (a, b, c), unsigned = op.sources(), f"(u{op.bits})"
    if op.name.startswith("mad"):
        a, b = f"((u128){a} * {b} >> {op.bits * op.has('hi')})", c
    sign = "-" if op.name.startswith("sub") else "+"
    carry_in = "carry" if op.name.endswith("c") else "0"
    carry_out = f"carry = sum >> {op.bits} & 1;" if op.has("cc") else ""
    total = f"(u128){unsigned}{a} {sign} {unsigned}{b} {sign} {carry_in}"
    return f"{{ u128 sum = {total}; {op.write('sum')} {carry_out} }}"


def _multiply(op):
    (a, b, _), wide = op.sources(), f"{op.type[0]}{2 * op.bits}"
    product, kind = op.option(
        {
            "lo": (f"(u64){a} * {b}", op.type),
            "hi": (f"(({wide}){a} * {b} >> {op.bits})", op.type),
            "wide": (f"({wide}){a} * {b}", wide),
        }
    )
    addend = op.read(op.operands[3], kind) if op.name == "mad" else 0
    return op.write(f"{product} + {addend}", kind)


def _integer_value(op):
    (a, b, c), bits = op.sources(), op.bits
    start, count = (op.read(operand, "u32") for operand in op.operands[-2:])
    field = f"((((u128)1 << {count}) - 1) << {start})"
    pair = f"((u64){b} << 32 | {a})"
    funnel = f"({count} & 31)" if op.has("wrap") else f"({count} > 32 ? 32 : {count})"
    values = {
        "min": f"{a} < {b} ? {a} : {b}",
        "max": f"{a} > {b} ? {a} : {b}",
        "abs": f"{a} < 0 ? -{a} : {a}",
        "neg": f"-{a}",
        "not": f"~{a}",
        "div": f"{b} ? {a} / {b} : -1",
        "rem": f"{b} ? {a} % {b} : -1",
        "shl": f"{count} < {bits} ? (u64){a} << {count} : 0",
        "shr": f"{count} < {bits} ? {a} >> {count} : {a} < 0 ? -1 : 0",
        "shf": f"{pair} << {funnel} >> 32" if op.has("l") else f"{pair} >> {funnel}",
        "bfi": f"({b} & ~{field}) | ((u128){a} << {start} & {field})",
        "bfe": f"({op.type[0]}64)((u64){a} << (64 - {start} - {count})) >> (64 - {count})",
        "prmt": f"permute_bytes({pair}, {c})",
        "popc": f"__builtin_popcountl({a})",
        "clz": f"{a} ? __builtin_clzl({a}) - {64 - bits} : {bits}",
    }
    return values.get(op.name) or f"{a} {OPERATORS[op.name]} {b}"


STATEMENTS = {
    "ld": _load,
    "st": _store,
    "atom": _atomic,
    "red": _atomic,
    "cvta": _convert_address,
    "mov": _move,
    "cvt": _convert,
    "selp": _select,
    "setp": _compare,
    "bra": lambda op: f"goto {c_name(op.operands[0])};",
    "call": _call,
    "ret": lambda _: "return;",
    "exit": lambda _: "return;",
    "trap": lambda op: f"trap({op.line});",
    "bar": _barrier,
    "barrier": _barrier,
    "membar": lambda _: "",
    "fence": lambda _: "",
    "shfl": _shuffle,
    "vote": _vote,
}
