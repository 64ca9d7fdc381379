"""Matrix multiplication: by cuBLASLt where it can, and otherwise, as for integers, by a fused multiply and sum."""

from collections.abc import Sequence
from typing import Any

from corundum.backends.common.buffer_views import axes_of, restride
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda import libraries
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype
from corundum.ir.spec import StridedSpec, dense_strides, row_major
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.reductions import Sum


def layouts(primitive: MatMul, a: StridedSpec, b: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None), (row_major(max(a.spec.ndim, b.spec.ndim)),))


def summed(instructions: InstructionList, primitive: MatMul, fused: FusedOps, a: BufferView, b: BufferView) -> None:
    (out,), (*batch, first, second) = fused.written, axes_of(b)
    k_axis, columns = (second, first) if primitive.transposed else (first, second)
    left, right = restride(a, *axes_of(a), (1, 0)), restride(b, *batch, (1, 0), k_axis, columns)
    result = restride(out, *axes_of(out)[:-1], (1, 0), axes_of(out)[-1])

    def product(a: Any, b: Any) -> Sequence[Any]:
        terms = a.astype(compute_dtype(a.dtype)) * b.astype(compute_dtype(a.dtype))
        return [Sum((terms.ndim - 2,))(terms) if k_axis[0] > 1 else terms]

    instructions.map(fused.label, product, [left, right], [result])
    instructions.added[-1].flops = fused.flops


def multiply(instructions: InstructionList, primitive: MatMul, a: BufferView, b: BufferView, out: BufferView) -> None:
    """A GEMM of floats within another primitive's instructions, into a row-major matrix."""
    terms = libraries.layouts(primitive, [a.strided, b.strided])
    assert terms is not None, "the library takes every GEMM of floats"
    a, b = (
        x
        if order is None or x.strides == dense_strides(x.shape, order)
        else instructions.converted(x, x.spec.dtype, order)
        for x, order in zip((a, b), terms.inputs, strict=True)
    )
    libraries.lower(instructions, primitive, [a, b], [out])
