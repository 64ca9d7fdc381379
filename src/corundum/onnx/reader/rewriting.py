"""Replacing nodes that would lose digits, if each rounded its own result, by one that does not."""

from collections.abc import Mapping, Sequence

from corundum.onnx.reader.graph import Node
from corundum.onnx.reader.operators import find

_LOG_SOFTMAX = find("corundum.LogSoftmax", 1)


def rewritten(nodes: Sequence[Node]) -> list[Node]:
    """`Graph` drops the nodes that nothing reads any more."""
    makers: dict[int | None, Node] = {x: node for node in nodes for x in node.outputs}
    return [_as_log_softmax(node, makers) or node for node in nodes]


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
