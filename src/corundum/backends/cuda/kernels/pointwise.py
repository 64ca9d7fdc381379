"""The kernels in which each element of the result is one thread's: fused operations, and transposing copies."""

from dataclasses import dataclass

from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cuda.kernels.epilogue import Epilogue
from corundum.backends.cuda.runtime.launch import KernelArguments
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.threads import THREADS, WARP, Threads
from corundum.ir.dtypes import compute_dtype, int64


@dataclass(frozen=True)
class Pointwise:
    """Neighbouring threads take neighbouring vectors. Its argument `count` is that of the elements."""

    epilogue: Epilogue
    columns: int | None
    """The length of a row, or None if there is only one."""
    failure_register: int | None = None
    """The register that says that a check has failed."""

    def emit(self, k: Threads, args: KernelArguments) -> None:
        epilogue = self.epilogue
        number = (k.block * THREADS + k.thread) * epilogue.lanes
        with k.when(number < args.count):
            number = k.counter(number)
            row, column = (number // self.columns, number % self.columns) if self.columns else (k.index(0), number)
            registers = epilogue.evaluate(epilogue.read(k, args, row, column))
            epilogue.write(args, registers, row, column, epilogue.lanes)
            if self.failure_register is not None:
                with k.when(registers[self.failure_register].any()):
                    args.fault.store(0, k.index(1))
                    Pointer.at(args.fault.load(1), int64).store(0, k.index(1))


@dataclass(frozen=True)
class Transposition:
    """A block transposes a square tile in shared memory, so that both its loads and its stores are coalesced.

    The source is contiguous along the `height` of the tiles, and the destination along their `width`.
    """

    source: tuple[StridedIndex, int]
    destination: tuple[StridedIndex, int]
    """Each has the index over the other axes, and the stride in the direction in which it is not contiguous."""

    def emit(self, k: Threads, args: KernelArguments) -> None:
        tile = k.shared(compute_dtype(args.source.dtype), WARP * (WARP + 1))  # The padding avoids bank conflicts.
        rest = k.counter(k.block // k.counter(args.across))
        left, top = (k.block - rest * args.across) * WARP, rest % k.counter(args.down) * WARP
        source = args.source + self.source[0].offset(rest // k.counter(args.down))
        destination = args.destination + self.destination[0].offset(rest // k.counter(args.down))
        lane, lines = k.thread % WARP, [k.thread // WARP + line for line in range(0, WARP, THREADS // WARP)]
        for line in lines:
            with k.when((top + lane < args.height) & (left + line < args.width)):
                tile.store(line * (WARP + 1) + lane, source.load(top + lane + (left + line) * self.source[1]))
        k.barrier()
        for line in lines:
            with k.when((top + line < args.height) & (left + lane < args.width)):
                element = tile.load(lane * (WARP + 1) + line).astype(destination.dtype)
                destination.store((top + line) * self.destination[1] + left + lane, element)
