"""A file per family of generated kernels, and the table of which primitive has which."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from corundum.backends.common.buffer_views import joined_layouts
from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda import libraries
from corundum.backends.cuda.kernels import attention, checks, indexing, matmul, ordering, pooling, recurrence
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.backends.cuda.runtime.device import Device
from corundum.compiler.plan import FusionGroup, Instruction, LayoutConstraints
from corundum.ir.graph import Node
from corundum.ir.primitive import Primitive
from corundum.ir.spec import StridedSpec, order_of, row_major
from corundum.primitives.checks import CheckArgument, CheckOverflow
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.attention import Attention, AttentionGradient
from corundum.primitives.nn.binary_losses import CheckProbabilities
from corundum.primitives.nn.pooling import MaxPool, MaxUnpool, SumPool, SumUnpool
from corundum.primitives.nn.recurrence import CheckLengths, Recurrence, RecurrenceGradient
from corundum.primitives.ordering import CumulativeProduct, CumulativeSum, Sort, TopK
from corundum.primitives.shape.indexing import CheckIndices, Concat, Scatter, Take
from corundum.primitives.shape.views import UpdateSlice

__all__ = ["has_kernel", "layouts", "lower"]


class Family(NamedTuple):
    layouts: Callable[..., LayoutConstraints | None]
    """Takes the primitive and the strided spec of each input."""
    lower: Callable[..., None]
    """Takes the instruction list, the primitive, the operations fused with it and the view of each input."""


_FAMILIES: dict[type[Primitive], Family] = {
    MatMul: Family(matmul.layouts, matmul.summed),
    Attention: Family(attention.layouts, attention.attend),
    AttentionGradient: Family(attention.layouts, attention.differentiate),
    MaxPool: Family(pooling.layouts, pooling.pool),
    SumPool: Family(pooling.layouts, pooling.pool),
    MaxUnpool: Family(pooling.layouts, pooling.unpool),
    SumUnpool: Family(pooling.layouts, pooling.unpool),
    Recurrence: Family(recurrence.layouts, recurrence.forward),
    RecurrenceGradient: Family(recurrence.layouts, recurrence.backward),
    CheckIndices: Family(checks.layouts, checks.indices),
    CheckLengths: Family(checks.layouts, checks.lengths),
    CheckOverflow: Family(checks.layouts, checks.assertion),
    CheckArgument: Family(checks.layouts, checks.assertion),
    CheckProbabilities: Family(checks.layouts, checks.probabilities),
    Sort: Family(ordering.ranking_layouts, ordering.rank),
    TopK: Family(ordering.ranking_layouts, ordering.rank),
    CumulativeSum: Family(ordering.cumulative_layouts, ordering.accumulate),
    CumulativeProduct: Family(ordering.cumulative_layouts, ordering.accumulate),
    Take: Family(indexing.take_layouts, indexing.take),
    Scatter: Family(indexing.scatter_layouts, indexing.scatter),
    Concat: Family(joined_layouts, indexing.concat),
    UpdateSlice: Family(joined_layouts, indexing.update_slice),
}


def has_kernel(primitive: Primitive) -> bool:
    return type(primitive) in _FAMILIES


def layouts(node: Node, inputs: Sequence[StridedSpec]) -> LayoutConstraints | None:
    family = _FAMILIES.get(type(node.primitive))
    if not all(value.spec.size for value in (*node.inputs, *node.outputs)):  # Only concatenation takes empty operands.
        return joined_layouts(node.primitive, *inputs) if family and family.layouts is joined_layouts else None
    return libraries.layouts(node.primitive, inputs) or (family.layouts(node.primitive, *inputs) if family else None)


def lower(group: FusionGroup, gpu: Device, tf32: bool) -> list[Instruction]:
    instructions, fused = InstructionList(gpu, tf32), FusedOps.of(group)
    if main_op := group.main_op:
        primitive, inputs = main_op.primitive, [group.views[value] for value in main_op.inputs]
        if libraries.layouts(primitive, [view.strided for view in inputs]):
            libraries.lower(instructions, primitive, inputs, fused.written)
        else:
            _FAMILIES[type(primitive)].lower(instructions, primitive, fused, *inputs)
    elif len(group.nodes) == 1 and isinstance(group.nodes[0].primitive, Copy):
        instructions.copy(fused.loads[0], fused.written[0])
    else:
        instructions.elementwise(
            fused, row_major(len(group.shape)) if group.strides is None else order_of(group.strides)
        )
    return instructions.added
