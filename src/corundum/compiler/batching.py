"""Vectorisation: applying a primitive to all the steps of a loop at once, along a new first axis."""

from collections.abc import Sequence

from corundum.compiler.rewrite import GraphValue
from corundum.ir.graph import Node
from corundum.ir.primitive import Kind
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.reductions import Reduction
from corundum.primitives.shape.indexing import CheckIndices, Concat, Take
from corundum.primitives.shape.views import BroadcastTo, Reshape, Slice, Transpose


def can_batch(node: Node, stacked: Sequence[bool]) -> bool:
    """`stacked` says which operands differ from step to step."""
    match node.primitive:
        case MatMul():
            return not stacked[1] and node.inputs[1].spec.ndim == 2
        case Take():
            return not stacked[0]
        case Reshape() | Transpose() | Slice() | BroadcastTo() | Reduction() | Concat() | CheckIndices():
            return True
    return node.primitive.kind is Kind.ELEMENTWISE


def repeated(x: GraphValue, length: int) -> GraphValue:
    return BroadcastTo((length, *x.shape))(x)


def batch(node: Node, operands: Sequence[GraphValue], length: int) -> GraphValue:
    """The stacked results of `node`. An operand with one more axis than the node's own is stacked."""
    primitive, first, shape = node.primitive, operands[0], (length, *node.outputs[0].spec.shape)
    stacked = [x.ndim > own.spec.ndim for x, own in zip(operands, node.inputs, strict=True)]

    def aligned(x: GraphValue) -> GraphValue:
        return Reshape((length, *(1,) * (len(shape) - x.ndim), *x.shape[1:]))(x)

    def shifted(axes: Sequence[int]) -> tuple[int, ...]:
        return tuple(axis + 1 for axis in axes)

    match primitive:
        case MatMul() | CheckIndices():
            return primitive(*operands)
        case Take():
            return Reshape(shape)(primitive(first, Reshape((operands[1].spec.size,))(operands[1])))
        case Reshape():
            return Reshape(shape)(first)
        case Transpose():
            return Transpose((0, *shifted(primitive.axes)))(first)
        case Copy():
            return Copy((0, *shifted(primitive.order)))(first)
        case Slice():
            return Slice((range(length), *primitive.ranges))(first)
        case BroadcastTo():
            return BroadcastTo(shape)(aligned(first))
        case Reduction():
            return type(primitive)(shifted(primitive.axes))(first)
        case Concat():
            parts = (x if whole else repeated(x, length) for x, whole in zip(operands, stacked, strict=True))
            return Concat(primitive.axis + 1)(*parts)
    return primitive(*(aligned(x) if whole else x for x, whole in zip(operands, stacked, strict=True)))
