"""The kernel for a chain on its own: one pass over rows and columns, with reductions on the way."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Protocol

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.target import Target
from corundum.backends.codegen.value import Register
from corundum.backends.common.buffer_views import axes_of, ceil_divide, filled, restride
from corundum.backends.common.strided_index import StridedIndex, unravel
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue, Seeds
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.fusion.transpose import transposing_copy
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import Arguments, KernelArguments
from corundum.compiler.plan import Buffer, BufferView
from corundum.ir.dtypes import compute_dtype, float32
from corundum.ir.spec import Order, Spec, order_of
from corundum.primitives.reductions import Reduction, Sum

_ROWS_PER_PART = 16  # Fewer, and the running totals would be more traffic than the data.
_COLUMNS_AHEAD, _ELEMENTS_AHEAD = 128, 512  # The processor stops guessing at the end of each page.


class Source(Protocol):
    """The start of a chain that computes its seeds on the spot: a frozen dataclass."""

    def seeds(self, k: Kernel, given: KernelArguments, row: Register) -> Seeds: ...


@dataclass(frozen=True)
class Sweep:
    """Rows are `outer` times `inner`, where a reduction sums over the inner ones. A chunk has a block of each."""

    formula: Epilogue
    source: Source | None

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        blocks = unravel(given.chunk, [given.inner_blocks, given.column_blocks])
        outer, inner, columns = (
            (block * piece, (block * piece + piece).minimum(length))
            for block, piece, length in zip(blocks, given.pieces, given.lengths, strict=True)
        )
        part = blocks[1] * given.column_parts + blocks[2] % given.column_parts
        with k.loop(outer[0] * given.lengths[1] + inner[0], (outer[1] - 1) * given.lengths[1] + inner[1]) as row:
            seeds = self.source.seeds(k, given, row) if self.source else None
            self.formula.row(k, given, row, columns, seeds, part, ahead=self._ahead)

    @property
    def _ahead(self) -> tuple[int, int]:
        """Short rows may lie far apart, and the shortest are not worth the instructions."""
        columns = self.formula.columns
        if columns is None or columns >= _COLUMNS_AHEAD:
            return 0, _COLUMNS_AHEAD
        return (_ELEMENTS_AHEAD // columns if columns >= self.formula.lanes else 0), 0


@dataclass(frozen=True)
class Parts:
    """Combines `parts` matrices that lie one after the other, `columns` wide."""

    reduction: Reduction

    def seeds(self, k: Kernel, given: KernelArguments, row: Register) -> Seeds:
        def combined(column: Register, lanes: int) -> list[Register]:
            first = given.partial + (row * given.lengths[2] + column)
            total = k.variable(first.load(0, lanes))
            with k.loop(1, given.parts) as part:
                total.value = self.reduction.formula(total.value, first.load(part * given.partial_size, lanes))
            return [total.value]

        return combined


def sweep_lanes(target: Target) -> int:
    """Two registers of float32, so that two chains of dependent instructions overlap."""
    return 2 * target.lanes(float32)


def split_axes(chain: CpuFusedOps, order: Order) -> tuple[list[int], list[int]]:
    """Rows and columns: the columns are as many of the innermost axes as every place can walk with one stride."""
    rows = [axis for axis in order if chain.shape[axis] > 1]
    columns: list[int] = []
    while rows and not any(StridedIndex.along(place, [rows[-1], *columns]).lengths for place in chain.views):
        columns.insert(0, rows.pop())
    return rows, columns


def sweep(
    steps: InstructionList,
    chain: CpuFusedOps,
    rows: Sequence[int],
    columns: Sequence[int],
    source: Source | None = None,
    arguments: Arguments | None = None,
    effort: int = 1,
) -> None:
    """Run a chain. A `source` takes `arguments`, reads `effort` elements for each, and fixes the order of the rows."""
    total = next((place for register, place in chain.stores if chain.reduction(register)), None)
    reduced = [axis for axis in rows if total and not total.strides[axis]]
    kept = [axis for axis in rows if axis not in reduced]
    assert not (source and kept and reduced)
    lengths = outer, inner, width = [prod(chain.shape[axis] for axis in axes) for axes in (kept, reduced, columns)]
    lanes, wanted = sweep_lanes(steps.target), chunks_for(outer * inner * width * effort)
    outer_piece, outer_blocks = cut(outer, wanted)
    inner_wanted = min(ceil_divide(wanted, outer_blocks), max(inner * effort // _ROWS_PER_PART, 1))
    inner_piece, inner_blocks = cut(inner, inner_wanted)
    column_piece, column_blocks = cut(width, ceil_divide(wanted, outer_blocks * inner_blocks), lanes)
    column_parts = column_blocks if total and not any(total.strides[axis] for axis in columns) else 1
    length = width if outer * inner > 1 else None
    formula, own = chain.bind([*kept, *reduced], columns, lanes, length, inner_blocks * column_parts)
    own |= {"lengths": lengths, "pieces": [outer_piece, inner_piece, column_piece], **(arguments or {})}
    own |= {"inner_blocks": inner_blocks, "column_blocks": column_blocks, "column_parts": column_parts}
    pointwise = frozenset(() if source else (*chain.loads, *(p for r, p in chain.stores if not chain.reduction(r))))
    chunks = outer_blocks * inner_blocks * column_blocks
    steps.launch(
        chain.label, Sweep(formula, source), own, chunks, chain.written, flops=chain.flops, pointwise=pointwise
    )


def copy(steps: InstructionList, source: BufferView, destination: BufferView, label: str = "copy") -> None:
    chain = CpuFusedOps.storing(destination, label, source)
    if destination.spec.size and not transposing_copy(steps, chain.loads[0], destination, label):
        sweep(steps, chain, *split_axes(chain, order_of(destination.strides)))


def in_working_dtype(steps: InstructionList, place: BufferView, inner: int) -> BufferView:
    """`place`, or if it holds narrow floats a float32 copy, which is contiguous along the axis `inner`."""
    if compute_dtype(place.spec.dtype) == place.spec.dtype:
        return place
    outer = [axis for axis in order_of(place.strides) if axis != inner]  # Broadcast axes could otherwise come last.
    wide = BufferView.new(place.spec.with_dtype(float32), (*outer, inner))
    copy(steps, place, wide, "widen")
    return wide


def combine_parts(
    steps: InstructionList,
    chain: CpuFusedOps,
    rows: Sequence[int],
    columns: Sequence[int],
    partial: BufferView,
    reduction: Reduction,
) -> None:
    """Seed a chain with the parts of a result, `[parts, elements]`, that several chunks made."""
    parts, size = partial.shape
    sweep(
        steps, chain, rows, columns, Parts(reduction), {"partial": partial, "parts": parts, "partial_size": size}, parts
    )


@contextmanager
def reducing(steps: InstructionList, chain: CpuFusedOps) -> Iterator[CpuFusedOps]:
    """The chain with its reductions going into running totals, which are cleared before and combined after."""
    stores, pending, first, size = [], [], len(steps), 0
    for register, place in chain.stores:
        if reduction := chain.reduction(register):
            spec = place.spec.with_dtype(compute_dtype(reduction.accumulator(place.spec.dtype)))
            total = BufferView(Buffer(0), spec, place.strides)
            pending.append((reduction, total, place))
            size = prod(length for length, step in axes_of(place) if step)
        stores.append((register, total if reduction else place))
    yield replace(chain, stores=tuple(stores), part_size=size)
    inside, steps[first:] = steps[first:], []
    finishes = []
    for reduction, total, place in pending:
        dtype = total.spec.dtype
        partial = restride(total, (total.buffer.nbytes // (size * dtype.itemsize), size), (size, 1))
        copy(steps, filled(reduction.identity(place.spec.dtype), dtype), partial, "clear totals")
        finishes.append(
            (CpuFusedOps.storing(restride(place, (size, 1)), f"finish {reduction.name}"), partial, reduction)
        )
    steps += inside
    for finish, partial, reduction in finishes:
        combine_parts(steps, finish, [], [0], partial, reduction)


@contextmanager
def in_parts(
    steps: InstructionList, chain: CpuFusedOps, rows: Sequence[int], column: int, parts: int
) -> Iterator[tuple[CpuFusedOps, Sequence[int], int]]:
    """The chain for the chunks of a product whose depth is cut into `parts`, with its row and column axes.

    If there are several parts, it only stores them, as `[parts * rows, columns]`, and the real chain runs on their sum.
    """
    if parts == 1:
        yield chain, rows, column
        return
    partial, width = (
        BufferView.new(Spec((parts, prod(chain.shape)), compute_dtype(chain.seeds[0]))),
        chain.shape[column],
    )
    matrix = restride(partial, (partial.spec.size // width, width), (width, 1))
    yield CpuFusedOps.storing(matrix, chain.label.split(" + ")[0] + " in parts", flops=chain.flops), [0], 1
    combine_parts(steps, replace(chain, label=f"finish {chain.label}", flops=0), rows, [column], partial, Sum(()))
