"""What a function's code can refer to, read from its bytecode."""

import dis
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from pathlib import PurePath
from types import CodeType
from typing import NamedTuple

_GLOBAL_ACCESS = frozenset(["LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"])
_REFLECTION = frozenset(["getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple"])
_METADATA = frozenset(["shape", "ndim", "size", "dtype", "itemsize", "nbytes"])
_DOTTED, _FIELD = re.compile(r"[\w.]+"), re.compile(r"\{\w*\.([\w.]+)")


class ReferencedNames(NamedTuple):
    names: tuple[str, ...]
    """Whatever could name an attribute: the names in the code, and its strings."""
    data: tuple[str, ...]
    """Those of the names that are used in another way than to call a method."""
    globals: tuple[str, ...]
    imports: tuple[str, ...]
    """The modules of its `import` statements. A relative name begins with dots."""
    reflects: bool
    """It may read attributes whose names it does not hold."""
    codes: tuple[CodeType, ...]
    """The code itself, and all that is nested in it."""


@lru_cache(maxsize=4096)
def referenced_names(code: CodeType) -> ReferencedNames:
    """Those of `code`, and of the functions and comprehensions inside it."""
    every = _instructions(code)
    instructions = [each for each in every if each.opcode in dis.hasname]
    names = [each.argval for each in instructions]
    found = [each.argval for each in instructions if each.opname in _GLOBAL_ACCESS]
    data = [each.argval for each in instructions if each.opname not in _GLOBAL_ACCESS and not _loads_method(each)]
    # An import's level is loaded two instructions before it.
    imports = ["." * every[i - 2].argval + each.argval for i, each in enumerate(every) if each.opname == "IMPORT_NAME"]
    reflects, codes = not _REFLECTION.isdisjoint(names), [code]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            inner = referenced_names(constant)
            names += inner.names
            data += inner.data
            found += inner.globals
            imports += inner.imports
            reflects |= inner.reflects
            codes += inner.codes
        else:
            data += _identifiers(constant)
    return ReferencedNames(_once(names + data), _once(data), _once(found), _once(imports), reflects, tuple(codes))


@lru_cache(maxsize=4096)
def loaded_names(code: CodeType) -> Mapping[str, int]:
    """The attributes and outer variables that `code` itself loads for more than a shape or a length, with a line."""
    instructions, lines = _instructions(code), dict[str, int]()
    for position, each in enumerate(instructions):
        if each.opname.startswith(("LOAD_", "IMPORT_FROM")) and not each.opname.startswith("LOAD_FAST"):
            line = each.positions and each.positions.lineno
            if not _reads_metadata(instructions, position):
                for name in _identifiers(each.argval):
                    lines.setdefault(name, line or code.co_firstlineno)
    return lines


@lru_cache(maxsize=4096)
def passed_globals(code: CodeType) -> Mapping[tuple[str, ...], int]:
    """The globals and their attributes, as in `time.time`, that `code` loads without calling them, with a line."""
    instructions = [each for each in _instructions(code) if each.opname != "PUSH_NULL"]
    callees = {_start(each) for each in instructions if each.opname.startswith("CALL")}
    found = {}
    for position, each in enumerate(instructions):
        if each.opname == "LOAD_GLOBAL" and _start(each) not in callees:
            attributes = takewhile(lambda later: later.opname == "LOAD_ATTR", instructions[position + 1 :])
            found[each.argval, *(later.argval for later in attributes)] = _start(each)[0] or code.co_firstlineno
    return found


def _start(instruction: dis.Instruction) -> tuple[int | None, int | None]:
    where = instruction.positions or dis.Positions()
    return where.lineno, where.col_offset


def is_installed(code: CodeType) -> bool:
    """Whether it comes from an installed package, as opposed to the user's own files."""
    return not {"site-packages", "dist-packages"}.isdisjoint(PurePath(code.co_filename).parts)


def _instructions(code: CodeType) -> list[dis.Instruction]:
    return [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]


def _reads_metadata(instructions: Sequence[dis.Instruction], position: int) -> bool:
    """Whether what is loaded here is `x` in `x.shape` or in `len(x)`."""
    following = instructions[position + 1]
    if following.opname == "LOAD_ATTR":
        return following.argval in _METADATA
    while position and instructions[position].opname == "LOAD_ATTR":
        position -= 1
    callee = instructions[position - 1]
    return following.opname in ("PRECALL", "CALL") and (callee.opname, callee.argval) == ("LOAD_GLOBAL", "len")


def _loads_method(instruction: dis.Instruction) -> bool:
    if sys.version_info >= (3, 12):
        return instruction.opname in ("LOAD_ATTR", "LOAD_SUPER_ATTR") and bool((instruction.arg or 0) & 1)
    return instruction.opname == "LOAD_METHOD"


def _identifiers(constant: object) -> list[str]:
    """The attributes that a constant may name, as for `getattr`, `attrgetter` or `str.format`."""
    parts = constant if isinstance(constant, tuple | frozenset) else (constant,)
    texts = [part for part in parts if isinstance(part, str)]
    fields = [field for text in texts for field in _FIELD.findall(text)] + list(filter(_DOTTED.fullmatch, texts))
    return [name for field in fields for name in field.split(".") if name.isidentifier()]


def _once(names: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(names))
