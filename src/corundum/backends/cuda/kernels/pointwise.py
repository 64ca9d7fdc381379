"""The kernels in which each element of the result is one thread's: fused chains, and copies that transpose."""

from dataclasses import dataclass

from corundum.backends.codegen.pointer import Pointer
from corundum.backends.codegen.threads import THREADS, WARP, Threads
from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cuda.kernels.epilogue import Epilogue
from corundum.backends.cuda.runtime.launch import Given
from corundum.ir.dtypes import compute_dtype, int64


@dataclass(frozen=True)
class Pointwise:
    """Neighbouring threads take neighbouring vectors. Its argument `count` is that of the elements."""

    formula: Epilogue
    columns: int | None
    """The length of a row, or None if there is only one."""
    alarm: int | None = None
    """The register that says that a check has failed."""

    def emit(self, k: Threads, given: Given) -> None:
        formula = self.formula
        number = (k.block * THREADS + k.thread) * formula.lanes
        with k.when(number < given.count):
            number = k.counter(number)
            row, column = (number // self.columns, number % self.columns) if self.columns else (k.index(0), number)
            registers = formula.evaluate(formula.read(k, given, row, column))
            formula.write(given, registers, row, column, formula.lanes)
            if self.alarm is not None:
                with k.when(registers[self.alarm].any()):
                    given.fault.store(0, k.index(1))
                    Pointer.at(given.fault.load(1), int64).store(0, k.index(1))


@dataclass(frozen=True)
class Transposing:
    """A block turns a square tile in its own memory, so that both its loads and its stores are coalesced.

    The source is contiguous along the `height` of the tiles, and the destination along their `width`.
    """

    source: tuple[StridedIndex, int]
    destination: tuple[StridedIndex, int]
    """Each has the walk along the other axes, and the stride in the direction in which it is not contiguous."""

    def emit(self, k: Threads, given: Given) -> None:
        tile = k.shared(
            compute_dtype(given.source.dtype), WARP * (WARP + 1)
        )  # The gap spreads a column over the banks.
        rest = k.counter(k.block // k.counter(given.across))
        left, top = (k.block - rest * given.across) * WARP, rest % k.counter(given.down) * WARP
        source = given.source + self.source[0].offset(rest // k.counter(given.down))
        destination = given.destination + self.destination[0].offset(rest // k.counter(given.down))
        lane, lines = k.thread % WARP, [k.thread // WARP + line for line in range(0, WARP, THREADS // WARP)]
        for line in lines:
            with k.when((top + lane < given.height) & (left + line < given.width)):
                tile.store(line * (WARP + 1) + lane, source.load(top + lane + (left + line) * self.source[1]))
        k.barrier()
        for line in lines:
            with k.when((top + line < given.height) & (left + lane < given.width)):
                element = tile.load(lane * (WARP + 1) + line).astype(destination.dtype)
                destination.store((top + line) * self.destination[1] + left + lane, element)
