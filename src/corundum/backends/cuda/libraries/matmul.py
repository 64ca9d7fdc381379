"""Lowering a matrix multiplication to cuBLASLt, which takes one batch axis, and contiguous rows or columns."""

from math import gcd, prod

from corundum.backends.cuda.libraries.cublaslt import Gemm, MatrixLayout
from corundum.backends.cuda.runtime.launch import InstructionSink
from corundum.backends.cuda.runtime.memory import ALIGNMENT
from corundum.compiler.plan import Buffer, BufferView, LayoutConstraints
from corundum.ir.dtypes import DType, is_floating
from corundum.ir.spec import Order, Shape, StridedSpec, row_major
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.views import BroadcastTo, Reshape, Slice, Transpose

MOST_MATRICES = 65535
"""In one call. Some of cuBLASLt's kernels spread the batch over an axis of the grid, which has this limit."""
LONGEST_AXIS = 2**31 - 1


def _swapped(ndim: int) -> Order:
    return (*range(ndim - 2), ndim - 1, ndim - 2)


def _line_stride(lines: int, stride: int, length: int, step: int) -> int | None:
    """None unless the lines are contiguous, and follow each other without overlapping."""
    if length > 1 and step != 1:
        return None
    if lines == 1:
        return length
    return stride if length <= stride <= LONGEST_AXIS else None


def _matrices(view: BufferView) -> MatrixLayout | None:
    """The layout of `[count, rows, columns]`, if cuBLASLt can take it as it is."""
    (_, *lengths), (matrix_stride, *strides) = view.shape, view.strides
    rows, columns = zip(lengths, strides, strict=True)
    size = view.spec.dtype.itemsize
    for transposed, line_stride in ((False, _line_stride(*rows, *columns)), (True, _line_stride(*columns, *rows))):
        if line_stride and matrix_stride >= 0:
            alignment = gcd(ALIGNMENT, view.offset * size, matrix_stride * size)
            return MatrixLayout(transposed, line_stride, matrix_stride, alignment)
    return None


def _viewed(view: BufferView, shape: Shape) -> BufferView | None:
    """The view as a batch of this shape, if cuBLASLt can take that without a copy."""
    if Reshape(shape).view(view.strided) is None:
        return None
    batch = view.through(Reshape(shape))
    return batch if _matrices(batch) else None


def _broadcast(view: BufferView, batch: Shape) -> BufferView:
    return view.through(BroadcastTo((*batch, *view.shape[-2:])))


def _batched(view: BufferView, batch: Shape) -> BufferView | None:
    return _viewed(_broadcast(view, batch), (prod(batch), *view.shape[-2:]))


def _dense_order(strided: StridedSpec) -> Order:
    """A copy that keeps a column-major matrix column-major is coalesced, and the GEMM takes either layout."""
    return (_swapped if strided.strides[-2] == 1 else row_major)(strided.spec.ndim)


def layouts(primitive: MatMul, a: StridedSpec, b: StridedSpec) -> LayoutConstraints | None:
    out = primitive.infer(a.spec, b.spec)
    if not is_floating(out.dtype) or max(*out.shape[-2:], a.spec.shape[-1]) > LONGEST_AXIS:
        return None

    def order(strided: StridedSpec) -> Order | None:
        """A copy that the layout pass makes is shared, and fused with what made its source. `lower` makes the rest."""
        plain = strided.spec.dtype == out.dtype and prod(strided.spec.shape[:-2]) in (1, prod(out.shape[:-2]))
        return (
            _dense_order(strided) if plain and not _batched(BufferView(Buffer(0), *strided), out.shape[:-2]) else None
        )

    return LayoutConstraints((order(a), order(b)), (row_major(out.ndim),))


def _operand(instructions: InstructionSink, view: BufferView, dtype: DType, batch: Shape) -> BufferView:
    if view.spec.dtype != dtype:
        view = instructions.converted(view, dtype, _dense_order(view.strided))
    batched = _batched(view, batch)
    if batched is None:
        view = _broadcast(view, batch)
        batched = _batched(instructions.converted(view, dtype, _dense_order(view.strided)), batch)
    assert batched is not None, "a dense batch always suits"
    return batched


def _part(view: BufferView, matrices: range) -> BufferView:
    return view.through(Slice((matrices, *map(range, view.shape[1:]))))


def lower(instructions: InstructionSink, primitive: MatMul, a: BufferView, b: BufferView, out: BufferView) -> None:
    if primitive.transposed:
        b = b.through(Transpose(_swapped(b.spec.ndim)))
    dtype, batch = out.spec.dtype, out.shape[:-2]
    a, b = _operand(instructions, a, dtype, batch), _operand(instructions, b, dtype, batch)
    (count, rows, k_size), columns = a.shape, b.shape[-1]
    out = out.through(Reshape((count, rows, columns)))
    if not b.strides[0] and count * rows <= LONGEST_AXIS:  # One tall GEMM is faster than a batch of short ones.
        tall_a, tall_out = _viewed(a, (1, count * rows, k_size)), _viewed(out, (1, count * rows, columns))
        if tall_a and tall_out:
            a, b, out, count, rows = tall_a, _part(b, range(1)), tall_out, 1, count * rows
    for first in range(0, count, MOST_MATRICES):
        matrices = range(first, min(first + MOST_MATRICES, count))
        parts = [_part(view, matrices) for view in (a, b, out)]
        left, right, result = map(_matrices, parts)
        assert left and right and result and not result.transposed  # noqa: PT018
        gemm = Gemm(len(matrices), rows, k_size, columns, dtype, instructions.tf32, left, right, result)
        instructions.call("cuBLASLt product", gemm, parts[:2], parts[2:], 2 * parts[2].spec.size * k_size)
