"""Microkernels for uint8 times int8, one for each kind of instruction. Their sums are exact, and so all the same.

A step covers 8 elements of K. A panel holds words: 4 neighbours along K, which share a lane of an accumulator.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import ClassVar

from corundum.backends.cpu.kernels.gemm.microkernel import Accumulators, Microkernel
from corundum.backends.cpu.kernels.gemm.row_pairs import RowPairs
from corundum.backends.dsl import dot_products
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Index, Register
from corundum.ir.dtypes import DType, int8, int16, int32, uint8

WORD = 4
PAIRS_LIMIT = 128
"""A sum of weights up to this, times any uint8, fits an int16."""


@dataclass(frozen=True)
class IntegerMicrokernel(Microkernel):
    depth, run, unroll = 2 * WORD, WORD, 2
    offset: ClassVar[int] = 0
    """What it takes from each element of `a`."""

    @property
    def a(self) -> DType:
        return uint8

    @property
    def b(self) -> DType:
        return int8

    def _words(self, b: Pointer, word: int) -> list[Register]:
        """One row of words of a panel."""
        return [b.cast(int32).load(word * self.columns + j, self.lanes) for j in range(0, self.columns, self.lanes)]

    def _broadcast(self, a: Pointer, offset: Index, word: int) -> Register:
        return (a + offset).cast(int32).load(word).broadcast(self.lanes)

    def dot(self, total: Register, a: Register, b: Register) -> Register:
        raise NotImplementedError

    def add_outer_product(
        self, k: Kernel, accumulators: Accumulators, a: Sequence[Pointer], offset: Index, b: Pointer
    ) -> None:
        for word in range(2):
            row = self._words(b, word)
            for i, start in enumerate(a):
                factor = self._broadcast(start, offset, word)
                for j, vector in enumerate(row):
                    total = accumulators[i, j * self.lanes]
                    total.value = k.in_order(self.dot(total.value, factor, vector))


@dataclass(frozen=True)
class Vnni(IntegerMicrokernel):
    """x86's `vpdpbusd`, of AVX-512 VNNI or AVX-VNNI."""

    def dot(self, total: Register, a: Register, b: Register) -> Register:
        return dot_products.vpdpbusd(total, a, b)


@dataclass(frozen=True)
class WidenedBytes(IntegerMicrokernel):
    """For any CPU and any weights: it multiplies the even and the odd bytes apart, as int16."""

    @staticmethod
    def spare_registers(vectors: int) -> int:
        return 2 * vectors + 4

    def dot(self, total: Register, a: Register, b: Register) -> Register:
        return dot_products.widened_dot(total, a, b)


@dataclass(frozen=True)
class PairSums(IntegerMicrokernel):
    """x86's `pmaddubsw`, which adds two products in an int16. It is right only for weights that cannot overflow that.

    Of each two neighbours, the positive weights and the negative ones may each add up to `PAIRS_LIMIT`.
    """

    spare_registers = staticmethod(WidenedBytes.spare_registers)

    def dot(self, total: Register, a: Register, b: Register) -> Register:
        return total + dot_products.pmaddwd(dot_products.pmaddubsw(a, b), 1)


@dataclass(frozen=True)
class QuadSums(PairSums):
    """It adds the int16 sums of a step's two words before it widens them, which saves a quarter of the multiplications.

    So the limit holds for four weights: a pair of the first word with the same pair of the second.
    """

    def add_outer_product(
        self, k: Kernel, accumulators: Accumulators, a: Sequence[Pointer], offset: Index, b: Pointer
    ) -> None:
        first, second = (self._words(b, word) for word in range(2))
        for i, start in enumerate(a):
            factor = self._broadcast(start, offset, 0)
            halves = [k.in_order(dot_products.pmaddubsw(factor, vector).bits_as(int32)) for vector in first]
            factor = self._broadcast(start, offset, 1)
            for j, (half, vector) in enumerate(zip(halves, second, strict=True)):
                total, sums = (
                    accumulators[i, j * self.lanes],
                    half.bits_as(int16) + dot_products.pmaddubsw(factor, vector),
                )
                total.value = k.in_order(total.value + dot_products.pmaddwd(sums, 1))


@dataclass(frozen=True)
class SignedDot(IntegerMicrokernel):
    """Arm's `sdot`, for which both operands are signed."""

    offset = 128

    @staticmethod
    def spare_registers(vectors: int) -> int:
        return 2 * vectors + 4

    def add_outer_product(
        self, k: Kernel, accumulators: Accumulators, a: Sequence[Pointer], offset: Index, b: Pointer
    ) -> None:
        rows = [self._words(b, word) for word in range(2)]
        for i, start in enumerate(a):
            words = (start.load(offset, self.depth) ^ 0x80).bits_as(int32)
            for word, row in enumerate(rows):
                for j, vector in enumerate(row):
                    total = accumulators[i, j * self.lanes]
                    total.value = k.in_order(dot_products.sdot(total.value, vector, words.shuffle([word] * self.lanes)))


@dataclass(frozen=True)
class MatrixDot(RowPairs, IntegerMicrokernel):
    """Arm's `usmmla`, the `smmla` for unsigned activations."""

    run = IntegerMicrokernel.depth

    def multiply(self, total: Register, rows: Register, columns: Register) -> Register:
        return dot_products.usmmla(total, rows, columns)


@dataclass(frozen=True)
class LongProducts(IntegerMicrokernel):
    """For Arm without dot products: `smlal` adds four products of int16, as many as an FMA does of float32."""

    unroll = 1

    @staticmethod
    def spare_registers(vectors: int) -> int:
        return 4 * vectors + 4

    def add_outer_product(
        self, k: Kernel, accumulators: Accumulators, a: Sequence[Pointer], offset: Index, b: Pointer
    ) -> None:
        lanes, by_place = self.lanes, [WORD * lane + place for place in range(WORD) for lane in range(self.lanes)]
        words = [x.bits_as(int8).shuffle(by_place) for word in range(2) for x in self._words(b, word)]
        halves = [k.in_order(x.shuffle(range(n, n + 2 * lanes)).astype(int16)) for x in words for n in (0, 2 * lanes)]
        for i, start in enumerate(a):
            factors = k.in_order(start.load(offset, self.depth).astype(int16))
            for word, place, j in product(range(2), range(WORD), range(self.vectors)):
                half, first = halves[2 * (word * self.vectors + j) + place // 2], place % 2 * lanes
                weights, factor = (
                    half.shuffle(range(first, first + lanes)),
                    factors.shuffle([WORD * word + place] * lanes),
                )
                total = accumulators[i, j * lanes]
                total.value = k.in_order(total.value + weights.astype(int32) * factor.astype(int32))


def integer_microkernels(target: Target, columns: int) -> list[IntegerMicrokernel]:
    """Of one shape. The first suits any weights, and each further one is faster and asks more of them."""
    kinds: list[type[IntegerMicrokernel]] = [WidenedBytes]
    if target.has("avx512vnni" if target.vector_bytes == 64 else "avxvnni"):
        kinds = [Vnni]
    elif target.is_x86 and (target.has("ssse3") or target.has("avx2") or target.has("avx512bw")):
        kinds += [PairSums, QuadSums]
    elif target.is_arm and target.vector_bytes == 16:
        kinds = [MatrixDot if target.has("i8mm") else SignedDot if target.has("dotprod") else LongProducts]
    shape = kinds[-1].for_columns(target, int32, columns)
    return [kind(int32, shape.rows, shape.vectors, shape.lanes) for kind in kinds]
