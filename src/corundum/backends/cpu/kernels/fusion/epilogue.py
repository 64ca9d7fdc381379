"""The epilogue: fused elementwise operations and reductions, which any kernel can run over a row of its results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, NamedTuple, TypeAlias

from corundum.backends.common.fused_ops import Operation
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.prefetch import PrefetchQueue, prefetch_lines
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register, join
from corundum.ir.dtypes import DType, compute_dtype
from corundum.primitives.elementwise.arithmetic import Elementwise
from corundum.primitives.reductions import Reduction

_MOST_STREAMS = 4
_MOST_WIDENED = 6  # More operations have independent work of their own, and take long to compile.
ROWS_AHEAD = 8
"""A GEMM epilogue's prefetch distance. A queued line may still be in another core's cache, which stalls a store."""

Accumulators: TypeAlias = Callable[[Register, int], Sequence[Register]]
"""Gives the main operation's results at a column, for a number of lanes."""


class Access(NamedTuple):
    rows: StridedIndex
    step: int
    """From one column to the next."""


class Stream(NamedTuple):
    """An operand that runs through memory, as opposed to staying in the cache."""

    base: Pointer
    rows: StridedIndex
    written: bool

    def prefetch(self, row: Index, column: Index, elements: int) -> None:
        prefetch_lines(self.base + (self.rows.offset(row) + column), elements, write=self.written)


class RowReducer:
    """A reduction along a row, in registers."""

    def __init__(self, k: Kernel, operation: Operation, lanes: int) -> None:
        assert isinstance(operation.primitive, Reduction)
        self.combine, self.dtype = (
            operation.primitive.formula,
            compute_dtype(operation.primitive.accumulator(operation.dtype)),
        )
        identity = operation.primitive.identity(operation.dtype)
        self.whole, self.rest = (k.variable(k.constant(identity, self.dtype, n)) for n in (lanes, 1))
        self.lanes, self.used = lanes, False

    def add(self, terms: Register) -> None:
        terms = terms.astype(self.dtype)
        if terms.lanes == self.lanes:
            self.whole.value, self.used = self.combine(self.whole.value, terms), True
        else:
            self.rest.value = self.combine(self.rest.value, terms.fold(self.combine))

    @property
    def value(self) -> Any:
        return self.combine(self.rest.value, self.whole.value.fold(self.combine)) if self.used else self.rest.value


class Operands:
    """What an epilogue loads and stores in one row. A load that is a number, not a pointer, yields its own offset."""

    def __init__(self, k: Kernel, epilogue: "Epilogue", args: KernelArguments, row: Index, first: Index = 0) -> None:
        self.k, self.epilogue = k, epilogue
        loads = zip(args.loads, epilogue.loads, strict=True)
        self.sources = [base + access.rows.offset(row) + first * access.step for base, access in loads]
        stores = zip(args.stores, epilogue.stores, strict=True)
        self.sinks = [base + access.rows.offset(row) + first * access.step for base, (_, access) in stores]
        # Loaded before any loop: LLVM cannot know that the stores leave them alone.
        self.fixed = {i: self._load(i, 0, 1) for i, access in enumerate(epilogue.loads) if not access.step}

    def _load(self, number: int, column: Index, lanes: int) -> Any:
        source, step = self.sources[number], self.epilogue.loads[number].step
        if isinstance(source, Pointer):
            return source.load(column * step, lanes, step)
        return source + column * step + join([self.k.index(lane * step) for lane in range(lanes)])

    def load(self, column: Index, lanes: int) -> list[Register]:
        return [self.fixed[i] if i in self.fixed else self._load(i, column, lanes) for i in range(len(self.sources))]


@dataclass(frozen=True)
class Epilogue:
    """`FusedOps` bound to a kernel's rows and columns, with the same numbering of registers.

    Its arguments are `loads`, `stores` and `partial_stride`. A reduction's store accumulates into a partial result.
    Chunks that run at once must use different ones, which lie `partial_stride` apart.
    """

    accumulators: tuple[DType, ...]
    loads: tuple[Access, ...]
    operations: tuple[Operation, ...]
    stores: tuple[tuple[int, Access], ...]
    lanes: int
    columns: int | None
    """The length of a row, unless that is given at run time."""
    nontemporal: tuple[int, ...] = ()
    """Which of the stores are non-temporal."""
    unless_in_place: bool = False
    """Whether those are ordinary where they write over a load, which has just brought their lines into the cache."""

    def operation(self, register: int) -> Operation | None:
        number = register - len(self.accumulators) - len(self.loads)
        return self.operations[number] if number >= 0 else None

    def _streams(self, args: KernelArguments) -> list[Stream]:
        """The first few operands that are worth prefetching. If `columns` is None, there is a single row."""
        accesses = *self.loads, *(access for _, access in self.stores)
        return [
            Stream(base, access.rows, written=number >= len(self.loads))
            for number, (base, access) in enumerate(zip((*args.loads, *args.stores), accesses, strict=True))
            if isinstance(base, Pointer) and access.step == 1 and (self.columns is None or all(access.rows.strides))
            if number - len(self.loads) not in self.nontemporal
        ][:_MOST_STREAMS]

    def enqueue_prefetches(
        self,
        args: KernelArguments,
        prefetches: PrefetchQueue,
        row: Index,
        count: Index,
        columns: tuple[Register, Register],
        first: Index = 0,
    ) -> None:
        """Enqueue prefetches for the operands of `count` rows."""
        for base, index, _ in self._streams(args):
            prefetches.enqueue_rows(base + (columns[0] + first), index, (row, row + count), columns[1] - columns[0])

    def _bypasses_cache(self, args: KernelArguments, store: int) -> Any:
        apart = [base.address != args.stores[store].address for base in args.loads if isinstance(base, Pointer)]
        return reduce(and_, apart) if apart and self.unless_in_place else True

    def _registers(self, results: Sequence[Register], loaded: Sequence[Register]) -> list[Register]:
        """Evaluate every register. That of a reduction holds its terms."""
        registers = [
            *(accumulator.astype(dtype) for accumulator, dtype in zip(results, self.accumulators, strict=True)),
            *loaded,
        ]
        for operation in self.operations:
            reduces = isinstance(operation.primitive, Reduction)
            registers.append(registers[operation.arguments[0]] if reduces else operation.apply(registers))
        return registers

    def _steps(self, k: Kernel, start: Index, stop: Index, may_widen: bool) -> Iterator[tuple[Register, int]]:
        """As `Kernel.vectors`. A costly function is bound by its latency, so it begins with twice the lanes."""
        costly = any(isinstance(each.primitive, Elementwise) and each.primitive.costly for each in self.operations)
        wide, short = 2 * self.lanes, type(self.columns) is int and self.columns < 2 * self.lanes
        if may_widen and costly and not short and len(self.operations) <= _MOST_WIDENED:
            end = k.index(stop) - (k.index(stop) - start) % wide
            with k.loop(start, end, wide) as position:
                yield position, wide
            start = end
        yield from k.vectors(start, stop, self.lanes, self.columns)

    def vectors(
        self, k: Kernel, args: KernelArguments, row: Index, results: Sequence[tuple[Index, Register]], ahead: int = 0
    ) -> None:
        """Run an epilogue without reductions on a few accumulators that are in registers, each with its column."""
        operands = Operands(k, self, args, row)
        for stream in self._streams(args) if ahead else ():
            stream.prefetch(row + ahead, results[0][0], sum(result.lanes for _, result in results))
        for column, result in results:
            registers = self._registers([result], operands.load(column, result.lanes))
            for sink, (register, (_, step)) in zip(operands.sinks, self.stores, strict=True):
                sink.store(column * step, registers[register].broadcast(result.lanes), step)

    def row(
        self,
        k: Kernel,
        args: KernelArguments,
        row: Index,
        columns: tuple[Index, Index],
        accumulators: Accumulators | Pointer | None = None,
        split: Index = 0,
        first: Index = 0,
        ahead: tuple[int, int] = (0, 0),
    ) -> None:
        """Emit the loop over a range of a row's columns, counted from `first`. It starts at a multiple of `lanes`.

        `accumulators` may be a pointer to the row of results that a kernel has left in its scratch memory. `ahead` is
        the prefetch distance, in rows and columns.
        """
        operands, totals, along_row = Operands(k, self, args, row, first), {}, {}
        for number, (register, access) in enumerate(self.stores):
            operation = self.operation(register)
            if operation and isinstance(operation.primitive, Reduction):
                totals[number] = operation
                operands.sinks[number] += split * args.partial_stride
                if not access.step:
                    along_row[number] = RowReducer(k, operation, self.lanes)

        def accumulate(number: int, offset: Index, terms: Register, step: int) -> None:
            sink = operands.sinks[number]
            before = sink.load(offset, terms.lanes, step)
            sink.store(offset, totals[number].primitive.formula(before, terms.astype(before.dtype)), step)

        for column, lanes in self._steps(k, *columns, may_widen=not along_row):
            for stream in self._streams(args) if any(ahead) else ():
                stream.prefetch(row + ahead[0], first + column + ahead[1], lanes)
            results = (
                [accumulators.load(column, lanes)]
                if isinstance(accumulators, Pointer)
                else accumulators(column, lanes)
                if accumulators
                else ()
            )
            registers = self._registers(results, operands.load(column, lanes))
            for number, (register, (_, step)) in enumerate(self.stores):
                value = registers[register].broadcast(lanes)
                if number in along_row:
                    along_row[number].add(value)
                elif number in totals:
                    accumulate(number, column * step, value, step)
                elif number in self.nontemporal:
                    k.store_nontemporal(operands.sinks[number] + column, value, self._bypasses_cache(args, number))
                else:
                    operands.sinks[number].store(column * step, value, step)
        for number, total in along_row.items():
            accumulate(number, 0, total.value, 1)
