"""Sorting and scans along the last axis."""

from dataclasses import dataclass
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.backends.cuda.runtime.launch import KernelArguments
from corundum.backends.dsl.threads import THREADS, Threads
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.ordering import Cumulative, Ranking
from corundum.primitives.reductions import Reduction

RANKED_ELEMENTS = 1 << 14
"""The longest row in which comparing each element with every other beats a trip to the CPU."""


@dataclass(frozen=True)
class RankSort:
    """An element's rank is the count of those that come before it."""

    descending: bool

    def emit(self, k: Threads, args: KernelArguments) -> None:
        number = k.block * THREADS + k.thread
        with k.when(number < args.count):
            row = k.counter(number) // k.counter(args.length)
            elements, position = args.x + row * args.length, number - row * args.length
            own, rank = elements.load(position), k.variable(0)
            with k.loop(args.length) as other:
                first, second = (own, elements.load(other))[:: 1 if self.descending else -1]
                precedes = _below(first, second) | (~_below(second, first) & (other < position))
                rank.value += precedes.astype(int64)
            with k.when(rank.value < args.kept):
                args.values.store(row * args.kept + rank.value, own)
                args.positions.store(row * args.kept + rank.value, position)


def _below(x: Register, y: Register) -> Any:
    """NaN is the largest."""
    return (x < y) | ((x == x) & (y != y))


def ranking_layouts(_: Ranking, x: StridedSpec) -> LayoutConstraints | None:
    order = row_major(x.spec.ndim)
    return LayoutConstraints((order,), (order, order)) if x.spec.shape[-1] <= RANKED_ELEMENTS else None


def rank(instructions: InstructionList, primitive: Ranking, fused: FusedOps, x: BufferView) -> None:
    values, positions = fused.written
    sizes = {"count": x.spec.size, "length": x.shape[-1], "kept": values.shape[-1]}
    arguments, blocks = {"x": x, "values": values, "positions": positions, **sizes}, ceil_divide(x.spec.size, THREADS)
    instructions.launch(fused.label, RankSort(primitive.descending), arguments, blocks, fused.written)


@dataclass(frozen=True)
class Scan:
    """A short row is one thread's. A long one is a block's: each thread totals a piece, and then goes over it again."""

    reduction: Reduction
    long: bool

    def emit(self, k: Threads, args: KernelArguments) -> None:
        combine, dtype = self.reduction.formula, compute_dtype(self.reduction.accumulator(args.x.dtype))
        identity = k.constant(self.reduction.identity(dtype), dtype)
        total, row = k.variable(identity), k.block if self.long else k.block * THREADS + k.thread
        x, out = args.x + row * args.length, args.out + row * args.length
        start, stop = k.index(0), (row < args.rows).select(args.length, 0)
        if self.long:
            piece, shared_memory = (args.length + THREADS - 1) // THREADS, k.shared(dtype, THREADS)
            start, stop = k.thread * piece, ((k.thread + 1) * piece).minimum(args.length)
            with k.loop(start, stop) as position:
                total.value = combine(total.value, x.load(position).astype(dtype))
            shared_memory.store(k.thread, total.value)
            k.barrier()
            total.value = identity
            with k.loop(k.thread) as earlier:
                total.value = combine(total.value, shared_memory.load(earlier))
        with k.loop(start, stop) as position:
            total.value = combine(total.value, x.load(position).astype(dtype))
            out.store(position, total.value.astype(out.dtype))


def cumulative_layouts(_: Cumulative, x: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((row_major(x.spec.ndim),), (row_major(x.spec.ndim),))


def accumulate(instructions: InstructionList, primitive: Cumulative, fused: FusedOps, x: BufferView) -> None:
    rows, length = x.spec.size // x.shape[-1], x.shape[-1]
    kernel = Scan(primitive.reduction, long=length > THREADS)
    arguments = {"x": x, "out": fused.written[0], "rows": rows, "length": length}
    instructions.launch(
        fused.label, kernel, arguments, rows if kernel.long else ceil_divide(rows, THREADS), fused.written
    )
