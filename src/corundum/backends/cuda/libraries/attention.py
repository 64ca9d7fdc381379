"""Lowering attention and its gradient to cuDNN's fused kernels, where it has any.

Those are for half precision. Their dropout is not ours, and they have other results for a row that a mask hides.
"""

from collections.abc import Sequence
from math import prod

from corundum.backends.cuda.libraries import cudnn
from corundum.backends.cuda.runtime.launch import InstructionSink
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import HALF_PRECISION, float32
from corundum.ir.spec import Shape, StridedSpec, is_dense, order_of
from corundum.primitives.nn.attention import Attention, AttentionBase, AttentionGradient
from corundum.primitives.shape.views import BroadcastTo, Reshape

_VECTOR = cudnn.ALIGNMENT // 2
"""Every row of an operand starts on a multiple of so many elements."""
_MOST_HEADS, _MOST_ELEMENTS = 65535, 2**31 - 1
"""The limits of an axis of a grid, and of an offset in 32 bits."""


def _batch_and_heads(batch: Shape) -> Shape:
    return prod(batch[:1]), prod(batch[1:])


def _applies(primitive: AttentionBase, query: BufferView, value: BufferView, batch: Shape) -> bool:
    """With one query or one key, there is no matrix to avoid."""
    lengths, widths = zip(query.shape[-2:], value.shape[-2:], strict=True)
    plain = not (primitive.masked or primitive.shifted or primitive.dropout) and primitive.scale > 0
    fits = max(_batch_and_heads(batch)) <= _MOST_HEADS and prod(batch) * max(lengths) * max(widths) <= _MOST_ELEMENTS
    suits = query.spec.dtype in HALF_PRECISION and min(lengths) > 1 and not any(width % _VECTOR for width in widths)
    return plain and fits and suits


def _described(view: BufferView) -> StridedSpec:
    """cuDNN wants a stride for an axis of length one too: what it would have in row-major order."""
    strides = [*view.strides[:-1], 1]
    for axis in reversed(range(3)):
        strides[axis] = strides[axis] or max(map(prod, zip(view.shape[axis + 1 :], strides[axis + 1 :], strict=True)))
    return StridedSpec(view.spec, tuple(strides))


def _has_aligned_rows(view: BufferView) -> bool:
    """And none of them overlap."""
    reach = view.shape[-1]
    for axis in reversed(order_of(view.strides)):
        if axis < 3 and view.shape[axis] > 1:
            if view.strides[axis] < reach or view.strides[axis] % _VECTOR:
                return False
            reach = view.strides[axis] * view.shape[axis]
    return view.strides[-1] == 1 and not view.offset % _VECTOR and reach <= _MOST_ELEMENTS


class _Calls:
    """Adds no instruction until cuDNN has accepted all the calls."""

    def __init__(self, instructions: InstructionSink, primitive: AttentionBase, batch: Shape) -> None:
        self._instructions, self._primitive, self._batch = instructions, primitive, batch
        self._before, self._after = list[tuple[BufferView, BufferView]](), list[tuple[BufferView, BufferView]]()
        self._calls: list[tuple[cudnn.Attend, Sequence[BufferView], Sequence[BufferView]]] = []

    def _in_four_axes(self, view: BufferView) -> BufferView | None:
        reshape = Reshape((*_batch_and_heads(self._batch), *view.shape[-2:]))
        return view.through(reshape) if reshape.view(view.strided) else None

    def array(self, view: BufferView, *, written: bool = False, dense: bool = False) -> BufferView:
        """The view as cuDNN takes it, or a copy."""
        view = view.through(BroadcastTo((*self._batch, *view.shape[-2:])))
        own = self._in_four_axes(view)
        if own and _has_aligned_rows(own) and (not dense or is_dense(own.shape, own.strides)):
            return own
        copy = self._instructions.new((*_batch_and_heads(self._batch), *view.shape[-2:]), view.spec.dtype)
        if written:
            self._after.append((copy.through(Reshape(view.shape)), view))
        else:
            self._before.append((view, copy.through(Reshape(view.shape))))
        return copy

    def add(self, gradient: bool, reads: Sequence[BufferView], writes: Sequence[BufferView]) -> None:
        arrays, primitive = tuple(map(_described, (*reads, *writes))), self._primitive
        call = cudnn.Attend(gradient, arrays, float(primitive.scale), primitive.causal, reads[0].spec.dtype)
        self._calls.append((call, reads, writes))

    def emit(self, flops: int) -> bool:
        instructions = self._instructions
        if not all(instructions.can_call(call) for call, _, _ in reversed(self._calls)):
            return False
        for source, destination in self._before:
            instructions.copy(source, destination)
        for call, reads, writes in self._calls:
            name = AttentionGradient.name if call.gradient else Attention.name
            instructions.call(f"cuDNN {name}", call, reads, writes, flops if call is self._calls[-1][0] else 0)
        for source, destination in self._after:
            instructions.copy(source, destination)
        return True


def attend(
    instructions: InstructionSink,
    primitive: Attention,
    operands: Sequence[BufferView],
    results: Sequence[BufferView],
    flops: int,
) -> bool:
    """Whether cuDNN does it. If so, `row_max` has the whole log-sum-exp, and `inverse_sum` is one."""
    (query, key, value, *_), (out, row_max, inverse_sum) = operands, results
    if not _applies(primitive, query, value, batch := out.shape[:-2]):
        return False
    calls, statistics = _Calls(instructions, primitive, batch), Reshape((*_batch_and_heads(batch), *row_max.shape[-2:]))
    reads = [calls.array(x) for x in (query, key, value)]
    calls.add(False, reads, [calls.array(out, written=True), row_max.through(statistics)])
    if done := calls.emit(flops):
        instructions.fill(inverse_sum, 1)
    return done


def differentiate(
    instructions: InstructionSink,
    primitive: AttentionGradient,
    operands: Sequence[BufferView],
    results: Sequence[BufferView],
    flops: int,
) -> bool:
    """Whether cuDNN does it. It needs attention's result, which the primitive is not given, and computes it again."""
    grad, query, key, value, *_ = operands
    if not _applies(primitive, query, value, batch := results[0].shape[:-2]):
        return False
    calls = _Calls(instructions, primitive, batch)
    reads, grad = [calls.array(x) for x in (query, key, value)], calls.array(grad, dense=True)
    out = instructions.new(grad.shape, grad.spec.dtype)._replace(strides=grad.strides)
    log_sum_exp = instructions.new((*grad.shape[:-1], 1), float32)
    calls.add(False, reads, [out, log_sum_exp])
    calls.add(True, [*reads, out, grad, log_sum_exp], [calls.array(x, written=True) for x in results])
    return calls.emit(flops)
