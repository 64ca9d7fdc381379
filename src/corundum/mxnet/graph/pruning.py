"""From the graph that trained a model to the one that uses it."""

from collections.abc import Sequence

from corundum.mxnet.base import MXNetFormatError
from corundum.mxnet.graph.nodes import NodeEntry, SymbolNode, rewritten, walk
from corundum.mxnet.graph.program import GraphFunction
from corundum.mxnet.registry import find

DETECTION, _TARGET = "_contrib_MultiBoxDetection", "_contrib_MultiBoxTarget"


def _call(operator: str, name: str, *inputs: NodeEntry, **attrs: str) -> list[NodeEntry]:
    return SymbolNode(find(operator), name, attrs, inputs).outputs


def _is_matrix(node: SymbolNode) -> bool:
    return node.kind == "Flatten" or (node.kind == "FullyConnected" and node.attributes.flatten)


def before_softmax(head: NodeEntry) -> NodeEntry | None:
    """The scores that `head` is the softmax of, if it is one."""
    node = head.node.inputs[0].node if head.node.kind == "reshape_like" else head.node
    return node.inputs[0] if node.kind in ("softmax", "SoftmaxActivation") else None


def _prediction(node: SymbolNode) -> Sequence[NodeEntry] | None:
    """What a loss head computes in its forward pass, without its label."""
    if node.kind == "SoftmaxOutput":
        scores, settings = node.inputs[0], node.attributes
        if settings.multi_output or settings.preserve_shape or _is_matrix(scores.node):
            return _call("softmax", node.name, scores, axis="1" if settings.multi_output else "-1")
        chances = _call("softmax", f"{node.name}_chances", *_call("Flatten", f"{node.name}_rows", scores))
        return _call("reshape_like", node.name, *chances, scores)
    if node.kind == "LogisticRegressionOutput":
        return _call("sigmoid", node.name, node.inputs[0])
    if node.kind == "IdentityAttachKLSparseReg" or (node.is_loss and not node.user_operator):
        return node.inputs[:1]
    return None


def _detector(nodes: Sequence[SymbolNode], target: SymbolNode) -> list[NodeEntry]:
    """The detections of an SSD that is being trained: its own, or else ones with MXNet's default settings."""
    if found := [NodeEntry(node) for node in nodes if node.kind == DETECTION]:
        return found[-1:]
    anchors, _, scores = target.inputs
    errors = [node for node in nodes if len(node.inputs) == 2 and NodeEntry(target) in node.inputs]
    offsets = [entry for node in errors for entry in node.inputs if entry.node is not target]
    if not offsets:
        raise MXNetFormatError(f"The predicted boxes of {target.name!r} were not found. Choose `outputs` by name.")
    (chances,) = _call("softmax", "cls_prob", scores, axis="1")
    variances = {key: value for key, value in target.attrs.items() if key == "variances"}
    return _call(DETECTION, "detection", chances, offsets[0], anchors, nms_topk="400", **variances)


def _labels(nodes: Sequence[SymbolNode]) -> set[str]:
    """The variables that a graph with a loss calls labels, or that it uses as nothing else."""
    if not any(node.is_loss or "label" in node.input_names for node in nodes):
        return set()
    uses = [(role, entry.node.name) for node in nodes for role, entry in node.roles() if entry.node.operator is None]
    otherwise = {name for role, name in uses if not role.startswith("label") and role != "data_lengths"}
    return {name for _, name in uses if name not in otherwise or "label" in name.lower().split("_")}


def for_prediction(heads: Sequence[NodeEntry]) -> list[NodeEntry]:
    """The heads of a graph without losses and labels.

    An output that needs a label is dropped. If all do, the last values before any label take their place.
    """
    nodes = walk(heads)
    labels = _labels(nodes)
    if target := next((node for node in nodes if node.kind == _TARGET), None):
        heads = _detector(nodes, target)
    heads = rewritten(heads, _prediction)
    program = GraphFunction(heads)
    labelled, predicted = set[SymbolNode](), set[SymbolNode]()
    for node in program.nodes:
        sources, name = {entry.node for entry in node.inputs}, None if node.operator else node.name
        if name in labels or sources & labelled:
            labelled.add(node)
        elif sources & predicted or (name and name not in program.weights and not name.endswith("weight")):
            predicted.add(node)
    kept = [head for head in heads if head.node not in labelled]
    if not kept:
        before = (entry for node in program.nodes if node in labelled for entry in node.inputs)
        kept = [entry for entry in before if entry.node in predicted and entry.node.operator]
    if not kept:
        raise MXNetFormatError("Every output of this graph needs a label. Choose `outputs` by name.")
    # BlockGrad only keeps an output from being taken for a loss.
    return list(dict.fromkeys(head.node.inputs[0] if head.node.kind == "BlockGrad" else head for head in kept))
