"""Replacing a file's nodes by our own: those that would lose digits, and those that read 4-bit tensors."""

from collections.abc import Mapping, Sequence

from corundum.onnx.reader.errors import UnsupportedModelError
from corundum.onnx.reader.graph import Node
from corundum.onnx.reader.operators import find
from corundum.onnx.reader.tensors import Nibbles

_LOG_SOFTMAX = find("corundum.LogSoftmax", 1)
_ON_NIBBLES = {
    "DequantizeLinear": (find("corundum.DequantizeNibbles", 1), 2),
    "com.microsoft.GatherBlockQuantized": (find("corundum.GatherNibbles", 1), 3),
}
"""What takes an operator's place where its first input has 4 bits, and the position of the zero points."""


def rewritten(nodes: Sequence[Node]) -> list[Node]:
    """`Graph` drops the nodes that nothing reads any more."""
    makers: dict[int | None, Node] = {x: node for node in nodes for x in node.outputs}
    return [_as_log_softmax(node, makers) or node for node in nodes]


def with_nibbles(
    nodes: Sequence[Node], outputs: Sequence[int | None], nibbles: Mapping[int | None, Nibbles]
) -> list[Node]:
    """No dtype has 4 bits, so a node is told what the bytes that it reads stand for."""
    lacking = UnsupportedModelError("the types int4 and uint4, other than as weights that are dequantised")

    def told(node: Node) -> Node:
        if not (places := [place for place, x in enumerate(node.inputs) if x in nibbles]):
            return node
        operator, zero = _ON_NIBBLES.get(node.operator.name, (None, 0))
        wanted = [0, zero] if len(node.inputs) > zero else [0]
        if operator is None or places != wanted or len({nibbles[node.inputs[i]].signed for i in places}) > 1:
            raise lacking
        return node._replace(operator=operator, attributes=node.attributes | nibbles[node.inputs[0]]._asdict())

    if any(x in nibbles for x in outputs):
        raise lacking
    return list(map(told, nodes))


def _as_log_softmax(node: Node, makers: Mapping[int | None, Node]) -> Node | None:
    """`x - log(sum(exp(x)))`, whose sum rounds a probability near one to one."""
    if node.operator.name != "Sub":
        return None
    (x, value), steps = node.inputs, list[Node]()
    for name in ("Log", "ReduceSum", "Exp"):
        if (step := makers.get(value)) is None or step.operator.name != name:
            return None
        steps.append(step)
        value = step.inputs[0]
    _, total, _ = steps
    settings = dict(total.attributes)
    if value != x or not settings.pop("keepdims", True) or settings.pop("noop_with_empty_axes", False):
        return None
    return node._replace(operator=_LOG_SOFTMAX, inputs=[x, *total.inputs[1:]], attributes=settings)
