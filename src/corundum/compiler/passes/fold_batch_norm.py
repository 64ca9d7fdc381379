"""Fold a batch norm with fixed statistics into the convolution before it."""

from typing import cast

from corundum.compiler.patterns import Capture, Op, RuleSet, ZeroOrOne, apply_rules
from corundum.compiler.rewrite import GraphValue
from corundum.ir.dtypes import compute_dtype
from corundum.ir.graph import Graph
from corundum.primitives.elementwise.arithmetic import Add
from corundum.primitives.nn.convolution import Convolution
from corundum.primitives.nn.normalization import Standardize


def fold_batch_norm(graph: Graph) -> Graph:
    """The filters and all the parameters must be frozen, so that the folded filters are computed only once."""
    inputs, rules = {entry.value for entry in graph.inputs if entry.frozen}, RuleSet()

    def frozen(name: str) -> Capture:
        return Capture(name, lambda value: value.root in inputs or value.root.constant is not None)

    convolution = Op(Convolution, "image", frozen("filters"), name="convolution", single_use=True)
    shifted = ZeroOrOne(Op(Add, convolution, frozen("shift"), single_use=True))
    rules.on(Op(Standardize, shifted, *map(frozen, ("mean", "variance", "weight", "bias")), name="out"))(_fold)
    return apply_rules(graph, rules) if inputs else graph


def _fold(
    *,
    out: GraphValue,
    convolution: GraphValue,
    image: GraphValue,
    filters: GraphValue,
    mean: GraphValue,
    variance: GraphValue,
    weight: GraphValue,
    bias: GraphValue,
    shift: GraphValue | None = None,
) -> GraphValue | None:
    per_channel = (filters.shape[0], *(1,) * (filters.ndim - 2))
    shapes = {each.shape for each in (mean, variance, weight, bias, shift) if each is not None}
    if convolution.dtype != compute_dtype(convolution.dtype) or not shapes <= {(), per_channel, (1, *per_channel)}:
        return None
    scale = cast(Standardize, out.primitive).scale(variance) * weight
    scaled = filters * scale.reshape((-1, *(1,) * (filters.ndim - 1)))
    offset = (-mean if shift is None else shift - mean) * scale + bias
    return convolution.primitive(image, scaled) + offset
