"""How a kernel gets its arguments.

Every argument is `slots[i] + offset`. The slots change from run to run (the arena, each input, each result) and the
offsets are fixed with the program, so that nothing in machine code depends on addresses, or on sizes passed this way.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol, TypeAlias

from corundum.backends.dsl.kernel import Code, Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import SizeRegister
from corundum.compiler.plan import BufferView, Slot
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


class Launch(NamedTuple):
    kernel: Chunked
    arguments: Arguments
    rounds: int = 1
    """How many times all the chunks run. Each round sees what the earlier ones wrote."""

    @property
    def entry(self) -> Entry:
        def kind(argument: Any) -> Any:
            if isinstance(argument, list):
                return tuple(map(kind, argument))
            return argument.spec.dtype if isinstance(argument, BufferView) else None

        return Entry(self.kernel, tuple((name, kind(argument)) for name, argument in self.arguments.items()))

    def flat(self) -> Iterator[Argument]:
        for argument in self.arguments.values():
            yield from argument if isinstance(argument, list) else [argument]
