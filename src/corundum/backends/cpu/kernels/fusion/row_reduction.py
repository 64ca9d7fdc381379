"""The kernel for softmax, layer norm and their like: each row is reduced, perhaps several times, and then finished."""

from dataclasses import dataclass
from math import prod
from typing import Any

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.codegen.value import Register
from corundum.backends.cpu.kernels.fusion.elementwise import sweep_lanes
from corundum.backends.cpu.kernels.fusion.epilogue import Epilogue, Operands, Total
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_ELEMENTS, InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.ir.primitive import Kind
from corundum.ir.spec import Order


@dataclass(frozen=True)
class Rows:
    """Each pass computes again whatever it needs of the row, which costs less than keeping it."""

    formula: Epilogue

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        first = given.chunk * given.piece
        with k.loop(first, (first + given.piece).minimum(given.rows)) as row:
            self._row(k, Operands(k, self.formula, given, row), given.columns)

    def _row(self, k: Kernel, operands: Operands, columns: Register) -> None:
        formula = self.formula
        operations = dict(enumerate(formula.operations, len(formula.loads)))
        scalars = dict(operands.fixed)  # The registers that are known, and the same all along the row.

        def evaluate(known: dict[int, Register]) -> dict[int, Register]:
            """Everything that follows from `known` without a reduction. LLVM drops what a pass does not use."""
            for register, operation in operations.items():
                ready = register not in known and all(argument in known for argument in operation.arguments)
                if ready and operation.primitive.kind is not Kind.REDUCTION:
                    known[register] = operation.apply(known)  # type: ignore[arg-type]
            return known

        def vectors() -> Any:
            for column, lanes in k.vectors(0, formula.columns or columns, formula.lanes, formula.columns):
                yield column, lanes, evaluate(dict(enumerate(operands.load(column, lanes))) | scalars)

        waiting = {
            r: Total(k, op, formula.lanes) for r, op in operations.items() if op.primitive.kind is Kind.REDUCTION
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
            for sink, (register, access) in zip(operands.sinks, formula.stores, strict=True)
        ]
        if any(step for _, _, step in stores):
            for column, lanes, registers in vectors():
                for sink, register, step in stores:
                    if step:
                        sink.store(column * step, registers[register].broadcast(lanes), step)
        for sink, register, step in stores:
            if not step:
                sink.store(0, scalars[register])


def along_rows(steps: InstructionList, chain: CpuFusedOps, order: Order, axis: int) -> None:
    others = [other for other in order if other != axis]
    rows, columns = prod(chain.shape) // chain.shape[axis], chain.shape[axis]
    formula, arguments = chain.bind(others, [axis], sweep_lanes(steps.target), columns if rows > 1 else None)
    piece, chunks = cut(rows, chunks_for(rows * columns, CHUNK_ELEMENTS // 2))
    arguments |= {"rows": rows, "columns": columns, "piece": piece}
    steps.launch(
        chain.label,
        Rows(formula),
        arguments,
        chunks,
        chain.written,
        flops=chain.flops,
        pointwise=frozenset(chain.views),
    )
