"""A key that changes when a user's function does.

It covers the function's code, and the values and helpers that the code names. Installed libraries
count by name alone, and files that the function reads do not count.
"""

import functools
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from enum import Enum
from numbers import Number
from pathlib import Path, PurePath
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

PLAIN = (type(None), Number, str, bytes, PurePath, Enum, np.generic, range, slice)


def fingerprint(function: Any) -> str:
    """A digest that is the same in every process which defines `function` alike."""
    digest = hashlib.sha256()
    for part in _Walk(function).parts(function):
        digest.update(part.encode(errors="backslashreplace") + b"\0")
    return digest.hexdigest()[:24]


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that some code names, in its inner functions too."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class _Walk:
    """Describes a value in text, and then whatever it refers to."""

    def __init__(self, function: Any) -> None:
        self.home = getattr(function, "__module__", None)
        self.seen: dict[int, Any] = {}
        self.libraries = [sysconfig.get_path("stdlib"), *site.getsitepackages()]
        self.libraries.append(site.getusersitepackages())

    def is_users(self, module: str | None) -> bool:
        """Whether a module is the segmenter's own, a notebook, or a file that is not installed."""
        if not module or module.partition(".")[0] in ("gpuhet", *sys.builtin_module_names):
            return False
        file = getattr(sys.modules.get(module), "__file__", None)
        installed = file and any(Path(file).is_relative_to(folder) for folder in self.libraries)
        return module == self.home or not installed

    def parts(self, value: Any, names: tuple[str, ...] = ()) -> Iterator[str]:
        """`names` are the attributes that may be asked of `value`, if it is a module."""
        yield type(value).__qualname__
        if isinstance(value, PLAIN):
            yield repr(value)
        elif isinstance(value, np.ndarray) and not value.dtype.hasobject:
            yield f"{value.dtype} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
        elif isinstance(value, tuple):
            for item in value:
                yield from self.parts(item, names)
        elif isinstance(value, set | frozenset):
            yield from sorted("".join(self.parts(item)) for item in value)
        elif isinstance(value, ModuleType):
            yield value.__name__
            if self.is_users(value.__name__):
                for name in names:
                    if name in vars(value):
                        yield from self.parts(
                            vars(value)[name], tuple(n for n in names if n != name)
                        )
        elif id(value) not in self.seen:
            self.seen[id(value)] = value
            if isinstance(value, FunctionType) and self.is_users(value.__module__):
                names = tuple(dict.fromkeys(_names(value.__code__)))
            yield from self.parts(self.contents(value, names), names)

    def contents(self, value: Any, names: tuple[str, ...]) -> tuple[Any, ...]:
        """What an object's behaviour follows from."""
        match value:
            case list():
                return tuple(value)
            case Mapping():
                return tuple(value.items())
            case CodeType():
                return value.co_code, value.co_consts, value.co_names
            case functools.partial():
                return value.func, value.args, value.keywords
            case MethodType():
                return value.__func__, value.__self__
            case staticmethod() | classmethod():
                return (value.__func__,)
            case property():
                return (value.fget,)
            case FunctionType() if self.is_users(value.__module__):
                used = [value.__globals__[name] for name in names if name in value.__globals__]
                for cell in value.__closure__ or ():
                    with suppress(ValueError):  # a variable that has no value yet
                        used.append(cell.cell_contents)
                inner = getattr(value, "__wrapped__", None)
                return value.__code__, value.__defaults__, value.__kwdefaults__, inner, *used
            case type() if self.is_users(value.__module__):
                members = vars(value).items()
                return *value.__bases__, *(m for n, m in members if callable(m) or n[:2] != "__")
            case type() | FunctionType():
                return value.__module__, value.__qualname__
        slots = (name for name in getattr(type(value), "__slots__", ()) if name[:2] != "__")
        attributes = {name: getattr(value, name, None) for name in slots}
        attributes |= getattr(value, "__dict__", {})
        if not self.is_users(type(value).__module__):  # such as a model: its options, not its parts
            attributes = {
                name: item
                for name, item in attributes.items()
                if isinstance(item, PLAIN) or name == "__wrapped__"
            }
        return type(value), getattr(value, "__name__", None), *attributes.items()
