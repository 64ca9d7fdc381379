"""The kernel that quantises each row by its own range: two passes, of which the second finds the row in L1."""

from dataclasses import dataclass
from functools import reduce
from math import prod
from operator import add, mul
from typing import cast

from corundum.backends.common.strided_index import StridedIndex
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import float32, uint8
from corundum.ir.spec import StridedSpec, row_major
from corundum.ir.symbolic import fixed
from corundum.primitives.quantization.conversions import LEAST_SCALE, Quantize, QuantizeRows

_VECTORS = 4  # Their bytes fill one register.


@dataclass(frozen=True)
class RowQuantization:
    rows: StridedIndex
    columns: int

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first, lanes = args.chunk * args.piece, k.target.lanes(float32)
        with k.loop(first, (first + args.piece).minimum(args.rows)) as row:
            x, out = args.x + self.rows.offset(row), args.out + row * self.columns

            def load(column: Register, count: int, x: Pointer = x) -> Register:
                return reduce(mul, (each.load(column, count).astype(float32) for each in (x, *args.factors)))

            low, high, poison = (k.variable(k.constant(0, float32, 2 * lanes)) for _ in range(3))
            for column, count in k.vectors(0, self.columns, 2 * lanes, self.columns):
                values = load(column, count).shuffle([lane % count for lane in range(2 * lanes)])
                low.value, high.value = low.value.minimum(values), high.value.maximum(values)
                poison.value = values.multiply_add(0, poison.value)
            lowest, highest = low.value.fold(Register.minimum), high.value.fold(Register.maximum)
            scale = (highest / 255 - lowest / 255).maximum(LEAST_SCALE) + poison.value.fold(add)
            inverse = 1 / scale
            zero = cast(Register, Quantize().formula(-lowest * inverse, k.constant(0, uint8)))
            for column, count in k.vectors(0, self.columns, _VECTORS * lanes, self.columns):
                out.store(column, cast(Register, Quantize().formula(load(column, count) * inverse, zero)))
            args.scales.store(row, scale)
            args.zeros.store(row, zero)


def layouts(_: QuantizeRows, x: StridedSpec, *factors: StridedSpec) -> LayoutConstraints:
    order = row_major(x.spec.ndim)
    contiguous = fixed(x.spec.shape[-1]) == 1 or x.strides[-1] == 1
    return LayoutConstraints((None if contiguous else order, *(row_major(1) for _ in factors)), (order,) * 3)


def quantize_rows(
    instructions: InstructionList, _: QuantizeRows, fused: CpuFusedOps, x: BufferView, *factors: BufferView
) -> None:
    rows, (out, scales, zeros) = prod(x.shape[:-1]), fused.written
    piece, chunks = cut(rows, chunks_for(x.spec.size, threads=instructions.threads))
    arguments = {"x": x, "factors": [*factors], "out": out, "scales": scales, "zeros": zeros}
    kernel = RowQuantization(StridedIndex.along(x, range(x.spec.ndim - 1)), x.shape[-1])
    instructions.launch(fused.label, kernel, arguments | {"rows": rows, "piece": piece}, chunks, fused.written)
