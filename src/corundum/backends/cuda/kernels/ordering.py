"""Sorting and scans along the last axis."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.backends.cuda.kernels.reduction import accumulator
from corundum.backends.cuda.runtime.launch import KernelArguments, ThreadKernel
from corundum.backends.dsl.threads import THREADS, Threads
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import DType, float32, int64
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.ordering import Cumulative, Ranking
from corundum.primitives.reductions import Reduction

RUN = 128
"""The length of the first sorted runs. In these, comparing each element with every other costs less than merging."""
PIECE = 16
"""What one thread merges. The search for its start then takes about as many steps."""


def _before(x: Register, y: Register, descending: bool) -> Any:
    """NaN is the largest."""
    low, high = (y, x) if descending else (x, y)
    return (low < high) | ((low == low) & (high != high))


@dataclass(frozen=True)
class RankSort:
    """Sorts each run of a row: an element's rank is the count of those that come before it.

    Here and in `Merge`, only the first `kept` of a run are written, and the rows of the result are `pitch` apart.
    """

    descending: bool

    def emit(self, k: Threads, args: KernelArguments) -> None:
        number = k.block * THREADS + k.thread
        with k.when(number < args.count):
            row = k.counter(number) // k.counter(args.length)
            elements, position = args.x + row * args.length, number - row * args.length
            own, start, rank = elements.load(position), position // RUN * RUN, k.variable(0)
            with k.loop(start, (start + RUN).minimum(args.length)) as place:
                other = elements.load(place)
                wins_ties = ~_before(own, other, self.descending) & (place < position)
                rank.value += (_before(other, own, self.descending) | wins_ties).astype(int64)
            with k.when(rank.value < args.kept):
                args.values.store(row * args.pitch + start + rank.value, own)
                args.positions.store(row * args.pitch + start + rank.value, position)


@dataclass(frozen=True)
class Merge:
    """Merges pairs of runs that are `width` long. Each thread finds its piece by bisection along the merge path."""

    descending: bool

    def emit(self, k: Threads, args: KernelArguments) -> None:
        number = k.block * THREADS + k.thread
        with k.when(number < args.count):
            pair = k.counter(number) // k.counter(args.pieces)
            row = k.counter(pair) // k.counter(args.pairs)
            start, first = (pair - row * args.pairs) * 2 * args.width, (number - pair * args.pieces) * PIECE
            x, origins = (each + (row * args.length + start) for each in (args.x, args.origins))
            lefts, rights = (
                (args.length - start - skipped).maximum(0).minimum(args.width).minimum(args.kept)
                for skipped in (0, args.width)
            )
            # How many of the `first` elements come from the left run, which wins ties.
            taken, most = k.variable((first - rights).maximum(0)), k.variable(first.minimum(lefts))
            with k.repeat() as search:
                search.until(taken.value >= most.value)
                middle = (taken.value + most.value) // 2
                fewer = _before(x.load(args.width + first - 1 - middle), x.load(middle), self.descending)
                taken.value, most.value = fewer.select(taken.value, middle + 1), fewer.select(middle, most.value)
            with k.loop(first, (first + PIECE).minimum(lefts + rights).minimum(args.kept)) as place:
                left, right = taken.value, args.width + place - taken.value
                has_left, has_right = left < lefts, right < args.width + rights
                left, right = has_left.select(left, right), has_right.select(right, left)
                source = _before(x.load(right), x.load(left), self.descending).select(right, left)
                args.values.store(row * args.pitch + start + place, x.load(source))
                args.positions.store(row * args.pitch + start + place, origins.load(source))
                taken.value += (source < args.width).astype(int64)


def ranking_layouts(_: Ranking, x: StridedSpec) -> LayoutConstraints:
    order = row_major(x.spec.ndim)
    return LayoutConstraints((order,), (order, order))


def rank(instructions: InstructionList, primitive: Ranking, fused: FusedOps, x: BufferView) -> None:
    merge_sort(instructions, fused.label, x, fused.written, primitive.descending)


def merge_sort(
    instructions: InstructionList, label: str, x: BufferView, results: Sequence[BufferView], descending: bool = False
) -> None:
    """Fill `results` with the first elements of each row in order, and their positions. All are row-major."""
    length, kept = x.shape[-1], results[0].shape[-1]

    def launch(label: str, kernel: ThreadKernel, run: int, threads: int, **arguments: Any) -> Sequence[BufferView]:
        """It leaves runs of that length."""
        runs = results if run >= length else [instructions.new(x.shape, each.spec.dtype) for each in results]
        arguments |= {"values": runs[0], "positions": runs[1], "pitch": runs[0].shape[-1]}
        arguments |= {"count": threads, "length": length, "kept": kept}
        instructions.launch(label, kernel, arguments, ceil_divide(threads, THREADS), runs)
        return runs

    width, (values, origins) = RUN, launch(label, RankSort(descending), RUN, x.spec.size, x=x)
    while width < length:
        pairs, pieces = ceil_divide(length, 2 * width), ceil_divide(min(2 * width, kept), PIECE)
        arguments = {"x": values, "origins": origins, "width": width, "pairs": pairs, "pieces": pieces}
        threads, width = x.spec.size // length * pairs * pieces, 2 * width
        values, origins = launch(f"merge {label}", Merge(descending), width, threads, **arguments)


class _RunningTotal:
    """A sum of float32 carries its rounding errors in a second float32.

    A tree would be as accurate, but then the running sums of weights could fall, or rise at a weight of zero.
    """

    def __init__(self, k: Threads, reduction: Reduction, dtype: DType) -> None:
        self._combine, self.dtype = reduction.formula, accumulator(reduction, dtype)
        identity = k.constant(reduction.identity(self.dtype), self.dtype)
        self.parts = [k.variable(identity) for _ in range(2 if self.dtype == float32 else 1)]

    def add(self, term: Register) -> None:
        term, (high, *rest) = term.astype(self.dtype), self.parts
        total = self._combine(high.value, term)
        for low in rest:  # Knuth's two-sum. An infinite total has no error.
            added = total - high.value
            error = (high.value - (total - added)) + (term - added) + low.value
            error = (abs(error) < inf).select(error, 0)
            total, rounded = total + error, total
            low.value = (abs(total) < inf).select(error - (total - rounded), 0)
        high.value = total


@dataclass(frozen=True)
class Scan:
    """A short row is one thread's. A long one is a block's: each thread totals a piece, and then goes over it again."""

    reduction: Reduction
    long: bool

    def emit(self, k: Threads, args: KernelArguments) -> None:
        total = _RunningTotal(k, self.reduction, args.x.dtype)
        row = k.block if self.long else k.block * THREADS + k.thread
        x, out = args.x + row * args.length, args.out + row * args.length
        start, stop = k.index(0), (row < args.rows).select(args.length, 0)
        if self.long:
            piece, own = (args.length + THREADS - 1) // THREADS, _RunningTotal(k, self.reduction, args.x.dtype)
            start, stop = k.thread * piece, ((k.thread + 1) * piece).minimum(args.length)
            with k.loop(start, stop) as position:
                own.add(x.load(position))
            shared_memory = k.shared(own.dtype, THREADS * len(own.parts))
            for number, part in enumerate(own.parts):
                shared_memory.store(k.thread * len(own.parts) + number, part.value)
            k.barrier()
            with k.loop(k.thread * len(own.parts)) as earlier:
                total.add(shared_memory.load(earlier))
        with k.loop(start, stop) as position:
            total.add(x.load(position))
            out.store(position, total.parts[0].value.astype(out.dtype))


def cumulative_layouts(_: Cumulative, x: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((row_major(x.spec.ndim),), (row_major(x.spec.ndim),))


def accumulate(instructions: InstructionList, primitive: Cumulative, fused: FusedOps, x: BufferView) -> None:
    rows, length = x.spec.size // x.shape[-1], x.shape[-1]
    kernel = Scan(primitive.reduction, long=length > THREADS)
    arguments = {"x": x, "out": fused.written[0], "rows": rows, "length": length}
    instructions.launch(
        fused.label, kernel, arguments, rows if kernel.long else ceil_divide(rows, THREADS), fused.written
    )
