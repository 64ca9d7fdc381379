"""A file per family of kernels, and the table of which primitive has which."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

from corundum.backends.common.places import joined_layouts
from corundum.backends.cpu.kernels import (
    convolution,
    filtering,
    indexing,
    losses,
    matmul,
    ordering,
    overflow,
    pooling,
    regions,
    rejection,
    scores,
    suppression,
)
from corundum.backends.cpu.kernels.attention import lowering as attention
from corundum.backends.cpu.kernels.chain import Chain
from corundum.backends.cpu.kernels.recurrence import lowering as recurrence
from corundum.backends.cpu.kernels.rows import along_rows
from corundum.backends.cpu.kernels.steps import Steps
from corundum.backends.cpu.kernels.sweep import copy, reducing, split_axes, sweep
from corundum.backends.cpu.kernels.tile import Tile
from corundum.backends.dsl.target import Target
from corundum.compiler.plan import Group, Layouts, Phase
from corundum.ir.graph import Node
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Form, order_of, row_major
from corundum.primitives.attention import Attention, AttentionGradient
from corundum.primitives.binary_losses import BinaryScores, CheckProbabilities
from corundum.primitives.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution
from corundum.primitives.ctc import CheckAlignment, CtcGradient, CtcLoss
from corundum.primitives.elementwise import Copy
from corundum.primitives.filtering import Correlate, CorrelateReverse, Spread
from corundum.primitives.identities import CheckArgument, CheckOverflow
from corundum.primitives.indexing import CheckIndices, Concat, Scatter, Take
from corundum.primitives.matmul import MatMul
from corundum.primitives.ordering import CumulativeProduct, CumulativeSum, Sort, TopK
from corundum.primitives.pooling import MaxPool, MaxUnpool, SumPool, SumUnpool
from corundum.primitives.recurrence import CheckLengths, Recurrence, RecurrenceGradient
from corundum.primitives.regions import RegionMax, RegionSpread, RegionSum
from corundum.primitives.sampling import Poisson, RaisedGamma
from corundum.primitives.suppression import Suppress
from corundum.primitives.views import UpdateSlice

__all__ = ["Tile", "layouts", "lower"]


class Family(NamedTuple):
    layouts: Callable[..., Layouts | None]
    """Takes the primitive and the form of each input."""
    lower: Callable[..., None]
    """Takes the steps to add to, the primitive, the chain that it seeds and the place of each input."""


_FAMILIES: dict[type[Primitive], Family] = {
    MatMul: Family(matmul.layouts, matmul.matmul),
    Convolution: Family(convolution.layouts, convolution.convolution),
    TransposedConvolution: Family(convolution.layouts, convolution.transposed_convolution),
    ConvolutionWeightGradient: Family(convolution.layouts, convolution.weight_gradient),
    MaxPool: Family(pooling.layouts, pooling.pool),
    SumPool: Family(pooling.layouts, pooling.pool),
    MaxUnpool: Family(pooling.layouts, pooling.unpool),
    SumUnpool: Family(pooling.layouts, pooling.unpool),
    Attention: Family(attention.layouts, attention.attend),
    AttentionGradient: Family(attention.layouts, attention.differentiate),
    Correlate: Family(filtering.layouts, filtering.correlate),
    CorrelateReverse: Family(filtering.layouts, filtering.correlate_reverse),
    Spread: Family(filtering.layouts, filtering.spread),
    BinaryScores: Family(scores.layouts, scores.scores),
    CheckProbabilities: Family(losses.probability_layouts, losses.check_probabilities),
    CheckAlignment: Family(losses.alignment_layouts, losses.check_alignment),
    CtcLoss: Family(losses.ctc_layouts, losses.ctc),
    CtcGradient: Family(losses.ctc_layouts, losses.ctc),
    Recurrence: Family(recurrence.layouts, recurrence.forward),
    RecurrenceGradient: Family(recurrence.layouts, recurrence.backward),
    CheckLengths: Family(indexing.check_layouts, recurrence.check_lengths),
    CheckIndices: Family(indexing.check_layouts, indexing.check),
    CheckOverflow: Family(overflow.layouts, overflow.check),
    RegionSum: Family(regions.layouts, regions.visit),
    RegionSpread: Family(regions.layouts, regions.visit),
    RegionMax: Family(regions.layouts, regions.visit),
    Suppress: Family(suppression.layouts, suppression.suppress),
    CheckArgument: Family(overflow.layouts, overflow.check),
    Sort: Family(ordering.ranking_layouts, ordering.rank),
    TopK: Family(ordering.ranking_layouts, ordering.rank),
    CumulativeSum: Family(ordering.cumulative_layouts, ordering.accumulate),
    CumulativeProduct: Family(ordering.cumulative_layouts, ordering.accumulate),
    RaisedGamma: Family(rejection.layouts, rejection.sample),
    Poisson: Family(rejection.layouts, rejection.sample),
    Take: Family(indexing.take_layouts, indexing.take),
    Scatter: Family(indexing.scatter_layouts, indexing.scatter),
    Concat: Family(joined_layouts, indexing.concat),
    UpdateSlice: Family(joined_layouts, indexing.update_slice),
}


def layouts(node: Node, inputs: Sequence[Form]) -> Layouts | None:
    family = _FAMILIES.get(type(node.primitive))
    # Kernels that compute may count on having something to read.
    empty = not all(form.spec.size for form in inputs)
    if family is None or (empty and family.layouts is not joined_layouts):
        return None
    return family.layouts(node.primitive, *inputs)


def lower(group: Group, target: Target, winograd: bool) -> Steps:
    steps, chain = Steps(target, winograd), Chain.of(group)
    order = row_major(len(group.shape)) if group.strides is None else order_of(group.strides)
    if group.rowwise and group.axes:
        along_rows(steps, chain, order, group.axes[0])
    elif len(group.nodes) == 1 and isinstance(group.nodes[0].primitive, Copy):
        copy(steps, chain.loads[0], chain.written[0])
    else:
        with reducing(steps, chain) as chain:
            if anchor := group.anchor:
                inputs = [group.places[value] for value in anchor.inputs]
                _FAMILIES[type(anchor.primitive)].lower(steps, anchor.primitive, chain, *inputs)
            else:
                if group.phase is Phase.COMMIT:  # An update ends in a weight, which all threads read in the next run.
                    chain = chain.for_other_threads(target, [max(chain.stores, key=itemgetter(0))[1]])
                sweep(steps, chain, *split_axes(chain, order))
    return steps
