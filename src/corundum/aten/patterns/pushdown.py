"""Slice pushdown: a model that keeps one token of its last layer, as a classifier does, computes only that token.

The slice moves back through each step that treats the tokens alike, until it meets a value that is needed whole, such
as the one from which attention makes its keys.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple, cast

from corundum.aten.patterns.terms import Term
from corundum.compiler.patterns import Op, ZeroOrOne, match
from corundum.ir.graph import Node, Value
from corundum.ir.primitive import Kind
from corundum.ir.spec import Shape
from corundum.ir.symbolic import example_of, is_whole, length_of, provably_equal
from corundum.jit.export import is_exporting
from corundum.modes import AutocastMode, modes
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.attention import Attention
from corundum.primitives.nn.normalization import Normalize
from corundum.primitives.reductions import Reduction
from corundum.primitives.shape.views import BroadcastTo, Reshape, Slice, Transpose, slice_along
from corundum.tensor import Tensor

_SLICED = ZeroOrOne(Op(Reshape, Op(Slice, "whole", name="part")))
_FURTHEST = 200
"""How many nodes are looked at, so that many slices take no quadratic time."""


class _Axis(NamedTuple):
    """Where the sliced axis lies in a value. A reshape may have merged it with others, before and after it."""

    number: int
    before: int
    length: int
    after: int

    def narrowed(self, shape: Shape) -> Shape:
        return *shape[: self.number], self.before * self.after, *shape[self.number + 1 :]

    def sliced(self, x: Tensor, position: range) -> Tensor:
        apart = *x.shape[: self.number], self.before, self.length, self.after, *x.shape[self.number + 1 :]
        return slice_along(apart, self.number + 1, position)(x.reshape(apart)).reshape(self.narrowed(x.shape))

    def reshaped(self, shape: Shape, other: Shape) -> "_Axis | None":
        before, after = prod(shape[: self.number]) * self.before, self.after * prod(shape[self.number + 1 :])
        for number in range(len(other)):
            outer, inner = prod(other[:number]), prod(other[number + 1 :])
            axis = _Axis(number, before // outer, self.length, after // inner)
            if provably_equal((axis.before * outer, axis.after * inner), (before, after)):
                return axis
        return None

    def broadcast(self, shape: Shape, other: Shape) -> "_Axis | None":
        """In an operand of the shape `other`, unless that is the same all along the axis."""
        number = self.number + len(other) - len(shape)
        return self._replace(number=number) if number >= 0 and not provably_equal(other[number], 1) else None


def _operand_axes(node: Node, axis: _Axis) -> list[_Axis | None] | None:
    """The axis in each operand, or None in one that is needed whole. None if the slice cannot pass this node."""
    shape, shapes = node.outputs[0].spec.shape, [x.spec.shape for x in node.inputs]
    alike, is_rows = [axis.broadcast(shape, each) for each in shapes], axis.number == len(shape) - 2
    match primitive := node.primitive:
        case Reshape():
            return [found] if (found := axis.reshaped(shape, shapes[0])) else None
        case Transpose():
            return [axis._replace(number=primitive.axes[axis.number])]
        case BroadcastTo():
            return alike
        case MatMul() if is_rows or (len(shapes[1]) == 2 and axis.number < len(shape) - 1):
            return [alike[0], None]
        case Attention() if is_rows and not primitive.causal:
            return [alike[0], None, None, *alike[3:]]
        case Normalize(group=1) | Reduction() if axis.number not in primitive.axes:
            return alike
    return alike if primitive.kind is Kind.ELEMENTWISE and not primitive.sized else None


def _narrowable(whole: Value, axis: _Axis, nodes: Sequence[Node]) -> dict[Value, list[_Axis | None]]:
    """The values of which all that leads to `whole` needs only the slice, with the axes in their operands."""
    needed, found = dict[Value, _Axis | None]({whole: axis}), {}
    for node in reversed(nodes):
        if used := [value for value in node.outputs if value in needed]:
            own = needed[used[0]] if used == [node.outputs[0]] else None
            axes = None if own is None else _operand_axes(node, own)
            if axes is not None:
                found[used[0]] = axes
            for value, each in zip(node.inputs, axes or [None] * len(node.inputs), strict=True):
                other = needed.get(value, each)
                needed[value] = each if each and other and provably_equal(tuple(each), tuple(other)) else None
    return found


def pushed_down(x: Tensor, start: int) -> Tensor:
    """A traced slice of one position, computed again from slices if that saves a product.

    The caller knows that nothing else needs what was sliced. The trace's nodes before `start` are never bypassed, as
    their results may have gradients of their own to receive.
    """
    assert modes.trace is not None
    if is_exporting():  # It compares the traces of several sizes, in which a slice may get unequally far.
        return x
    if not (found := match(_SLICED, Term.of(x, rounded=False))) or not example_of(found["whole"].value.spec.size):
        return x
    whole, ranges = found["whole"], cast(Slice, found["part"].primitive).ranges
    cut = [number for number, length in enumerate(whole.shape) if not is_whole(ranges[number], length)]
    if len(cut) != 1 or not provably_equal(length_of(position := ranges[cut[0]]), 1):
        return x
    first, nodes = _Axis(cut[0], 1, whole.shape[cut[0]], 1), modes.trace.graph.nodes
    narrowable = _narrowable(whole.value, first, nodes[max(start, len(nodes) - _FURTHEST) :])
    if not any(isinstance(value.primitive, MatMul) for value in narrowable):
        return x
    done: dict[Term, Tensor] = {}

    def again(term: Term, axis: _Axis | None) -> Tensor:
        if axis is None:
            return term.tensor()
        if (primitive := term.primitive) is None or term.value not in narrowable:
            return axis.sliced(term.tensor(), position)
        if term not in done:
            if isinstance(primitive, Reshape | BroadcastTo):
                primitive = type(primitive)(axis.narrowed(term.shape))
            done[term] = primitive(*map(again, term.operands, narrowable[term.value]))
        return done[term]

    with AutocastMode(None):  # The steps have their dtypes already.
        return again(whole, first).reshape(x.shape)
