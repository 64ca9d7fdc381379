"""What an integer GEMM needs besides panels: the sums that take out the zero point, and each panel's microkernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add
from typing import Any

from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.fusion.epilogue import Accumulators
from corundum.backends.cpu.kernels.gemm.integer import PAIRS_LIMIT, WORD, IntegerMicrokernel
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import int32
from corundum.ir.spec import Spec


@dataclass(frozen=True)
class PanelStatistics:
    """For each panel, the sum of each column, and its grade: 1 if it suits `PairSums`, and 2 if `QuadSums` too."""

    columns: int
    run: int

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first, lanes = args.chunk * args.piece, self.columns
        with k.loop(first, (first + args.piece).minimum(args.panels)) as panel:
            words = args.packed.cast(int32) + panel * args.steps * (2 * lanes)
            total, pairs, quads = (k.variable(k.constant(0, int32, lanes)) for _ in range(3))
            with k.loop(args.steps) as step:
                rows = [words.load((2 * step + word) * lanes, lanes) for word in range(2)]
                if self.run > WORD:  # A column's two words are neighbours.
                    rows = [rows[0].shuffle(range(word, 2 * lanes, 2), rows[1]) for word in range(2)]
                weights = [row << (24 - 8 * place) >> 24 for row in rows for place in range(WORD)]
                total.value = reduce(add, weights, total.value)
                for parts in ([x.maximum(0) for x in weights], [(-x).maximum(0) for x in weights]):
                    sums = list(map(add, parts[::2], parts[1::2]))
                    pairs.value = reduce(Register.maximum, sums, pairs.value)
                    quads.value = reduce(Register.maximum, map(add, sums[:2], sums[2:]), quads.value)
            args.sums.store(panel * lanes, total.value)
            fits = ((~(each.value > PAIRS_LIMIT).any()).astype(int32) for each in (pairs, quads))
            args.grades.store(panel, reduce(add, fits))


@dataclass(frozen=True)
class ZeroPoints:
    """The part of a GEMM kernel that is only for integers. `rows` finds the zero point of a row."""

    rows: StridedIndex
    offset: int

    def microkernel(self, args: KernelArguments, panel: Register) -> Register:
        """The fastest that is exact for this panel."""
        chosen: Register = args.microkernels[0]
        for grade, faster in enumerate(args.microkernels[1:], 1):
            chosen = (args.grades.load(panel) >= grade).select(faster, chosen)
        return chosen

    def centred(self, args: KernelArguments, row: Index, products: Pointer, first: Index) -> Accumulators:
        """The results of a row, given the `products` with its stored values. Its sums begin at `first`."""
        zero = args.zero.load(self.rows.offset(row)).astype(int32) - self.offset
        return lambda column, lanes: [products.load(column, lanes) - zero * args.sums.load(column + first, lanes)]


def zero_points(
    instructions: InstructionList,
    microkernels: Sequence[IntegerMicrokernel],
    packed: BufferView,
    k_size: int,
    zero: BufferView,
    rows: StridedIndex,
) -> tuple[ZeroPoints, dict[str, Any]]:
    """With the kernel's further arguments. `packed` holds whole panels, each of `k_size` rows."""
    first = microkernels[0]
    panels = prod(packed.shape) // first.panel_size(k_size)
    sums, grades = (BufferView.new(Spec((length,), int32)) for length in (panels * first.columns, panels))
    piece, chunks = cut(panels, chunks_for(packed.spec.size))
    sizes = {"piece": piece, "panels": panels, "steps": k_size // first.depth}
    arguments = {"packed": packed, "sums": sums, "grades": grades, **sizes}
    instructions.launch("sum columns", PanelStatistics(first.columns, first.run), arguments, chunks, [sums, grades])
    own = {"zero": zero, "sums": sums, "grades": grades, "microkernels": list(microkernels)}
    return ZeroPoints(rows, first.offset), own
