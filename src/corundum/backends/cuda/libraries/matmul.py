"""Lowering a matrix product to cuBLASLt, which takes one axis of matrices, each made of contiguous rows or columns."""

from math import gcd, prod

from corundum.backends.cuda.libraries.cublaslt import Matrices, Product
from corundum.backends.cuda.runtime.launch import Steps
from corundum.backends.cuda.runtime.memory import ALIGNMENT
from corundum.compiler.plan import Buffer, BufferView, LayoutConstraints
from corundum.ir.dtypes import DType, is_floating
from corundum.ir.spec import Order, Shape, StridedSpec, row_major
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.views import BroadcastTo, Reshape, Slice, Transpose

MOST_MATRICES = 65535
"""In one call. Some of cuBLASLt's kernels spread the stack over an axis of the grid, which is no longer."""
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


def _matrices(place: BufferView) -> Matrices | None:
    """How `[count, rows, columns]` lies, if cuBLASLt can take it so."""
    (_, *lengths), (matrix_stride, *strides) = place.shape, place.strides
    rows, columns = zip(lengths, strides, strict=True)
    size = place.spec.dtype.itemsize
    for transposed, line_stride in ((False, _line_stride(*rows, *columns)), (True, _line_stride(*columns, *rows))):
        if line_stride and matrix_stride >= 0:
            alignment = gcd(ALIGNMENT, place.offset * size, matrix_stride * size)
            return Matrices(transposed, line_stride, matrix_stride, alignment)
    return None


def _viewed(place: BufferView, shape: Shape) -> BufferView | None:
    """The place as a stack of this shape, if cuBLASLt can take that without a copy."""
    if Reshape(shape).view(place.strided) is None:
        return None
    stack = place.through(Reshape(shape))
    return stack if _matrices(stack) else None


def _spread(place: BufferView, stack: Shape) -> BufferView:
    return place.through(BroadcastTo((*stack, *place.shape[-2:])))


def _stacked(place: BufferView, stack: Shape) -> BufferView | None:
    return _viewed(_spread(place, stack), (prod(stack), *place.shape[-2:]))


def _dense_order(strided: StridedSpec) -> Order:
    """A copy that leaves columns as columns reads and writes adjacent elements, and the product does not mind."""
    return (_swapped if strided.strides[-2] == 1 else row_major)(strided.spec.ndim)


def layouts(primitive: MatMul, a: StridedSpec, b: StridedSpec) -> LayoutConstraints | None:
    out = primitive.infer(a.spec, b.spec)
    if not is_floating(out.dtype) or max(*out.shape[-2:], a.spec.shape[-1]) > LONGEST_AXIS:
        return None

    def order(strided: StridedSpec) -> Order | None:
        """A copy that the layout pass makes is shared, and fused with what made its source. `lower` makes the rest."""
        plain = strided.spec.dtype == out.dtype and prod(strided.spec.shape[:-2]) in (1, prod(out.shape[:-2]))
        return (
            _dense_order(strided) if plain and not _stacked(BufferView(Buffer(0), *strided), out.shape[:-2]) else None
        )

    return LayoutConstraints((order(a), order(b)), (row_major(out.ndim),))


def _operand(steps: Steps, place: BufferView, dtype: DType, stack: Shape) -> BufferView:
    if place.spec.dtype != dtype:
        place = steps.converted(place, dtype, _dense_order(place.strided))
    stacked = _stacked(place, stack)
    if stacked is None:
        place = _spread(place, stack)
        stacked = _stacked(steps.converted(place, dtype, _dense_order(place.strided)), stack)
    assert stacked is not None, "a dense stack always suits"
    return stacked


def _part(place: BufferView, matrices: range) -> BufferView:
    return place.through(Slice((matrices, *map(range, place.shape[1:]))))


def lower(steps: Steps, primitive: MatMul, a: BufferView, b: BufferView, out: BufferView) -> None:
    if primitive.transposed:
        b = b.through(Transpose(_swapped(b.spec.ndim)))
    dtype, stack = out.spec.dtype, out.shape[:-2]
    a, b = _operand(steps, a, dtype, stack), _operand(steps, b, dtype, stack)
    (count, rows, depth), columns = a.shape, b.shape[-1]
    out = out.through(Reshape((count, rows, columns)))
    if not b.strides[0] and count * rows <= LONGEST_AXIS:  # One tall product is faster than a stack of short ones.
        tall_a, tall_out = _viewed(a, (1, count * rows, depth)), _viewed(out, (1, count * rows, columns))
        if tall_a and tall_out:
            a, b, out, count, rows = tall_a, _part(b, range(1)), tall_out, 1, count * rows
    for first in range(0, count, MOST_MATRICES):
        matrices = range(first, min(first + MOST_MATRICES, count))
        parts = [_part(place, matrices) for place in (a, b, out)]
        left, right, result = map(_matrices, parts)
        assert left and right and result and not result.transposed  # noqa: PT018
        product = Product(len(matrices), rows, depth, columns, dtype, steps.tf32, left, right, result)
        steps.call("cuBLASLt product", product, parts[:2], parts[2:], 2 * parts[2].spec.size * depth)
