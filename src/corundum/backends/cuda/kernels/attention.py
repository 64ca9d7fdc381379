"""Attention and its gradient: by cuDNN where it can, and otherwise a block of queries at a time.

A block is GEMMs and one kernel for the softmax. The next block reuses its memory, which is thus linear in the length.
"""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

from corundum.backends.common.buffer_views import ceil_divide, filled, order_like, round_up
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.backends.cuda.kernels.matmul import multiply
from corundum.backends.cuda.libraries import attention as cudnn
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.spec import StridedSpec, dense_strides, row_major
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn import attention
from corundum.primitives.nn.attention import Attention, AttentionBase, AttentionGradient
from corundum.primitives.shape.views import BroadcastTo, Transpose, slice_along

SCORES = 1 << 24
"""A block has about so many, which keep a GPU busy for much longer than its launches take."""
TILE = 128
"""A block has a multiple of so many queries, as the tiles of a GEMM do."""
CAUSAL_STEPS = 4
"""A causal block skips later keys in so many steps. Each count of keys may need a kernel of its own."""


def layouts(primitive: AttentionBase, *operands: StridedSpec) -> LayoutConstraints:
    if isinstance(primitive, AttentionGradient):
        results = tuple(map(order_like, operands[1:4]))
    else:
        results = (order_like(operands[0]), *[row_major(operands[0].spec.ndim)] * 2)
    return LayoutConstraints((None,) * len(operands), results)


def _rows(view: BufferView, rows: range) -> BufferView:
    return view.through(slice_along(view.shape, view.spec.ndim - 2, rows))


def _transposed(view: BufferView) -> BufferView:
    *leading, rows, columns = range(view.spec.ndim)
    return view.through(Transpose((*leading, columns, rows)))


class _Blocks:
    """What both passes share. The GEMMs work on dense arrays of the compute dtype, which have all the leading axes."""

    def __init__(self, instructions: InstructionList, primitive: AttentionBase, operands: Sequence[BufferView]) -> None:
        self.instructions, self.primitive, self._extras = instructions, primitive, operands[3:]
        *self.batch, self.queries, self.keys = primitive.scores_shape(*(x.spec for x in operands))
        self.dtype = compute_dtype(operands[0].spec.dtype)
        instructions.tf32 |= self.dtype != operands[0].spec.dtype  # TF32 has all the digits of half precision.

    def __iter__(self) -> Iterator[tuple[range, range]]:
        """Each block's queries, and the keys that it looks at."""
        size = round_up(ceil_divide(SCORES, prod(self.batch) * self.keys), TILE)
        skips, step = self.primitive.causal and not self.primitive.shifted, ceil_divide(self.keys, CAUSAL_STEPS * TILE)
        for start in range(0, self.queries, size):
            stop = min(start + size, self.queries)
            yield range(start, stop), range(min(round_up(stop, step * TILE), self.keys) if skips else self.keys)

    def new(self, *matrix: int) -> BufferView:
        return self.instructions.new((*self.batch, *matrix), self.dtype)

    def dense(self, view: BufferView) -> BufferView:
        """The view itself if the GEMMs can work on it, or else new memory."""
        shape = (*self.batch, *view.shape[-2:])
        suits = (view.shape, view.spec.dtype, view.strides) == (shape, self.dtype, dense_strides(shape))
        return view if suits else self.new(*view.shape[-2:])

    def operand(self, view: BufferView, *, cached: bool = False) -> BufferView:
        """If it may be `cached`, it has zeros in its unfilled part."""
        if cached and (offset := self.primitive.offset(self._extras)):
            copy = self.new(*view.shape[-2:])
            self.instructions.map("copy", lambda x, at: [attention.filled(x, self.queries, at)], [view, offset], [copy])
        elif (copy := self.dense(view)) is not view:
            self.instructions.copy(view, copy)
        return copy

    def deliver(self, found: BufferView, result: BufferView) -> None:
        if found is not result:
            self.instructions.copy(found, result)

    def products(self, a: BufferView, b: BufferView) -> BufferView:
        """Of each row of `a` with each row of `b`."""
        multiply(self.instructions, MatMul(transposed=True), a, b, out := self.new(a.shape[-2], b.shape[-2]))
        return out

    def map(
        self,
        function: Callable[..., Sequence[Any]],
        rows: range,
        inputs: Sequence[BufferView],
        outputs: Sequence[BufferView],
    ) -> None:
        """The first input is a block's products. `function` gets its scores, its seeds and the other inputs."""
        primitive, keys = self.primitive, inputs[0].shape[-1]

        def part(extra: BufferView) -> BufferView:
            extra = _rows(extra, rows) if extra.shape[-2] > 1 else extra
            return extra.through(slice_along(extra.shape, extra.spec.ndim - 1, range(min(extra.shape[-1], keys))))

        def of_block(start: Any, *operands: Any) -> Sequence[Any]:
            (products, *others), extras = operands[: len(inputs)], operands[len(inputs) :]
            (mask, seeds), offset = primitive.optional(extras), primitive.offset(extras)
            scores = primitive.scores_from(products, mask, start if offset is None else start + offset)
            return function(scores, seeds, *others)

        views = [filled(rows.start, int64), *inputs, *map(part, self._extras)]
        self.instructions.map(f"{primitive.name} softmax", of_block, views, outputs)


def attend(instructions: InstructionList, primitive: Attention, fused: FusedOps, *operands: BufferView) -> None:
    if cudnn.attend(instructions, primitive, operands, fused.written, fused.flops):
        return
    blocks, (result, *statistics) = _Blocks(instructions, primitive, operands), fused.written
    query, key, value = *map(blocks.operand, operands[:2]), blocks.operand(operands[2], cached=True)
    out = blocks.dense(result)
    for rows, keys in blocks:
        products, weights = blocks.products(_rows(query, rows), _rows(key, keys)), blocks.new(len(rows), len(keys))
        blocks.map(primitive.softmax, rows, [products], [weights, *(_rows(x, rows) for x in statistics)])
        multiply(instructions, MatMul(), weights, _rows(value, keys), _rows(out, rows))
    blocks.deliver(out, result)


def differentiate(
    instructions: InstructionList, primitive: AttentionGradient, fused: FusedOps, *operands: BufferView
) -> None:
    if cudnn.differentiate(instructions, primitive, operands, fused.written, fused.flops):
        return
    blocks, statistics = _Blocks(instructions, primitive, operands[1:-3]), operands[-3:]
    grad, query = map(blocks.operand, operands[:2])
    key, value = (blocks.operand(x, cached=True) for x in operands[2:4])
    of_query, of_key, of_value = found = [blocks.dense(x) for x in fused.written]
    if summed := list(blocks) != [(range(blocks.queries), range(blocks.keys))]:
        instructions.fill(of_key, 0)
        instructions.fill(of_value, 0)

    def softmax_gradient(scores: Any, seeds: Any, of_weights: Any, *statistics: Any) -> Sequence[Any]:
        return primitive.softmax_gradient(scores, of_weights, seeds, *statistics)

    for rows, keys in blocks:
        own_query, own_grad, own_key = _rows(query, rows), _rows(grad, rows), _rows(key, keys)
        inputs = [blocks.products(own_query, own_key), blocks.products(own_grad, _rows(value, keys))]
        inputs += [_rows(x.through(BroadcastTo((*blocks.batch, blocks.queries, 1))), rows) for x in statistics]
        of_scores, weights = (blocks.new(len(rows), len(keys)) for _ in range(2))
        blocks.map(softmax_gradient, rows, inputs, [of_scores, weights])
        multiply(instructions, MatMul(), of_scores, own_key, _rows(of_query, rows))
        for matrix, factor, total in (of_scores, own_query, of_key), (weights, own_grad, of_value):
            share, total = blocks.new(len(keys), total.shape[-1]) if summed else total, _rows(total, keys)
            multiply(instructions, MatMul(), _transposed(matrix), factor, share)
            if summed:
                instructions.map("add", lambda x, y: [x + y], [total, share], [total])
    for each, result in zip(found, fused.written, strict=True):
        blocks.deliver(each, result)
