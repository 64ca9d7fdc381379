"""What a function's code can refer to, read from its bytecode."""

import dis
import sys
from functools import lru_cache
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from corundum.libraries import package_of

_GLOBAL_ACCESS = frozenset(["LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"])
_REFLECTION = frozenset(["getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"])


class ReferencedNames(NamedTuple):
    names: tuple[str, ...]
    """Whatever could name an attribute: the names in the code, and its strings."""
    data: tuple[str, ...]
    """Those of the names that are used in another way than to call a method."""
    globals: tuple[str, ...]
    reflects: bool
    """It may read attributes whose names it does not hold."""


@lru_cache(maxsize=4096)
def referenced_names(code: CodeType) -> ReferencedNames:
    """Those of `code`, and of the functions and comprehensions inside it."""
    instructions = [each for each in dis.get_instructions(code) if each.opcode in dis.hasname]
    names = [each.argval for each in instructions]
    found = [each.argval for each in instructions if each.opname in _GLOBAL_ACCESS]
    data = [each.argval for each in instructions if each.opname not in _GLOBAL_ACCESS and not _loads_method(each)]
    reflects = not _REFLECTION.isdisjoint(names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = referenced_names(constant)
            names += inner.names
            data += inner.data
            found += inner.globals
            reflects |= inner.reflects
        else:
            parts = constant if isinstance(constant, tuple) else (constant,)
            data += [part for part in parts if isinstance(part, str) and part.isidentifier()]
    return ReferencedNames(_once_each(names + data), _once_each(data), _once_each(found), reflects)


def _loads_method(instruction: dis.Instruction) -> bool:
    if sys.version_info >= (3, 12):
        return instruction.opname == "LOAD_ATTR" and bool((instruction.arg or 0) & 1)
    return instruction.opname == "LOAD_METHOD"


def _once_each(names: list[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))


def is_foreign(function: FunctionType) -> bool:
    """Whether it comes from an installed package, and from a module that has imported nothing of ours."""
    if {"site-packages", "dist-packages"}.isdisjoint(PurePath(function.__code__.co_filename).parts):
        return False
    named = [x for x in list(function.__globals__.values()) if issubclass(type(x), ModuleType | FunctionType | type)]
    return all(package_of(x.__name__ if isinstance(x, ModuleType) else x.__module__) != "corundum" for x in named)
