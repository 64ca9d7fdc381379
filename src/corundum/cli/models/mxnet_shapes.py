"""The shape of an MXNet network's input, which its files seldom state, as far as its weights tell."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import prod
from typing import NamedTuple

from corundum import mxnet
from corundum.ir.errors import CorundumError
from corundum.ir.spec import Shape
from corundum.mxnet.graph.inference import Inference
from corundum.mxnet.graph.nodes import NodeEntry, SymbolNode, rewritten, walk

_USUAL_SIDES = (300, 224, 299, 227, 256, 512, 112, 128, 100, 96, 64, 32, 28)
"""Of square images. The first is for detectors only."""
_SIDES = range(1, 2048)


class Guess(NamedTuple):
    shape: Shape
    sides: Sequence[int] = ()
    """All that the dense layers allow, if they set a limit."""


def guess_input_shape(network: mxnet.Network, detects: bool) -> Guess | None:
    """A vector for a dense first layer, or a square for a convolution, that fits every weight."""
    weights = {name: weight.shape for name, weight in network.state_dict().items()}
    first = next((node for node in walk(network.symbol.heads) if len(weights.get(_weight(node), ())) > 1), None)
    if first is None:
        return None
    _, width, *window = weights[_weight(first)]
    if first.kind == "FullyConnected":
        return Guess((1, width)) if _fits(network, (1, width)) else None
    if not first.kind.startswith("Convolution"):
        return None

    def square(side: int) -> Shape:
        return 1, width * first.attributes.num_group, *(side for _ in window)

    usual = next((side for side in _USUAL_SIDES[not detects :] if _fits(network, square(side))), None)
    if usual and _fits(network, square(2 * usual)):
        return Guess(square(usual))
    sides = _sides_for_dense_layers(network, weights, square)
    side = usual or max(sides, key=lambda side: side & -side, default=0)  # The one that can be halved most often.
    return Guess(square(side), sides if side in sides else ()) if side and _fits(network, square(side)) else None


def _weight(node: SymbolNode) -> str:
    """The name of a layer's matrix or filters, and nothing for other nodes."""
    return next((entry.name for role, entry in node.roles() if role == "weight"), "")


def _fits(network: mxnet.Network, shape: Shape) -> bool:
    try:
        network.layers(shape)
    except CorundumError:
        return False
    return True


def _sides_for_dense_layers(
    network: mxnet.Network, weights: Mapping[str, Shape], square: Callable[[int], Shape]
) -> range:
    """Those for which dense layers would need as many weights as they have. Strides round, so there may be many."""
    held: dict[str, int] = {}

    def with_open_weight(node: SymbolNode) -> Sequence[NodeEntry] | None:
        if node.kind != "FullyConnected" or _weight(node) not in weights:
            return None
        name = f"open weight {len(held)}"
        held[name] = prod(weights[_weight(node)])
        return node.with_inputs([node.inputs[0], NodeEntry(SymbolNode(None, name, {})), *node.inputs[2:]]).outputs

    nodes = walk(rewritten(network.symbol.heads, with_open_weight))

    @cache
    def excess(side: int) -> int:
        try:
            shapes = Inference(nodes, {**weights, network.input_names[0]: square(side)}, {}).shapes
        except CorundumError:  # A window is larger than its input.
            return -1
        return sum(prod(shapes[name]) - size for name, size in held.items())

    return _SIDES[bisect_left(_SIDES, 0, key=excess) : bisect_right(_SIDES, 0, key=excess)] if held else range(0)
