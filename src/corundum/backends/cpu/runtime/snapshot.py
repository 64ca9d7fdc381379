"""For guards: whether many dicts still hold the very same values.

A large model has thousands of attributes, which have left the caches between two calls. Python would fetch each value
to count a reference to it. Machine code compares the addresses alone.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

from corundum.backends.cpu.runtime.builtin import Builtin
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.ir.dtypes import int32, int64

_END = object()
_AHEAD = 4
"""How many dicts ahead it prefetches."""


@dataclass(frozen=True)
class _Matches(Builtin):
    """No dict holds `_END`, so it stops at the first difference within bounds."""

    imports = "PyDict_Next", "PyTuple_GetItem", "PyTuple_Size"

    def body(self, k: Kernel, arguments: Pointer, call: Callable[..., Register]) -> Index:
        dicts, values = arguments.load(0), arguments.load(1)
        count, end = call("PyTuple_Size", dicts), call("PyTuple_GetItem", values, call("PyTuple_Size", values) - 1)
        cursor, found = (Pointer(k, int64, k.reserve("i64")) for _ in range(2))
        seen, same = k.variable(0), k.variable(1)
        with k.loop(count) as number, k.when(same.value != 0):
            Pointer.at(call("PyTuple_GetItem", dicts, (number + _AHEAD).minimum(count - 1)), int64).prefetch()
            table = call("PyTuple_GetItem", dicts, number)
            cursor.store(0, k.index(0))
            with k.repeat() as items:
                has_next = call("PyDict_Next", table, cursor, 0, found).astype(int32) != 0
                expected = call("PyTuple_GetItem", values, seen.value)
                seen.value += 1
                same.value = (has_next.select(found.load(), end) == expected).astype(int64)
                items.until((same.value == 0) | (expected == end))
        return same.value


@cache
def comparer() -> Callable[[tuple[dict[str, Any], ...], tuple[Any, ...]], int]:
    """A function that tells whether some dicts, one at least, are as in their `snapshot`."""
    return _Matches().load()


def snapshot(dicts: Iterable[dict[str, Any]]) -> tuple[Any, ...]:
    values: list[Any] = []
    for each in dicts:
        values += each.values()
        values.append(_END)
    return tuple(values)
