"""The kernel for reductions, and for softmax, layer norm and their like, which go on with the results.

Each result has a *team* of threads in one block. If that leaves the GPU short of work, the terms are cut into *splits*,
whose partial results a second launch combines. The shapes alone fix the order of the sums, so the results are the same
on every run and GPU.

Most GPUs are 32 to 64 times slower in float64, so float32 is summed in float32. No total has more than a few dozen
terms before it joins others in a tree, so the error grows only with the logarithm of their count.
"""

from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

from corundum.backends.common.buffer_views import ceil_divide
from corundum.backends.common.fused_ops import Operation
from corundum.backends.cuda.kernels.epilogue import Epilogue
from corundum.backends.cuda.runtime.launch import KernelArguments
from corundum.backends.dsl.threads import THREADS, WARP, Threads
from corundum.backends.dsl.value import Register
from corundum.ir.dtypes import DType, compute_dtype
from corundum.primitives.reductions import Reduction, Sum

BLOCKS = 1024
"""Enough to fill the largest GPUs."""
TERMS_PER_THREAD, TERMS_PER_SPLIT = 4, 8
"""The fewest loop iterations that a thread is worth, and the fewest that a second launch is."""
MOST_TERMS = 32
"""In a level of the tree, and in a split: longer blocks would leave much of the GPU idle while the last ones finish."""
LINE_THREADS, CACHED_VECTORS = 8, 1 << 16
"""So many vectors fill a cache line. But so few are summed soonest by the most threads, wherever each one reads."""


class Geometry(NamedTuple):
    team: int
    tiles: int
    """The blocks in each split."""
    splits: int
    depth: int
    """The levels of the tree in which one thread combines its own terms."""

    @classmethod
    def of(cls, results: int, terms: int, along_rows: bool, divisible: bool) -> "Geometry":
        """The two counts are of vectors. Threads that are neighbours read neighbours."""
        if along_rows:
            team = min(max(_power_of_two(terms // TERMS_PER_THREAD), min(_power_of_two(terms), WARP)), THREADS)
        else:
            neighbours = 1 if results * terms <= CACHED_VECTORS else min(_power_of_two(results), LINE_THREADS)
            team = min(THREADS // neighbours, _power_of_two(terms // TERMS_PER_THREAD))
        tiles = ceil_divide(results, THREADS // team)
        iterations = terms // team
        splits = max(min(BLOCKS // tiles, iterations // TERMS_PER_SPLIT), iterations // MOST_TERMS, 1)
        splits, depth = splits if divisible else 1, 1
        while iterations // splits >= 2 * MOST_TERMS**depth:
            depth += 1
        return cls(team, tiles, splits, depth)


def _power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def accumulator(reduction: Reduction, dtype: DType) -> DType:
    """A product keeps its float64: in float32, one part of it could overflow and another underflow."""
    return compute_dtype(dtype if isinstance(reduction, Sum) else reduction.accumulator(dtype))


@dataclass(frozen=True)
class ReductionKernel:
    """Its arguments count the `results`, their `terms`, the `tiles` and the `splits`.

    With several splits, each stores its partial results, unrounded, `results` elements after the previous one's.
    """

    epilogue: Epilogue
    along_rows: bool
    """Each row gives a result. Otherwise each column does, and a thread has a vector of them."""
    team: int
    depth: int
    is_split: bool
    finishes_rows: bool
    """Some stores need the totals. Each pass computes again whatever it needs of the row, which is in the cache."""

    def emit(self, k: Threads, args: KernelArguments) -> None:
        epilogue, teams = self.epilogue, THREADS // self.team
        split = k.block // k.counter(args.tiles) if self.is_split else k.index(0)
        member, own = (
            (k.thread % self.team, k.thread // self.team) if self.along_rows else (k.thread // teams, k.thread % teams)
        )
        result_lanes, term_lanes = (1, epilogue.lanes) if self.along_rows else (epilogue.lanes, 1)
        result = ((k.block - split * args.tiles) * teams + own) * result_lanes
        # A thread without a result has no terms, but it must still reach the barriers.
        wanted = result < args.results
        result = k.counter(wanted.select(result, 0))
        start, stop = (split * self.team + member) * term_lanes, wanted.select(args.terms, 0)
        step = args.splits * (self.team * term_lanes)
        totals: dict[int, Register] = {}

        def position(term: Register) -> tuple[Register, Register]:
            return (result, term) if self.along_rows else (term, result)

        def read(term: Register) -> tuple[tuple[Register, Register], dict[int, Register]]:
            at = position(k.counter(term))
            return at, epilogue.evaluate(epilogue.read(k, args, *at) | totals)

        def leaf(term: Register) -> dict[int, Register]:
            """The terms of the reductions that need no total but those which are known."""
            at, registers = read(term)
            if not self.finishes_rows:
                epilogue.write(args, registers, *at, epilogue.lanes)
            return {r: registers[each.arguments[0]] for r, each in waiting.items() if each.arguments[0] in registers}

        def tree(start: Register, stop: Register, depth: int) -> dict[int, Register]:
            running = {register: k.variable(self._identity(k, each)) for register, each in waiting.items()}
            span = step * MOST_TERMS ** (depth - 1)
            with k.loop(start, stop, span) as term:
                parts = leaf(term) if depth == 1 else tree(term, (term + span).minimum(stop), depth - 1)
                for register, part in parts.items():
                    total = running[register].value
                    running[register].value = waiting[register].primitive.formula(
                        total, part.astype(total.dtype).broadcast(epilogue.lanes)
                    )
            return {register: running[register].value for register in parts}

        waiting = {r: each for r, each in epilogue.numbered.items() if isinstance(each.primitive, Reduction)}
        while waiting:
            for register, own in tree(start, stop, self.depth).items():
                totals[register] = self._total(k, waiting.pop(register), own)

        if self.finishes_rows:
            whole = {register for register, access in epilogue.stores if any(access.columns.strides)}
            if whole:
                with k.loop(start, stop, step) as term:
                    at, registers = read(term)
                    epilogue.write(args, {register: registers[register] for register in whole}, *at, epilogue.lanes)
            totals = epilogue.evaluate(self._constant_along_row(args, result) | totals)
            totals = {register: total for register, total in totals.items() if register not in whole}
        with k.when(wanted & (member == 0)):
            sinks = KernelArguments(stores=[base + split * args.results for base in args.stores])
            epilogue.write(sinks, totals, *position(k.index(0)), result_lanes)

    def _identity(self, k: Threads, operation: Any) -> Register:
        reduction, dtype = operation.primitive, operation.dtype
        return k.constant(reduction.identity(dtype), accumulator(reduction, dtype), self.epilogue.lanes)

    def _total(self, k: Threads, operation: Operation, own: Register) -> Register:
        combine = operation.primitive.formula
        if self.along_rows:
            total = k.combine(reduce(combine, own.split()), combine, self.team)
        else:
            total = k.combine(own, combine, self.team, THREADS // self.team)
        return total if self.is_split else total.astype(operation.dtype)

    def _constant_along_row(self, args: KernelArguments, row: Register) -> dict[int, Register]:
        loads = enumerate(zip(args.loads, self.epilogue.loads, strict=True))
        return {i: at.load(base, at.rows.offset(row), 1) for i, (base, at) in loads if not any(at.columns.strides)}
