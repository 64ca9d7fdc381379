"""How a kernel gets its arguments.

Every argument is `slots[i] + offset`. The slots change from run to run (the arena, each input, each result) and the
offsets are fixed with the program, so that nothing in machine code depends on addresses, or on sizes passed this way.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from types import SimpleNamespace
from typing import Any, Protocol, TypeAlias

from corundum.backends.dsl.kernel import Code, Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import SizeRegister
from corundum.compiler.plan import BufferView, Movable, Slot
from corundum.ir.dtypes import int64, uint8
from corundum.ir.symbolic.evaluation import fill

Argument: TypeAlias = BufferView | int | Code
Arguments: TypeAlias = Mapping[str, Any]
"""Each is an argument, or a list of them."""
KernelArguments: TypeAlias = SimpleNamespace
"""A launch's arguments by name, inside its kernel: a pointer for a view, a register for a number or a routine.

It also has `round` and `chunk`, which say what to compute; `scratch`, this thread's own memory; and `fault`.
"""


class Chunked(Protocol):
    """The description of a kernel whose work is cut into chunks: a frozen dataclass."""

    def __hash__(self) -> int: ...
    def emit(self, k: Kernel, given: KernelArguments) -> None: ...


@dataclass(frozen=True)
class Entry:
    """A kernel, with the names and dtypes of its arguments. Those called `holes` fill the holes in its description."""

    kernel: Chunked
    signature: tuple[tuple[str, Any], ...]

    @cached_property
    def _hash(self) -> int:
        return hash((self.kernel, self.signature))

    def __hash__(self) -> int:
        return self._hash  # A description is a deep tree, and many launches share one.

    def emit(self, k: Kernel) -> None:
        first, second, round_, chunk, scratch = k.parameters(5)
        slots, table, words = Pointer.at(first, int64), Pointer.at(second, int64), count()

        def read(kind: Any) -> Any:
            if isinstance(kind, tuple):
                return [read(each) for each in kind]
            word = slots.load(table.load(next(words))) + table.load(next(words))
            return word if kind is None else Pointer.at(word, kind)

        named = {name: read(kind) for name, kind in self.signature}
        own = {"round": round_, "chunk": chunk, "scratch": Pointer.at(scratch, uint8), "fault": slots + int(Slot.FAULT)}
        sizes = [SizeRegister(k, int64, 1, size.text) for size in named.get("holes", ())]
        fill(self.kernel, sizes).emit(k, KernelArguments(**own, **named))
        k.drain()


@dataclass(frozen=True)
class Launch(Movable):
    entry: Entry
    arguments: Arguments
    rounds: int
    """How many times all the chunks run. Each round sees what the earlier ones wrote."""

    @classmethod
    def of(cls, kernel: Chunked, arguments: Arguments, rounds: int = 1) -> "Launch":
        signature = tuple([(name, _kind(argument)) for name, argument in arguments.items()])
        return cls(Entry(kernel, signature), arguments, rounds)

    @property
    def kernel(self) -> Chunked:
        return self.entry.kernel

    def with_views(self, renamed: Callable[[BufferView], BufferView]) -> "Launch":
        return Launch(self.entry, {name: _moved(each, renamed) for name, each in self.arguments.items()}, self.rounds)

    def flat(self) -> Iterator[Argument]:
        for argument in self.arguments.values():
            yield from argument if type(argument) is list else [argument]


def _kind(argument: Any) -> Any:
    if type(argument) is list:
        return tuple(map(_kind, argument))
    return argument.spec.dtype if type(argument) is BufferView else None


def _moved(argument: Any, renamed: Callable[[BufferView], BufferView]) -> Any:
    if type(argument) is list:
        return [_moved(each, renamed) for each in argument]
    return renamed(argument) if type(argument) is BufferView else argument
