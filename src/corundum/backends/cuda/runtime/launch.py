"""What an instruction launches: a generated kernel with its arguments, or a call to one of NVIDIA's libraries."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol, TypeAlias

from corundum.backends.cuda.runtime.device import Device
from corundum.backends.dsl.threads import Threads
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import DType, Number, int64
from corundum.ir.errors import DeviceError
from corundum.ir.spec import Order

KernelArguments: TypeAlias = SimpleNamespace
"""A launch's arguments by name, inside its kernel: a pointer for a view, and a register for a number. And `fault`."""


class ThreadKernel(Protocol):
    """The description of what each thread does: a frozen dataclass."""

    def __hash__(self) -> int: ...
    def emit(self, k: Threads, given: KernelArguments) -> None: ...


@dataclass(frozen=True)
class Entry:
    """A kernel, with the names and dtypes of its arguments.

    Its first word is the device's fault flag, or null. Once a check has failed, kernels return at once: so a graph that
    is already running changes no state. Then each member has a word for the first of its blocks, and its arguments.
    """

    kernel: ThreadKernel
    signature: tuple[tuple[str, Any], ...]
    huge: bool = False
    """Whether it counts to 2**31 or beyond. If not, it divides in 32 bits, which is several times as fast."""
    members: int = 1
    """How many sets of arguments share the launch."""

    def emit(self, k: Threads) -> None:
        width = 1 + sum(len(kind) if isinstance(kind, tuple) else 1 for _, kind in self.signature)
        k.huge, k.words, fault, member = self.huge, 1 + self.members * width, k.word(0, int64), k.index(0)
        for bit in reversed(range((self.members - 1).bit_length())):  # Bisect for the member that has this block.
            later = (member + 2**bit).minimum(self.members - 1)
            member = (k.word(1 + later * width) <= k.block).select(later, member)
        words = (1 + member * width + number for number in range(width))
        k.block -= k.word(next(words))

        def read(kind: Any) -> Any:
            return [read(each) for each in kind] if isinstance(kind, tuple) else k.word(next(words), kind)

        given = KernelArguments(fault=fault, **{name: read(kind) for name, kind in self.signature})
        with k.when(k.word(0) != 0), k.when(fault.load() != 0):
            k.leave()
        self.kernel.emit(k, given)


class Launch(NamedTuple):
    kernel: ThreadKernel
    arguments: Mapping[str, Any]
    """Each is a view or a number, or a list of those."""
    blocks: int
    huge: bool = False
    companions: tuple["Launch", ...] = ()
    """Launches of the same kernel, whose blocks follow this one's."""

    @property
    def all_blocks(self) -> int:
        return self.blocks + sum(launch.blocks for launch in self.companions)

    @property
    def entry(self) -> Entry:
        def kind(argument: Any) -> Any:
            if isinstance(argument, list):
                return tuple(map(kind, argument))
            return argument.spec.dtype if isinstance(argument, BufferView) else None

        signature = tuple((name, kind(argument)) for name, argument in self.arguments.items())
        return Entry(self.kernel, signature, self.huge, 1 + len(self.companions))

    def flat(self) -> Iterator[BufferView | int]:
        """The words that follow the fault flag."""
        first = 0
        for launch in (self, *self.companions):
            yield first
            for argument in launch.arguments.values():
                yield from argument if isinstance(argument, list) else [argument]
            first += launch.blocks


class Prepared(Protocol):
    @property
    def workspace(self) -> int:
        """The bytes of scratch memory that it needs."""

    def enqueue(self, addresses: Sequence[int], workspace: int, stream: int) -> None:
        """Takes the address of each view that its instruction reads, then writes. The stream may be capturing."""


class UnsupportedCallError(DeviceError):
    """The library works, but has no algorithm for this call on this GPU."""


class LibraryCall(Protocol):
    """The description of a library call, without addresses: a frozen dataclass."""

    def __hash__(self) -> int: ...
    def prepare(self, device: Device) -> Prepared: ...


class InstructionSink(Protocol):
    """What a library's lowering may add to a plan. Every buffer starts on `ALIGNMENT` bytes."""

    device: str
    tf32: bool

    def new(self, shape: Sequence[int], dtype: DType, order: Order | None = None) -> BufferView: ...
    def can_call(self, call: LibraryCall) -> bool: ...
    def call(
        self, label: str, call: LibraryCall, reads: Sequence[BufferView], writes: Sequence[BufferView], flops: int = 0
    ) -> None: ...
    def copy(self, source: BufferView, destination: BufferView) -> None: ...
    def fill(self, destination: BufferView, number: Number) -> None: ...
    def converted(self, view: BufferView, dtype: DType, order: Order | None = None) -> BufferView: ...
