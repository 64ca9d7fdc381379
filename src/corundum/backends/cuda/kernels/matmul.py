"""Matrix products: by cuBLASLt where it can, and otherwise, as for integers, as sums of products."""

from collections.abc import Sequence
from typing import Any

from corundum.backends.common.buffer_views import axes_of, restride
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda import libraries
from corundum.backends.cuda.kernels.instructions import Steps
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype
from corundum.ir.spec import StridedSpec, dense_strides, row_major
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.reductions import Sum


def layouts(primitive: MatMul, a: StridedSpec, b: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None, None), (row_major(max(a.spec.ndim, b.spec.ndim)),))


def summed(steps: Steps, primitive: MatMul, chain: FusedOps, a: BufferView, b: BufferView) -> None:
    (out,), (*stack, first, second) = chain.written, axes_of(b)
    depth, columns = (second, first) if primitive.transposed else (first, second)
    left, right = restride(a, *axes_of(a), (1, 0)), restride(b, *stack, (1, 0), depth, columns)
    result = restride(out, *axes_of(out)[:-1], (1, 0), axes_of(out)[-1])

    def product(a: Any, b: Any) -> Sequence[Any]:
        terms = a.astype(compute_dtype(a.dtype)) * b.astype(compute_dtype(a.dtype))
        return [Sum((terms.ndim - 2,))(terms) if depth[0] > 1 else terms]

    steps.map(chain.label, product, [left, right], [result])
    steps.added[-1].flops = chain.flops


def multiply(steps: Steps, primitive: MatMul, a: BufferView, b: BufferView, out: BufferView) -> None:
    """A product of floats within another primitive's steps, into a row-major matrix."""
    terms = libraries.layouts(primitive, [a.strided, b.strided])
    assert terms is not None, "the library takes every product of floats"
    a, b = (
        x if order is None or x.strides == dense_strides(x.shape, order) else steps.converted(x, x.spec.dtype, order)
        for x, order in zip((a, b), terms.inputs, strict=True)
    )
    libraries.lower(steps, primitive, [a, b], [out])
