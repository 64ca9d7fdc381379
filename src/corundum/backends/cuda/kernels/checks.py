"""Checks, whose kernels only say that something is wrong. The primitive's reference then says what."""

from collections.abc import Callable, Sequence
from typing import Any

from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda.kernels.instructions import InstructionList
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import int64, uint64
from corundum.ir.primitive import Primitive
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.checks import Assert
from corundum.primitives.elementwise.arithmetic import where
from corundum.primitives.nn.binary_losses import CheckProbabilities
from corundum.primitives.nn.recurrence import CheckLengths
from corundum.primitives.shape.indexing import CheckIndices


def layouts(primitive: Primitive, x: StridedSpec, *others: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None,) * (1 + len(others)), (row_major(primitive.infer(x.spec).ndim),))


def _check(
    instructions: InstructionList,
    primitive: Primitive,
    test: Callable[[Any], Sequence[Any]],
    x: BufferView,
    outputs: Sequence[BufferView],
) -> None:
    instructions.map(primitive.name, test, [x], outputs, asserts=True)
    instruction = instructions.added[-1]
    instruction.primitive, instruction.reads = primitive, (x, *instruction.reads)  # The reference takes the first.


def indices(instructions: InstructionList, primitive: CheckIndices, fused: FusedOps, x: BufferView) -> None:
    def test(x: Any) -> Sequence[Any]:
        index = x.astype(int64)
        position = where(index < 0, index + primitive.length, index) if primitive.wraps else index
        valid = (position >= 0) & (position < primitive.length)
        if primitive.ignore is not None:
            valid |= index == primitive.ignore
        if x.dtype == uint64:  # The largest of these look negative.
            valid &= index >= 0
        return where(valid, position, 0), ~valid

    _check(instructions, primitive, test, x, fused.written)


def lengths(instructions: InstructionList, primitive: CheckLengths, fused: FusedOps, x: BufferView) -> None:
    def test(x: Any) -> Sequence[Any]:
        length = x.astype(int64)
        return length, (length < 0) | (length > primitive.steps)

    _check(instructions, primitive, test, x, fused.written)


def assertion(instructions: InstructionList, primitive: Assert, fused: FusedOps, flag: BufferView) -> None:
    _check(instructions, primitive, lambda raised: (raised, raised), flag, fused.written)


def probabilities(
    instructions: InstructionList, primitive: CheckProbabilities, fused: FusedOps, x: BufferView, *_: BufferView
) -> None:
    instructions.fill(fused.written[0], True)
    _check(instructions, primitive, lambda p: [(p < 0) | (p > 1)], x, [])
    instructions.added[-1].writes = tuple(fused.written)
