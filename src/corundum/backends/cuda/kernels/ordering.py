"""Sorting and running totals along the last axis."""

from dataclasses import dataclass
from typing import Any

from corundum.backends.codegen.threads import THREADS, Threads
from corundum.backends.codegen.value import Register
from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda.kernels.instructions import Steps
from corundum.backends.cuda.runtime.launch import Given
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.ordering import Cumulative, Ranking
from corundum.primitives.reductions import Reduction

RANKED_ELEMENTS = 1 << 14
"""The longest row in which comparing each element with every other beats a trip to the processor."""


@dataclass(frozen=True)
class Counting:
    """An element's place in the order is the count of those that come before it."""

    descending: bool

    def emit(self, k: Threads, given: Given) -> None:
        number = k.block * THREADS + k.thread
        with k.when(number < given.count):
            row = k.counter(number) // k.counter(given.length)
            elements, position = given.x + row * given.length, number - row * given.length
            own, rank = elements.load(position), k.variable(0)
            with k.loop(given.length) as other:
                first, second = (own, elements.load(other))[:: 1 if self.descending else -1]
                precedes = _below(first, second) | (~_below(second, first) & (other < position))
                rank.value += precedes.astype(int64)
            with k.when(rank.value < given.kept):
                given.values.store(row * given.kept + rank.value, own)
                given.positions.store(row * given.kept + rank.value, position)


def _below(x: Register, y: Register) -> Any:
    """NaN is the largest."""
    return (x < y) | ((x == x) & (y != y))


def ranking_layouts(_: Ranking, x: StridedSpec) -> LayoutConstraints | None:
    order = row_major(x.spec.ndim)
    return LayoutConstraints((order,), (order, order)) if x.spec.shape[-1] <= RANKED_ELEMENTS else None


def rank(steps: Steps, primitive: Ranking, chain: FusedOps, x: BufferView) -> None:
    values, positions = chain.written
    sizes = {"count": x.spec.size, "length": x.shape[-1], "kept": values.shape[-1]}
    arguments, blocks = {"x": x, "values": values, "positions": positions, **sizes}, ceil_divide(x.spec.size, THREADS)
    steps.launch(chain.label, Counting(primitive.descending), arguments, blocks, chain.written)


@dataclass(frozen=True)
class Running:
    """A short row is one thread's. A long one is a block's: each thread totals a piece, and then goes over it again."""

    reduction: Reduction
    long: bool

    def emit(self, k: Threads, given: Given) -> None:
        combine, dtype = self.reduction.formula, compute_dtype(self.reduction.accumulator(given.x.dtype))
        identity = k.constant(self.reduction.identity(dtype), dtype)
        total, row = k.variable(identity), k.block if self.long else k.block * THREADS + k.thread
        x, out = given.x + row * given.length, given.out + row * given.length
        start, stop = k.index(0), (row < given.rows).select(given.length, 0)
        if self.long:
            piece, board = (given.length + THREADS - 1) // THREADS, k.shared(dtype, THREADS)
            start, stop = k.thread * piece, ((k.thread + 1) * piece).minimum(given.length)
            with k.loop(start, stop) as position:
                total.value = combine(total.value, x.load(position).astype(dtype))
            board.store(k.thread, total.value)
            k.barrier()
            total.value = identity
            with k.loop(k.thread) as earlier:
                total.value = combine(total.value, board.load(earlier))
        with k.loop(start, stop) as position:
            total.value = combine(total.value, x.load(position).astype(dtype))
            out.store(position, total.value.astype(out.dtype))


def cumulative_layouts(_: Cumulative, x: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((row_major(x.spec.ndim),), (row_major(x.spec.ndim),))


def accumulate(steps: Steps, primitive: Cumulative, chain: FusedOps, x: BufferView) -> None:
    rows, length = x.spec.size // x.shape[-1], x.shape[-1]
    kernel = Running(primitive.reduction, long=length > THREADS)
    arguments = {"x": x, "out": chain.written[0], "rows": rows, "length": length}
    steps.launch(chain.label, kernel, arguments, rows if kernel.long else ceil_divide(rows, THREADS), chain.written)
