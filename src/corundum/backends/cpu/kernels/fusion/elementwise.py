"""The kernel for fused operations with no GEMM before them: one pass over rows and columns, reductions included."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Protocol

from corundum.backends.common.buffer_views import axes_of, ceil_divide, filled, restride
from corundum.backends.common.strided_index import StridedIndex, unravel
from corundum.backends.cpu.kernels.fusion.epilogue import Accumulators, Epilogue
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.fusion.transpose import transposing_copy
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import Arguments, KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import Buffer, BufferView
from corundum.ir.dtypes import DType, compute_dtype, float32
from corundum.ir.spec import Order, Spec, order_of
from corundum.ir.symbolic import upper_bound
from corundum.primitives.reductions import Reduction, Sum

_ROWS_PER_SPLIT = 16  # With fewer, the partial results would be more traffic than the data.
_COLUMNS_AHEAD, _ELEMENTS_AHEAD = 128, 512  # The hardware prefetcher stops at the end of each page.


class Producer(Protocol):
    """A main operation, such as pooling, that computes its results inside the elementwise loop: a frozen dataclass."""

    def accumulators(self, k: Kernel, args: KernelArguments, row: Register) -> Accumulators: ...


@dataclass(frozen=True)
class ElementwiseLoop:
    """Rows are `outer` times `inner`, where a reduction sums over the inner ones. A chunk has a block of each."""

    epilogue: Epilogue
    producer: Producer | None

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        blocks = unravel(args.chunk, [args.inner_blocks, args.column_blocks])
        outer, inner, columns = (
            (block * piece, (block * piece + piece).minimum(length))
            for block, piece, length in zip(blocks, args.pieces, args.lengths, strict=True)
        )
        split = blocks[1] * args.column_splits + blocks[2] % args.column_splits
        with k.loop(outer[0] * args.lengths[1] + inner[0], (outer[1] - 1) * args.lengths[1] + inner[1]) as row:
            accumulators = self.producer.accumulators(k, args, row) if self.producer else None
            self.epilogue.row(k, args, row, columns, accumulators, split, ahead=self._ahead)

    @property
    def _ahead(self) -> tuple[int, int]:
        """The prefetch distance in rows and columns. Short rows may lie far apart; the shortest are not worth it."""
        columns = self.epilogue.columns
        if not isinstance(columns, int) or columns >= _COLUMNS_AHEAD:
            return 0, _COLUMNS_AHEAD
        return (_ELEMENTS_AHEAD // columns if columns >= self.epilogue.lanes else 0), 0


@dataclass(frozen=True)
class PartialResults:
    """Reduces `splits` partial results: matrices that lie one after the other."""

    reduction: Reduction

    def accumulators(self, k: Kernel, args: KernelArguments, row: Register) -> Accumulators:
        def combined(column: Register, lanes: int) -> list[Register]:
            first = args.partial + (row * args.lengths[2] + column)
            total = k.variable(first.load(0, lanes))
            with k.loop(1, args.splits) as split:
                total.value = self.reduction.formula(total.value, first.load(split * args.partial_size, lanes))
            return [total.value]

        return combined


def elementwise_lanes(target: Target) -> int:
    """Two registers of float32, so that two dependency chains overlap."""
    return 2 * target.lanes(float32)


def split_axes(fused: CpuFusedOps, order: Order) -> tuple[list[int], list[int]]:
    """The row and column axes. The columns are as many inner axes as every view covers with a single stride."""
    rows = [axis for axis in order if fused.shape[axis] > 1]
    columns: list[int] = []
    while rows and not any(StridedIndex.along(view, [rows[-1], *columns]).lengths for view in fused.views):
        columns.insert(0, rows.pop())
    return rows, columns


def lower_elementwise(
    instructions: InstructionList,
    fused: CpuFusedOps,
    rows: Sequence[int],
    columns: Sequence[int],
    producer: Producer | None = None,
    arguments: Arguments | None = None,
    effort: int = 1,
) -> None:
    """Lower `fused`. A `producer` takes `arguments`, reads `effort` elements per result, and fixes the row order."""
    total = next((view for register, view in fused.stores if fused.reduction(register)), None)
    reduced = [axis for axis in rows if total and not total.strides[axis]]
    kept = [axis for axis in rows if axis not in reduced]
    assert not (producer and kept and reduced)
    lengths = outer, inner, width = [prod(fused.shape[axis] for axis in axes) for axes in (kept, reduced, columns)]
    lanes, wanted = (
        elementwise_lanes(instructions.target),
        chunks_for(outer * inner * width * effort, threads=1 if total else instructions.threads),
    )
    outer_piece, outer_blocks = cut(outer, wanted)
    inner_wanted = min(
        ceil_divide(wanted, upper_bound(outer_blocks)), max(upper_bound(inner * effort) // _ROWS_PER_SPLIT, 1)
    )
    inner_piece, inner_blocks = cut(inner, inner_wanted)
    column_piece, column_blocks = cut(width, ceil_divide(wanted, upper_bound(outer_blocks * inner_blocks)), lanes)
    column_splits = column_blocks if total and not any(total.strides[axis] for axis in columns) else 1
    length = width if outer * inner > 1 else None
    epilogue, own = fused.bind([*kept, *reduced], columns, lanes, length, inner_blocks * column_splits)
    own |= {"lengths": lengths, "pieces": [outer_piece, inner_piece, column_piece], **(arguments or {})}
    own |= {"inner_blocks": inner_blocks, "column_blocks": column_blocks, "column_splits": column_splits}
    pointwise = frozenset(() if producer else (*fused.loads, *(p for r, p in fused.stores if not fused.reduction(r))))
    chunks = outer_blocks * inner_blocks * column_blocks
    instructions.launch(
        fused.label,
        ElementwiseLoop(epilogue, producer),
        own,
        chunks,
        fused.written,
        flops=fused.flops,
        pointwise=pointwise,
    )


def copy(instructions: InstructionList, source: BufferView, destination: BufferView, label: str = "copy") -> None:
    fused = CpuFusedOps.storing(destination, label, source)
    if destination.spec.size and not transposing_copy(instructions, fused.loads[0], destination, label):
        lower_elementwise(instructions, fused, *split_axes(fused, order_of(destination.strides)))


def to_compute_dtype(instructions: InstructionList, view: BufferView, inner: int) -> BufferView:
    """`view`, or if it is in half precision a float32 copy, which is contiguous along the axis `inner`."""
    if compute_dtype(view.spec.dtype) == view.spec.dtype:
        return view
    outer = [axis for axis in order_of(view.strides) if axis != inner]  # Broadcast axes could otherwise come last.
    wide = BufferView.new(view.spec.with_dtype(float32), (*outer, inner))
    copy(instructions, view, wide, "widen")
    return wide


def reduce_partials(
    instructions: InstructionList,
    fused: CpuFusedOps,
    rows: Sequence[int],
    columns: Sequence[int],
    partial: BufferView,
    reduction: Reduction,
) -> None:
    """Reduce the partial results of several chunks, `[splits, elements]`, with `fused` as the epilogue."""
    splits, size = partial.shape
    lower_elementwise(
        instructions,
        fused,
        rows,
        columns,
        PartialResults(reduction),
        {"partial": partial, "splits": splits, "partial_size": size},
        splits,
    )


def new_partials(splits: int, size: int, dtype: DType) -> BufferView:
    """`[splits, size]`. It is row-major even where a symbolic length is one, so that needs no guard."""
    return BufferView(Buffer(splits * size * dtype.itemsize), Spec((splits, size), dtype), (size, 1))


@contextmanager
def with_partial_reductions(instructions: InstructionList, fused: CpuFusedOps) -> Iterator[CpuFusedOps]:
    """Yields `fused` with its reductions going into partial results, which are cleared before and combined after."""
    stores, pending, first, size = [], [], len(instructions), 0
    for register, view in fused.stores:
        if reduction := fused.reduction(register):
            spec = view.spec.with_dtype(compute_dtype(reduction.accumulator(view.spec.dtype)))
            total = BufferView(Buffer(0), spec, view.strides)
            pending.append((reduction, total, view))
            size = prod(length for length, step in axes_of(view) if step)
        stores.append((register, total if reduction else view))
    yield replace(fused, stores=tuple(stores), partial_stride=size)
    inside, instructions[first:] = instructions[first:], []
    finishes = []
    for reduction, total, view in pending:
        dtype = total.spec.dtype
        partial = restride(total, (total.buffer.nbytes // (size * dtype.itemsize), size), (size, 1))
        copy(instructions, filled(reduction.identity(view.spec.dtype), dtype), partial, "clear totals")
        finishes.append(
            (CpuFusedOps.storing(restride(view, (size, 1)), f"finish {reduction.name}"), partial, reduction)
        )
    instructions += inside
    for finish, partial, reduction in finishes:
        reduce_partials(instructions, finish, [], [0], partial, reduction)


@contextmanager
def split_k(
    instructions: InstructionList, fused: CpuFusedOps, rows: Sequence[int], column: int, splits: int
) -> Iterator[tuple[CpuFusedOps, Sequence[int], int]]:
    """Split-K: yields the epilogue for the chunks of a GEMM whose K is cut into `splits`, and its row and column axes.

    With several splits, that only stores partial results, `[splits * rows, columns]`, and `fused` runs on their sum.
    """
    if upper_bound(splits) == 1:
        yield fused, rows, column
        return
    partial = new_partials(upper_bound(splits), prod(fused.shape), compute_dtype(fused.accumulators[0]))
    matrix = restride(partial, (partial.spec.size // (width := fused.shape[column]), width), (width, 1))
    partial = partial._replace(spec=partial.spec.with_shape((splits, partial.shape[1])))
    yield CpuFusedOps.storing(matrix, fused.label.split(" + ")[0] + " split-K", flops=fused.flops), [0], 1
    reduce_partials(
        instructions, replace(fused, label=f"finish {fused.label}", flops=0), rows, [column], partial, Sum(())
    )
