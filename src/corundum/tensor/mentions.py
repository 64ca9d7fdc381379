"""What a function's code can refer to, read from its bytecode."""

import dis
import sys
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

_GLOBAL_ACCESS = frozenset(["LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"])
_REFLECTION = frozenset(["getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"])
_LIBRARIES = frozenset([*sys.stdlib_module_names, "corundum", "numpy", "ml_dtypes"]) - {"__main__"}


class Mentions(NamedTuple):
    names: tuple[str, ...]
    """Whatever could name an attribute: the names in the code, and its strings."""
    globals: tuple[str, ...]
    reflects: bool
    """It may read attributes whose names it does not hold."""


@lru_cache(maxsize=4096)
def mentions(code: CodeType) -> Mentions:
    """Those of `code`, and of the functions and comprehensions inside it."""
    names = [*code.co_names]
    found = [each.argval for each in dis.get_instructions(code) if each.opname in _GLOBAL_ACCESS]
    reflects = not _REFLECTION.isdisjoint(names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = mentions(constant)
            names += inner.names
            found += inner.globals
            reflects |= inner.reflects
        else:
            parts = constant if isinstance(constant, tuple) else (constant,)
            names += [part for part in parts if isinstance(part, str) and part.isidentifier()]
    return Mentions(tuple(dict.fromkeys(names)), tuple(dict.fromkeys(found)), reflects)


def package_of(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def is_library(module: object) -> bool:
    """Whether the module of this name is trusted to keep no state of the user's in its globals and classes."""
    return package_of(module) in _LIBRARIES
