"""Pickle's stack machine, with an allowlist in the place of its imports and its calls."""

import pickletools
import sys
from collections.abc import Callable
from typing import Any

from corundum.storage.pytorch import allowlist
from corundum.storage.pytorch.allowlist import key_of
from corundum.storage.pytorch.limits import Budget, RefusedError
from corundum.storage.streaming import Region

_LITERALS = frozenset(
    [
        *("INT", "BININT", "BININT1", "BININT2", "LONG", "LONG1", "LONG4", "FLOAT", "BINFLOAT", "NONE"),
        *("STRING", "BINSTRING", "SHORT_BINSTRING", "UNICODE", "BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8"),
        *("BINBYTES", "SHORT_BINBYTES", "BINBYTES8"),
    ]
)
_CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    "NEWTRUE": lambda: True,
    "NEWFALSE": lambda: False,
    "EMPTY_DICT": dict,
    "EMPTY_LIST": list,
    "EMPTY_SET": set,
    "EMPTY_TUPLE": tuple,
    **dict.fromkeys(["TUPLE", "TUPLE1", "TUPLE2", "TUPLE3"], lambda *items: items),
    "LIST": lambda *items: list(items),
    "DICT": lambda *items: _pairs(items),
    "FROZENSET": lambda *items: set(map(key_of, items)),
    "STACK_GLOBAL": allowlist.find_global,
}
"""Each takes the operands of an instruction, and gives its result."""


def read_pickle(stream: Region, budget: Budget, persistent: Callable[[Any], Any] | None = None) -> Any:
    """The value of the next pickle. `persistent` resolves its references to what lies outside it."""
    machine = _Interpreter(_CONSTRUCTORS | {"BINPERSID": persistent} if persistent else _CONSTRUCTORS, budget)
    for instruction, argument, _ in pickletools.genops(stream):  # type: ignore[arg-type]
        machine.run(instruction, argument)
    return machine.result


class _Interpreter:
    def __init__(self, constructors: dict[str, Callable[..., Any]], budget: Budget) -> None:
        self._constructors, self._budget = constructors, budget
        self._stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}
        self.result: Any = None

    def _operands(self, instruction: pickletools.OpcodeInfo) -> list[Any]:
        taken = instruction.stack_before
        if pickletools.markobject in taken:
            start = self._marks.pop() - taken.index(pickletools.markobject)
        else:
            start = len(self._stack) - len(taken)
        if start < 0:
            raise ValueError(f"the pickle's {instruction.name} has no operand")
        operands, self._stack[start:] = self._stack[start:], []
        return operands

    def run(self, instruction: pickletools.OpcodeInfo, argument: Any) -> None:
        name, operands, push = instruction.name, self._operands(instruction), self._stack.append
        match name, operands:
            case _ if name in _LITERALS:
                push(argument)
            case _ if name in self._constructors:
                push(self._constructors[name](*operands))
            case "PUT" | "BINPUT" | "LONG_BINPUT", _:
                self._memo[argument] = self._stack[-1]
            case "MEMOIZE", [value]:
                push(self._memo.setdefault(len(self._memo), value))
            case "GET" | "BINGET" | "LONG_BINGET", _:
                push(self._memo[argument])
            case "BYTEARRAY8", _:
                push(bytes(argument))
            case "MARK", _:
                self._marks.append(len(self._stack))
            case "GLOBAL", _:
                push(allowlist.find_global(*argument.split(" ", 1)))
            case "REDUCE" | "NEWOBJ", [function, arguments]:
                self._budget.work(_items_in(arguments) + sum(map(_items_in, allowlist.sequence(arguments))))
                push(allowlist.call(function, arguments))
                self._budget.spend(sys.getsizeof(self._stack[-1]))  # A few bytes can ask for another copy of anything.
            case "APPEND" | "APPENDS", [list() as target, *items]:
                target.extend(items)
                push(target)
            case "SETITEM" | "SETITEMS", [dict() as target, *items]:
                target.update(_pairs(items))
                push(target)
            case "ADDITEMS", [set() as target, *items]:
                target.update(map(key_of, items))
                push(target)
            case "BUILD", [target, state]:
                allowlist.build(target, state)
                push(target)
            case "STOP", [value]:
                self.result = value
            case "PROTO" | "FRAME", _:
                pass
            case "INST", _:
                raise RefusedError(f"it holds an instance of {argument.replace(' ', '.')[:200]!r}")
            case _:
                raise ValueError(f"the pickle has a {name} that no tensor or plain container needs")


def _items_in(value: Any) -> int:
    return len(value) if isinstance(value, list | tuple | dict) else 0


def _pairs(items: Any) -> dict[Any, Any]:
    return dict(zip(map(key_of, items[::2]), items[1::2], strict=True))
