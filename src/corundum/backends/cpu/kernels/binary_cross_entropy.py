"""The sums of binary cross-entropy and of absolute error, in one pass.

The arithmetic takes longer than the memory traffic. So a block of elements is first summed in its own dtype, by
logarithms without special cases, and the rare block that needs those is summed again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from corundum.backends.common.buffer_views import restride
from corundum.backends.common.fused_ops import Operation
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.fusion.elementwise import new_partials, reduce_partials, split_axes
from corundum.backends.cpu.kernels.fusion.epilogue import Access, RowReducer
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.kernels.prefetch import prefetch_lines
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.functions import join_logarithm, split_logarithm
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import DType, float32, float64, int32, int64
from corundum.ir.spec import StridedSpec, order_of
from corundum.primitives.nn.binary_losses import LOWEST_LOG, BinaryScores, stray_counts
from corundum.primitives.reductions import Sum

_BLOCK_VECTORS = 8  # Even if all their roundings go one way, so few terms stay within a millionth in float32.
_AHEAD = 1024  # Prefetch distance in elements. Loads come in bursts, which the hardware prefetcher misses.


@dataclass(frozen=True)
class BinaryLossSums:
    """A chunk takes a range of the elements, which may begin and end within a row, and stores its partial sums."""

    wanted: BinaryScores
    dtype: DType
    p: Access
    y: Access

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        lanes, first = _lanes(k.target, self.dtype), args.chunk * args.piece
        last = (first + args.piece).minimum(args.count)
        totals = [RowReducer(k, Operation(Sum(()), (), self.dtype), lanes) for _ in args.partials]
        with k.loop(first // args.width, (last - 1) // args.width + 1) as row:
            operands = [(start + at.rows.offset(row), at.step) for start, at in ((args.p, self.p), (args.y, self.y))]

            def load(column: Register, count: int, ahead: int = 0) -> list[Register]:
                for start in (start for start, step in operands if ahead and step == 1):
                    prefetch_lines(start + (column + ahead), count)
                loaded = (start.load(column * step, count, step) for start, step in operands)
                return [values.astype(self.dtype).broadcast(count) for values in loaded]

            left, right = (first - row * args.width).maximum(0), (last - row * args.width).minimum(args.width)
            with k.loop(left, right, _BLOCK_VECTORS * lanes) as start:
                stop = (start + _BLOCK_VECTORS * lanes).minimum(right)
                whole = stop - (stop - start) % lanes
                sums, again = self._fast_sums(k, args.scratch.cast(self.dtype), load, start, whole)
                with k.when(~again):
                    for total, value in zip(totals, sums, strict=False):  # It has met no strays.
                        total.add(value)
                for column, count in k.vectors(again.select(start, whole), stop, lanes):
                    p, y = load(column, count)
                    loss = _entropy(y, *(log.maximum(LOWEST_LOG) for log in (p.call("log"), (-p).call("log1p"))))
                    terms = self._wanted(loss, abs(y - p)) + [stray_counts(p, y)] * self.wanted.strays
                    for total, term in zip(totals, terms, strict=True):
                        total.add(term)
        for partials, total in zip(args.partials, totals, strict=True):
            partials.store(args.chunk, total.value)

    def _fast_sums(
        self, k: Kernel, scratch: Pointer, load: Callable[..., list[Register]], start: Register, stop: Register
    ) -> tuple[list[Register], Register]:
        """The fast path: the sums over whole vectors, and whether a special case has made them invalid."""
        lanes = _lanes(k.target, self.dtype)
        loss, error = (k.variable(k.constant(0, self.dtype, lanes)) for _ in range(2))
        unusual = k.variable(self._bits(k.constant(0, self.dtype, lanes)))
        # Two loops, as the iterations of a single one would be too long for out-of-order execution to overlap.
        with k.loop(start, stop, lanes) as column:
            p, y = load(column, lanes, _AHEAD)
            error.value += abs(y - p)
            if self.wanted.strays:  # Negative for -0.0 and NaN too, which the slow path tells apart.
                unusual.value |= self._bits(y) | (self._bits(y.align(1)[1]) - self._bits(y))
            if self.wanted.loss or self.wanted.strays:
                unusual.value |= self._beyond_bounds(p)
            if self.wanted.loss:
                halves = *split_logarithm(p, special_cases=False), *split_logarithm(1 - p, -p, special_cases=False)
                for number, half in enumerate(halves):
                    scratch.store((column - start) * 4 + number * lanes, half)
        if self.wanted.loss:
            with k.loop(start, stop, lanes) as column:
                kept = [scratch.load((column - start) * 4 + number * lanes, lanes) for number in range(4)]
                loss.value += _entropy(load(column, lanes)[1], join_logarithm(*kept[:2]), join_logarithm(*kept[2:]))
        return self._wanted(loss.value, error.value), (unusual.value < 0).any()

    def _wanted(self, loss: Register, error: Register) -> list[Register]:
        return [loss] * self.wanted.loss + [error] * self.wanted.error

    def _bits(self, x: Register) -> Register:
        return x.bits_as(int32 if self.dtype == float32 else int64)

    def _beyond_bounds(self, p: Register) -> Any:
        """Negative unless `p` is below one and large enough to need no floor. Positive floats sort as their bits do."""
        least = max(float(np.finfo(self.dtype).tiny), math.exp(LOWEST_LOG))
        bits, low, one = map(self._bits, p.align(least, 1))
        return (bits - low) | (one - 1 - bits)


def _entropy(y: Register, of_one: Register, of_zero: Register) -> Any:
    return (y - 1).multiply_add(of_zero, -(y * of_one))


def _lanes(target: Target, dtype: DType) -> int:
    return 2 * target.lanes(dtype)


def layouts(primitive: BinaryScores, p: StridedSpec, y: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None), ((),) * (primitive.loss + primitive.error + primitive.strays))


def scores(
    instructions: InstructionList, primitive: BinaryScores, fused: CpuFusedOps, p: BufferView, y: BufferView
) -> None:
    rows, columns = split_axes(replace(fused, shape=p.shape, loads=(p, y), stores=()), order_of(p.strides))
    accesses = (Access(StridedIndex.along(view, rows), *StridedIndex.along(view, columns).strides) for view in (p, y))
    kernel = BinaryLossSums(primitive, fused.accumulators[0], *accesses)
    piece, chunks = cut(p.spec.size, chunks_for(p.spec.size), _lanes(instructions.target, kernel.dtype))
    partials = [new_partials(chunks, 1, float64) for _ in fused.written]
    arguments: dict[str, Any] = {"p": p, "y": y, "partials": partials, "count": p.spec.size, "piece": piece}
    arguments["width"] = math.prod(p.shape[axis] for axis in columns)
    instructions.launch(fused.label, kernel, arguments, chunks, partials)
    for partial, out in zip(partials, fused.written, strict=True):
        reduce_partials(
            instructions, CpuFusedOps.storing(restride(out, (1, 1)), f"finish {fused.label}"), [], [0], partial, Sum(())
        )
