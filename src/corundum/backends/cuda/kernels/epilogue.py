"""A fused chain as a thread runs it: on a few neighbouring elements, at a row and a column."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple, Protocol

from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.threads import VECTOR_BYTES, Threads
from corundum.backends.codegen.value import Index, Register, join
from corundum.backends.common.fused_ops import COUNTER, FusedOps, Operation
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cuda.runtime.launch import Given
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import DType
from corundum.ir.primitive import Kind

MOST_LANES = VECTOR_BYTES // 2
VECTORED_ELEMENTS = 1024
"""Below this, there are threads enough for each to take one element."""


class Access(NamedTuple):
    """How a place is read or written. The lanes of a vector are neighbours along the columns."""

    rows: StridedIndex
    columns: StridedIndex
    aligned: bool
    """The lanes lie side by side, and every vector starts on a multiple of its size."""

    @classmethod
    def of(cls, place: BufferView, rows: Sequence[int], columns: Sequence[int], lanes: int) -> "Access":
        down, across = StridedIndex.along(place, rows), StridedIndex.along(place, columns)
        starts = (place.offset, *down.strides, *across.strides[:-1])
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


class Source(Protocol):
    """Gathers the seeds of a chain whose columns are its channels: a frozen dataclass."""

    def __hash__(self) -> int: ...
    def seeds(self, k: Threads, given: Given, row: Register, column: Register, lanes: int) -> Sequence[Register]: ...


@dataclass(frozen=True)
class Epilogue:
    """Its arguments are `loads` and `stores`, and those of its source. Registers are numbered as in `FusedOps`."""

    source: Source | None
    seeds: tuple[DType, ...]
    loads: tuple[Access, ...]
    operations: tuple[Operation, ...]
    stores: tuple[tuple[int, Access], ...]
    lanes: int

    @classmethod
    def of(
        cls, chain: FusedOps, rows: Sequence[int], columns: Sequence[int], lanes: int, source: Source | None = None
    ) -> tuple["Epilogue", dict[str, Any]]:
        loads = tuple(Access.of(place, rows, columns, lanes) for place in chain.loads)
        stores = tuple((register, Access.of(place, rows, columns, lanes)) for register, place in chain.stores)
        given = [place.offset if place.buffer is COUNTER else place for place in chain.loads]
        return cls(source, chain.seeds, loads, chain.operations, stores, lanes), {
            "loads": given,
            "stores": chain.written,
        }

    @property
    def numbered(self) -> dict[int, Operation]:
        return dict(enumerate(self.operations, len(self.seeds) + len(self.loads)))

    def evaluate(self, known: dict[int, Register]) -> dict[int, Register]:
        """Add all that follows from the `known` registers without a reduction. LLVM drops what is not used."""
        for register, operation in self.numbered.items():
            ready = register not in known and all(argument in known for argument in operation.arguments)
            if ready and operation.primitive.kind is not Kind.REDUCTION:
                known[register] = operation.apply(known)  # type: ignore[arg-type]
        return known

    def read(self, k: Threads, given: Given, row: Register, column: Register) -> dict[int, Register]:
        """The seeds and the loads."""
        found = self.source.seeds(k, given, row, column, self.lanes) if self.source else ()
        seeds = (seed.astype(dtype) for seed, dtype in zip(found, self.seeds, strict=True))
        pairs = zip(given.loads, self.loads, strict=True)
        return dict(enumerate([*seeds, *(at.load(base, at.offset(row, column), self.lanes) for base, at in pairs)]))

    def write(self, given: Given, registers: dict[int, Register], row: Index, column: Index, lanes: int) -> None:
        """Store those of these registers that are to be stored."""
        for base, (register, access) in zip(given.stores, self.stores, strict=True):
            if register in registers:
                access.store(base, access.offset(row, column), registers[register].broadcast(lanes))


def lanes_for(chain: FusedOps, columns: Sequence[int]) -> int:
    """As many as fill a load of the chain's narrowest float, and divide every place's innermost run of columns."""
    if prod(chain.shape) < VECTORED_ELEMENTS:
        return 1
    count = prod(chain.shape[axis] for axis in columns)
    runs = [count, *(length for place in chain.views for length in StridedIndex.along(place, columns).lengths[-1:])]
    lanes = MOST_LANES if any(place.spec.dtype.itemsize == 2 for place in chain.views) else MOST_LANES // 2
    while any(run % lanes for run in runs):
        lanes //= 2
    return lanes
