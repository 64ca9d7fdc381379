"""The kernel for softmax, layer norm and their like: each row is reduced, perhaps several times, and then finished."""

from dataclasses import dataclass
from math import prod
from typing import Any

from corundum.backends.cpu.kernels.fusion.elementwise import elementwise_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue, Operands, RowReducer
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_ELEMENTS, InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.value import Register
from corundum.ir.primitive import Kind
from corundum.ir.spec import Order


@dataclass(frozen=True)
class RowReduction:
    """Each pass computes again whatever it needs of the row, which costs less than keeping it."""

    epilogue: Epilogue

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first = args.chunk * args.piece
        with k.loop(first, (first + args.piece).minimum(args.rows)) as row:
            self._row(k, Operands(k, self.epilogue, args, row), args.columns)

    def _row(self, k: Kernel, operands: Operands, columns: Register) -> None:
        epilogue = self.epilogue
        operations = dict(enumerate(epilogue.operations, len(epilogue.loads)))
        scalars = dict(operands.fixed)  # The registers that are known, and the same all along the row.

        def evaluate(known: dict[int, Register]) -> dict[int, Register]:
            """Everything that follows from `known` without a reduction. LLVM drops what a pass does not use."""
            for register, operation in operations.items():
                ready = register not in known and all(argument in known for argument in operation.arguments)
                if ready and operation.primitive.kind is not Kind.REDUCTION:
                    known[register] = operation.apply(known)  # type: ignore[arg-type]
            return known

        def vectors() -> Any:
            for column, lanes in k.vectors(0, epilogue.columns or columns, epilogue.lanes, epilogue.columns):
                yield column, lanes, evaluate(dict(enumerate(operands.load(column, lanes))) | scalars)

        waiting = {
            r: RowReducer(k, op, epilogue.lanes) for r, op in operations.items() if op.primitive.kind is Kind.REDUCTION
        }
        while waiting:
            evaluate(scalars)
            for _, lanes, registers in vectors():
                ready = [register for register in waiting if operations[register].arguments[0] in registers]
                for register in ready:
                    waiting[register].add(registers[operations[register].arguments[0]].broadcast(lanes))
            scalars |= {register: waiting.pop(register).value.astype(operations[register].dtype) for register in ready}
        evaluate(scalars)
        stores = [
            (sink, register, access.step)
            for sink, (register, access) in zip(operands.sinks, epilogue.stores, strict=True)
        ]
        if any(step for _, _, step in stores):
            for column, lanes, registers in vectors():
                for sink, register, step in stores:
                    if step:
                        sink.store(column * step, registers[register].broadcast(lanes), step)
        for sink, register, step in stores:
            if not step:
                sink.store(0, scalars[register])


def lower_row_reduction(instructions: InstructionList, fused: CpuFusedOps, order: Order, axis: int) -> None:
    others = [other for other in order if other != axis]
    rows, columns = prod(fused.shape) // fused.shape[axis], fused.shape[axis]
    epilogue, arguments = fused.bind(
        others, [axis], elementwise_lanes(instructions.target), columns if rows > 1 else None
    )
    piece, chunks = cut(rows, chunks_for(rows * columns, CHUNK_ELEMENTS // 2, instructions.threads))
    arguments |= {"rows": rows, "columns": columns, "piece": piece}
    instructions.launch(
        fused.label,
        RowReduction(epilogue),
        arguments,
        chunks,
        fused.written,
        flops=fused.flops,
        pointwise=frozenset(fused.views),
    )
