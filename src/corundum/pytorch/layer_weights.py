"""Which of a model's tensors its graph multiplies by or looks up."""

from collections.abc import Iterator

from corundum.nn.layer_weights import Use
from corundum.pytorch.graph import INPUT, Ref
from corundum.pytorch.variants import Variant

_LAYERS = {
    "linear": (1, Use.LINEAR),
    "addmm": (2, Use.TRANSPOSED),
    "embedding": (0, Use.TABLE),
    **dict.fromkeys(["mm", "matmul"], (1, Use.TRANSPOSED)),
    **dict.fromkeys(["conv1d", "conv2d", "conv3d", "convolution"], (1, Use.FILTERS)),
}
"""With the position of the weight among the arguments."""
_SWAPS = frozenset(["t", "numpy_T", "mT", "transpose"])
_PARTS = frozenset(["split", "split_with_sizes", "chunk", "slice", "getitem"])
_OTHER_WAY = {Use.LINEAR: Use.TRANSPOSED, Use.TRANSPOSED: Use.LINEAR}


def layer_weights(variant: Variant) -> Iterator[tuple[int, Use]]:
    """Their positions. A matrix is also found where it is transposed or cut up first."""
    nodes, first = variant.graph.nodes, len(variant.situation.inputs)
    for node in nodes:
        position, use = _LAYERS.get(node.operator.partition(".")[0], (len(node.args), Use.LINEAR))
        if position >= len(node.args) or type(node.args[position]) is not Ref:
            continue
        source = nodes[node.args[position].node]
        while use in _OTHER_WAY and (name := source.operator.partition(".")[0]) in _SWAPS | _PARTS:
            if not source.args or type(source.args[0]) is not Ref:
                break
            source, use = nodes[source.args[0].node], _OTHER_WAY[use] if name in _SWAPS else use
        if source.operator == INPUT and source.args[0] >= first:
            yield source.args[0] - first, use
