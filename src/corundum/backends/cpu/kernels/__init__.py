"""A file per family of kernels, and the table of which primitive has which."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import NamedTuple

from corundum.backends.common.buffer_views import joined_layouts
from corundum.backends.cpu.kernels import (
    binary_cross_entropy,
    checks,
    indexing,
    losses,
    ordering,
    quantize_rows,
    rejection,
)
from corundum.backends.cpu.kernels.attention import lowering as attention
from corundum.backends.cpu.kernels.convolution import lowering
from corundum.backends.cpu.kernels.convolution import quantized as integer
from corundum.backends.cpu.kernels.fusion.elementwise import (
    copy,
    lower_elementwise,
    split_axes,
    with_partial_reductions,
)
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.fusion.row_reduction import lower_row_reduction
from corundum.backends.cpu.kernels.gemm import matmul, quantized
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.kernels.recurrence import lowering as recurrence
from corundum.backends.cpu.kernels.vision import filtering, pooling, regions, resampling, suppression
from corundum.backends.dsl.target import Target
from corundum.compiler.plan import FusionGroup, LayoutConstraints, Phase
from corundum.ir.graph import Node
from corundum.ir.primitive import Primitive
from corundum.ir.spec import StridedSpec, order_of, row_major
from corundum.ir.symbolic import fixed, is_symbolic, map_symbolic, settled
from corundum.primitives.checks import CheckArgument, CheckOverflow
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.attention import Attention, AttentionGradient
from corundum.primitives.nn.binary_losses import BinaryScores, CheckProbabilities
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient, TransposedConvolution
from corundum.primitives.nn.ctc import CheckAlignment, CtcGradient, CtcLoss
from corundum.primitives.nn.pooling import MaxPool, MaxUnpool, SumPool, SumUnpool
from corundum.primitives.nn.recurrence import CheckLengths, Recurrence, RecurrenceGradient
from corundum.primitives.ordering import CumulativeProduct, CumulativeSum, Sort, TopK
from corundum.primitives.quantization.conversions import QuantizeRows
from corundum.primitives.quantization.products import QuantizedConvolution, QuantizedMatMul, WeightOnlyMatMul
from corundum.primitives.rejection import Poisson, RaisedGamma
from corundum.primitives.shape.indexing import CheckIndices, Concat, IndexGet, IndexPut, Scatter, Take
from corundum.primitives.shape.views import UpdateSlice
from corundum.primitives.vision.filtering import Correlate, CorrelateReverse, Spread
from corundum.primitives.vision.regions import RegionMax, RegionSpread, RegionSum
from corundum.primitives.vision.resampling import Resample, ResampleAdjoint
from corundum.primitives.vision.suppression import Suppress

__all__ = ["Microkernel", "layouts", "lower"]


class Family(NamedTuple):
    layouts: Callable[..., LayoutConstraints | None]
    """Takes the primitive and the strided spec of each input."""
    lower: Callable[..., None]
    """Takes the instruction list, the primitive, the operations fused with it and the view of each input."""
    symbolic: bool = True
    """Whether it takes symbolic sizes. Otherwise each of its shapes gets a plan of its own."""


_FAMILIES: dict[type[Primitive], Family] = {
    MatMul: Family(matmul.layouts, matmul.matmul),
    Convolution: Family(lowering.layouts, lowering.convolution),
    TransposedConvolution: Family(lowering.layouts, lowering.transposed_convolution),
    ConvolutionWeightGradient: Family(lowering.layouts, lowering.weight_gradient),
    QuantizeRows: Family(quantize_rows.layouts, quantize_rows.quantize_rows),
    QuantizedMatMul: Family(quantized.layouts, quantized.integer_matmul),
    WeightOnlyMatMul: Family(quantized.layouts, quantized.weight_only_matmul),
    QuantizedConvolution: Family(integer.layouts, integer.convolution),
    MaxPool: Family(pooling.layouts, pooling.pool),
    SumPool: Family(pooling.layouts, pooling.pool),
    MaxUnpool: Family(pooling.layouts, pooling.unpool),
    SumUnpool: Family(pooling.layouts, pooling.unpool),
    Attention: Family(attention.layouts, attention.attend),
    AttentionGradient: Family(attention.layouts, attention.differentiate),
    Correlate: Family(filtering.layouts, filtering.correlate, symbolic=False),
    CorrelateReverse: Family(filtering.layouts, filtering.correlate_reverse, symbolic=False),
    Spread: Family(filtering.layouts, filtering.spread, symbolic=False),
    Resample: Family(resampling.layouts, resampling.resample),
    ResampleAdjoint: Family(resampling.layouts, resampling.spread),
    BinaryScores: Family(binary_cross_entropy.layouts, binary_cross_entropy.scores),
    CheckProbabilities: Family(losses.probability_layouts, losses.check_probabilities),
    CheckAlignment: Family(losses.alignment_layouts, losses.check_alignment),
    CtcLoss: Family(losses.ctc_layouts, losses.ctc),
    CtcGradient: Family(losses.ctc_layouts, losses.ctc),
    Recurrence: Family(recurrence.layouts, recurrence.forward),
    RecurrenceGradient: Family(recurrence.layouts, recurrence.backward),
    CheckLengths: Family(indexing.check_layouts, recurrence.check_lengths),
    CheckIndices: Family(indexing.check_layouts, indexing.check),
    CheckOverflow: Family(checks.layouts, checks.check),
    RegionSum: Family(regions.layouts, regions.visit, symbolic=False),
    RegionSpread: Family(regions.layouts, regions.visit, symbolic=False),
    RegionMax: Family(regions.layouts, regions.visit, symbolic=False),
    Suppress: Family(suppression.layouts, suppression.suppress, symbolic=False),
    CheckArgument: Family(checks.layouts, checks.check),
    Sort: Family(ordering.ranking_layouts, ordering.rank),
    TopK: Family(ordering.ranking_layouts, ordering.rank),
    CumulativeSum: Family(ordering.cumulative_layouts, ordering.accumulate),
    CumulativeProduct: Family(ordering.cumulative_layouts, ordering.accumulate),
    RaisedGamma: Family(rejection.layouts, rejection.sample),
    Poisson: Family(rejection.layouts, rejection.sample),
    Take: Family(indexing.take_layouts, indexing.take),
    Scatter: Family(indexing.scatter_layouts, indexing.scatter),
    IndexGet: Family(indexing.get_layouts, indexing.get),
    IndexPut: Family(indexing.put_layouts, indexing.put),
    Concat: Family(joined_layouts, indexing.concat),
    UpdateSlice: Family(joined_layouts, indexing.update_slice),
}


def layouts(node: Node, inputs: Sequence[StridedSpec]) -> LayoutConstraints | None:
    family = _FAMILIES.get(type(node.primitive))
    # Kernels that compute may count on having something to read.
    empty = not all(strided.spec.size for strided in inputs)
    if family is None or (empty and family.layouts is not joined_layouts):
        return None
    if not family.symbolic:
        fixed((inputs, [value.spec for value in node.outputs]))
    return family.layouts(node.primitive, *inputs)


def lower(group: FusionGroup, target: Target, winograd: bool, threads: int) -> InstructionList:
    fused, inputs = (
        CpuFusedOps.of(group),
        [group.views[value] for value in group.main_op.inputs] if group.main_op else [],
    )
    instructions = InstructionList(target, winograd, threads, is_symbolic((fused.views, inputs)))
    if instructions.symbolic:  # Some kernels need some sizes as constants, which their `layouts` have fixed.
        fused, inputs = map_symbolic((fused, inputs), settled)
    order = row_major(len(group.shape)) if group.strides is None else order_of(group.strides)
    if group.rowwise and group.axes:
        lower_row_reduction(instructions, fused, order, group.axes[0])
    elif len(group.nodes) == 1 and isinstance(group.nodes[0].primitive, Copy):
        copy(instructions, fused.loads[0], fused.written[0])
    else:
        with with_partial_reductions(instructions, fused) as fused:
            if main_op := group.main_op:
                _FAMILIES[type(main_op.primitive)].lower(instructions, main_op.primitive, fused, *inputs)
            else:
                if group.phase is Phase.COMMIT:  # An update ends in a weight, which all threads read in the next run.
                    fused = fused.for_other_threads(target, [max(fused.stores, key=itemgetter(0))[1]])
                else:
                    fused = fused.past_the_cache(target)
                lower_elementwise(instructions, fused, *split_axes(fused, order))
    return instructions
