"""The microkernel for Arm's matrix instructions, each of which multiplies two rows by two columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from corundum.backends.cpu.kernels.gemm.microkernel import Accumulators, Microkernel
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register, join
from corundum.ir.dtypes import int64


@dataclass(frozen=True)
class RowPairs(Microkernel):
    """A step, and a run, are 8 bytes of K. The two accumulators of a pair of rows hold two columns each."""

    @staticmethod
    def spare_registers(vectors: int) -> int:
        return 8  # Four pairs of rows, and the columns that pass them.

    def multiply(self, total: Register, rows: Register, columns: Register) -> Register:
        raise NotImplementedError

    def interleaved(self, cells: dict[tuple[int, int], Register]) -> dict[tuple[int, int], Register]:
        pairs = ((i, j, cells[i, j], cells[i + 1, j]) for i, j in cells if i % 2 == 0 and (i + 1, j) in cells)
        halves = enumerate(([0, 1, 4, 5], [2, 3, 6, 7]))
        return cells | {
            (i + half, j): upper.shuffle(picks, lower) for (half, picks), (i, j, upper, lower) in product(halves, pairs)
        }

    def add_outer_product(
        self, k: Kernel, accumulators: Accumulators, a: Sequence[Pointer], offset: Index, b: Pointer
    ) -> None:
        runs = [(start + offset).cast(int64).load() for start in a]
        pairs = [join(runs[i : i + 2]).broadcast(2) for i in range(0, len(a), 2)]
        for j in range(0, self.columns, self.lanes):
            halves = [b.cast(int64).load(j + 2 * half, 2) for half in range(2)]
            for i in range(len(a) - len(a) % 2):
                total = accumulators[i, j]
                total.value = k.in_order(self.multiply(total.value, pairs[i // 2], halves[i % 2]))
            if len(a) % 2:  # The last row is paired with itself, and keeps one half of each product.
                total = accumulators[len(a) - 1, j]
                left, right = (self.multiply(total.value, pairs[-1], half) for half in halves)
                total.value = k.in_order(left.shuffle([0, 1, 6, 7], right))
