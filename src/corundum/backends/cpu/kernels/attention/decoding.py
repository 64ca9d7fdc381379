"""Attention for a few queries over many keys, as in generating a token (flash decoding).

Here each vector lane holds one key's score. The keys are cut into pieces of a fixed length, so that few heads still
make many chunks, and a result does not depend on a cache's capacity. One kernel takes each piece's softmax on its own,
and another combines the pieces. Neither touches a piece that no query sees.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from corundum.backends.cpu.kernels.attention.scores import AttentionKernel, Head, additive
from corundum.backends.cpu.kernels.gemm.blocks import Matrix
from corundum.backends.cpu.kernels.prefetch import prefetch_lines
from corundum.backends.cpu.kernels.scratch import Scratch
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.functions import exp_nonpositive
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register

PIECE = 64
"""Keys. The queries that share them take turns, so a piece should stay in L1."""
STATISTICS = 2
"""A piece's result is its largest score, the sum of its exponentials, and then its weighted sum of the values."""

_VALUE_VECTORS = 4
_KEYS_AT_ONCE = 8  # Each has its address in a general register.


def _sum_each(vectors: Sequence[Register]) -> Register:
    """A vector whose lane `i` is the sum of the lanes of `vectors[i]`. Both counts are powers of two."""
    count = len(vectors)
    while len(vectors) > 1:  # Each step adds neighbouring lanes, and packs two vectors into one.
        picks = [range(first, 2 * vectors[0].lanes, 2) for first in (0, 1)]
        vectors = [
            a.shuffle(picks[0], b) + a.shuffle(picks[1], b) for a, b in zip(vectors[::2], vectors[1::2], strict=True)
        ]
    (total,) = vectors
    while total.lanes > count:
        total = total.shuffle(range(0, total.lanes, 2)) + total.shuffle(range(1, total.lanes, 2))
    return total


def _largest(vector: Register) -> Register:
    while (half := vector.lanes // 2) > 0:
        vector = vector.shuffle(range(half)).maximum(vector.shuffle(range(half, 2 * half)))
    return vector


@dataclass(frozen=True)
class AttendPieces(AttentionKernel):
    """A chunk has the `sharing` heads that use the same keys and values, and every `splits`-th piece of those."""

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        scratch = Scratch(args, args.partial.dtype)
        query, scores = scratch.floats(self.width), scratch.floats(2 * PIECE)
        first_head = args.chunk // args.splits * args.sharing
        filled = self.visible_keys(args, self.head(args, first_head), args.queries)
        with (
            k.loop(args.chunk % args.splits * PIECE, filled, args.splits * PIECE) as first,
            k.loop(first_head, first_head + args.sharing) as number,
        ):
            head = self.head(args, number)
            with k.loop(args.queries) as row:
                count = (self.visible_keys(args, head, row + 1) - first).minimum(PIECE)
                piece = (number * args.queries + row) * args.pieces + first // PIECE
                with k.when(count > 0):
                    for column, lanes in k.vectors(0, self.width, k.target.lanes(query.dtype), self.width):
                        query.store(column, head["query"].load(row, column, lanes) * self.primitive.scale)
                    self._score(k, head, query, first, count, scores)
                    if self.primitive.masked:
                        for key, lanes in k.vectors(0, count, k.target.lanes(query.dtype)):
                            added = additive(k, head["mask"].load(row, first + key, lanes), scores.dtype)
                            scores.store(key, scores.load(key, lanes) + added)
                    out = args.partial + piece * (STATISTICS + self.value_width)
                    self._exponentiate(k, scores, count, out)
                    self._weigh(k, head["value"].at(first), scores, count, out + STATISTICS)

    def _score(self, k: Kernel, head: Head, query: Pointer, first: Register, count: Register, scores: Pointer) -> None:
        size = k.target.lanes(query.dtype)
        together, zero = min(size, _KEYS_AT_ONCE), k.constant(0, query.dtype, size)
        with k.loop(0, count, together) as start:
            numbers = [first + (start + i).minimum(count - 1) for i in range(together)]
            keys, totals = [head["key"].at(number) for number in numbers], [k.variable(zero) for _ in numbers]
            for column, lanes in k.vectors(0, self.width, size, self.width):
                factor = query.load(column, lanes)
                for key, total, number in zip(keys, totals, numbers, strict=True):
                    if lanes == size:
                        total.value = factor.multiply_add(key.load(0, column, lanes), total.value)
                        prefetch_lines(head["value"].at(number, column).start, lanes)
                    else:
                        products = (factor * key.load(0, column, lanes)).shuffle([i % lanes for i in range(size)])
                        total.value += products.shuffle([i if i < lanes else size for i in range(size)], zero)
            scores.store(start, _sum_each([total.value for total in totals]))

    def _exponentiate(self, k: Kernel, scores: Pointer, count: Register, out: Pointer) -> None:
        dtype, lanes = scores.dtype, k.target.lanes(scores.dtype)
        scores.store(count, k.constant(-math.inf, dtype, lanes))
        # A finite maximum, so that a masked score lies infinitely far below it and no difference is NaN.
        maxima = k.variable(k.constant(float(np.finfo(dtype).min), dtype, lanes))
        with k.loop(0, count, lanes) as key:
            maxima.value = maxima.value.maximum(scores.load(key, lanes))
        largest, total = _largest(maxima.value), k.variable(k.constant(0, dtype, lanes))
        with k.loop(0, count, lanes) as key:
            scores.store(key, power := exp_nonpositive(scores.load(key, lanes) - largest))
            total.value += power
        out.store(0, largest)
        out.store(1, _sum_each([total.value]))

    def _weigh(self, k: Kernel, values: Matrix, weights: Pointer, count: Register, out: Pointer) -> None:
        most = _VALUE_VECTORS * k.target.lanes(out.dtype)
        for column, lanes in k.vectors(0, self.value_width, most, self.value_width):
            total = k.variable(k.constant(0, out.dtype, lanes))
            with k.loop(count) as key:
                total.value = values.load(key, column, lanes).multiply_add(weights.load(key), total.value)
            out.store(column, total.value)


@dataclass(frozen=True)
class CombinePieces(AttentionKernel):
    """A chunk has some of the rows of the result, counted over all heads."""

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        dtype, first, size = args.partial.dtype, args.chunk * args.rows, STATISTICS + self.value_width
        with k.loop(first, (first + args.rows).minimum(args.heads * args.queries)) as number:
            head, row = self.head(args, number // args.queries), number % args.queries
            count = (self.visible_keys(args, head, row + 1) + (PIECE - 1)) // PIECE
            pieces = Matrix(args.partial + number * args.pieces * size, size)
            largest, total = k.variable(k.constant(-math.inf, dtype)), k.variable(k.constant(0, dtype))
            with k.loop(count) as piece:
                largest.value = largest.value.maximum(pieces.load(piece, 0))
            with k.loop(count) as piece:
                total.value += exp_nonpositive(pieces.load(piece, 0) - largest.value) * pieces.load(piece, 1)
            blind = total.value == 0
            inverse = blind.select(0, 1 / total.value)
            head["row_max"].store(row, 0, blind.select(0, largest.value))
            head["inverse_sum"].store(row, 0, inverse)
            for column, lanes in k.vectors(
                0, self.value_width, _VALUE_VECTORS * k.target.lanes(dtype), self.value_width
            ):
                sums = k.variable(k.constant(0, dtype, lanes))
                with k.loop(count) as piece:
                    rescale = exp_nonpositive(pieces.load(piece, 0) - largest.value)
                    sums.value = pieces.load(piece, STATISTICS + column, lanes).multiply_add(rescale, sums.value)
                head["out"].store(row, column, sums.value * inverse)
