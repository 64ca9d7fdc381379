"""Fused operations as a GPU thread runs them: on a few neighbouring elements, at a row and a column."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Protocol

from corundum.backends.common.fused_ops import COUNTER, FusedOps, Operation
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cuda.runtime.launch import KernelArguments
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.threads import VECTOR_BYTES, Threads
from corundum.backends.dsl.value import Index, Register, join
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import DType
from corundum.ir.primitive import Kind

MOST_LANES = VECTOR_BYTES // 2
VECTORED_ELEMENTS = 1024
"""Below this, there are threads enough for each to take one element."""


class Access(NamedTuple):
    """How a view is read or written. The lanes of a vector are neighbours along the columns."""

    rows: StridedIndex
    columns: StridedIndex
    aligned: bool
    """The lanes lie side by side, and every vector starts on a multiple of its size."""

    @classmethod
    def of(cls, view: BufferView, rows: Sequence[int], columns: Sequence[int], lanes: int) -> "Access":
        down, across = StridedIndex.along(view, rows), StridedIndex.along(view, columns)
        starts = (view.offset, *down.strides, *across.strides[:-1])
        return cls(down, across, across.strides[-1] == 1 and not any(start % lanes for start in starts))

    def offset(self, row: Index, column: Index) -> Any:
        return self.rows.offset(row) + self.columns.offset(column)

    def load(self, base: Pointer | Register, offset: Index, lanes: int) -> Register:
        """A base that is a number, not a pointer, yields its own offset."""
        step = self.columns.strides[-1]
        if isinstance(base, Register):
            return join([base + offset + lane * step for lane in range(lanes if step else 1)])
        if self.aligned or not step:
            return base.load(offset, lanes, step)
        return join([base.load(offset + lane * step) for lane in range(lanes)])

    def store(self, base: Pointer, offset: Index, vector: Register) -> None:
        for lane, part in enumerate([vector] if self.aligned else vector.split()):
            base.store(offset + lane * self.columns.strides[-1], part)


class Producer(Protocol):
    """A main operation, such as pooling, that gathers its results inside the fused kernel: a frozen dataclass."""

    def __hash__(self) -> int: ...
    def accumulators(
        self, k: Threads, args: KernelArguments, row: Register, column: Register, lanes: int
    ) -> Sequence[Register]: ...


@dataclass(frozen=True)
class Epilogue:
    """Its arguments are `loads` and `stores`, and those of its producer. Registers are numbered as in `FusedOps`."""

    producer: Producer | None
    accumulators: tuple[DType, ...]
    loads: tuple[Access, ...]
    operations: tuple[Operation, ...]
    stores: tuple[tuple[int, Access], ...]
    lanes: int

    @classmethod
    def of(
        cls, fused: FusedOps, rows: Sequence[int], columns: Sequence[int], lanes: int, producer: Producer | None = None
    ) -> tuple["Epilogue", dict[str, Any]]:
        loads = tuple(Access.of(view, rows, columns, lanes) for view in fused.loads)
        stores = tuple((register, Access.of(view, rows, columns, lanes)) for register, view in fused.stores)
        bases = [view.offset if view.buffer is COUNTER else view for view in fused.loads]
        return cls(producer, fused.accumulators, loads, fused.operations, stores, lanes), {
            "loads": bases,
            "stores": fused.written,
        }

    @property
    def numbered(self) -> dict[int, Operation]:
        return dict(enumerate(self.operations, len(self.accumulators) + len(self.loads)))

    def evaluate(self, known: dict[int, Register]) -> dict[int, Register]:
        """Add all that follows from the `known` registers without a reduction. LLVM drops what is not used."""
        for register, operation in self.numbered.items():
            ready = register not in known and all(argument in known for argument in operation.arguments)
            if ready and operation.primitive.kind is not Kind.REDUCTION:
                known[register] = operation.apply(known)  # type: ignore[arg-type]
        return known

    def read(self, k: Threads, args: KernelArguments, row: Register, column: Register) -> dict[int, Register]:
        """The accumulators and the loads."""
        found = self.producer.accumulators(k, args, row, column, self.lanes) if self.producer else ()
        accumulators = (accumulator.astype(dtype) for accumulator, dtype in zip(found, self.accumulators, strict=True))
        pairs = zip(args.loads, self.loads, strict=True)
        return dict(
            enumerate([*accumulators, *(at.load(base, at.offset(row, column), self.lanes) for base, at in pairs)])
        )

    def write(
        self, args: KernelArguments, registers: dict[int, Register], row: Index, column: Index, lanes: int
    ) -> None:
        """Store those of these registers that are to be stored."""
        for base, (register, access) in zip(args.stores, self.stores, strict=True):
            if register in registers:
                access.store(base, access.offset(row, column), registers[register].broadcast(lanes))


def lanes_for(fused: FusedOps, columns: Sequence[int]) -> int:
    """As many lanes as fill a load of the narrowest float, and divide every view's innermost run of columns."""
    if prod(fused.shape) < VECTORED_ELEMENTS:
        return 1
    count = prod(fused.shape[axis] for axis in columns)
    runs = [count, *(length for view in fused.views for length in StridedIndex.along(view, columns).lengths[-1:])]
    lanes = MOST_LANES if any(view.spec.dtype.itemsize == 2 for view in fused.views) else MOST_LANES // 2
    while any(run % lanes for run in runs):
        lanes //= 2
    return lanes
