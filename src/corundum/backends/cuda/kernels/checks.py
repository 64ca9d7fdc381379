"""Checks, whose kernels only say that something is wrong. The primitive's reference then says what."""

from collections.abc import Callable, Sequence
from typing import Any

from corundum.backends.common.fused_ops import FusedOps
from corundum.backends.cuda.kernels.instructions import Steps
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import int64, uint64
from corundum.ir.primitive import Primitive
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.checks import Assert
from corundum.primitives.elementwise.arithmetic import where
from corundum.primitives.nn.binary_losses import CheckProbabilities
from corundum.primitives.nn.recurrence import CheckLengths
from corundum.primitives.shape.indexing import CheckIndices


def layouts(primitive: Primitive, x: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None,), (row_major(primitive.infer(x.spec).ndim),))


def _check(
    steps: Steps,
    primitive: Primitive,
    test: Callable[[Any], Sequence[Any]],
    x: BufferView,
    outputs: Sequence[BufferView],
) -> None:
    steps.map(primitive.name, test, [x], outputs, alarm=True)
    step = steps.added[-1]
    step.primitive, step.reads = primitive, (x, *step.reads)  # The reference takes the first.


def indices(steps: Steps, primitive: CheckIndices, chain: FusedOps, x: BufferView) -> None:
    def test(given: Any) -> Sequence[Any]:
        index = given.astype(int64)
        position = where(index < 0, index + primitive.length, index) if primitive.wraps else index
        valid = (position >= 0) & (position < primitive.length)
        if primitive.ignore is not None:
            valid |= index == primitive.ignore
        if given.dtype == uint64:  # The largest of these look negative.
            valid &= index >= 0
        return where(valid, position, 0), ~valid

    _check(steps, primitive, test, x, chain.written)


def lengths(steps: Steps, primitive: CheckLengths, chain: FusedOps, x: BufferView) -> None:
    def test(given: Any) -> Sequence[Any]:
        length = given.astype(int64)
        return length, (length < 0) | (length > primitive.steps)

    _check(steps, primitive, test, x, chain.written)


def alarm(steps: Steps, primitive: Assert, chain: FusedOps, flag: BufferView) -> None:
    _check(steps, primitive, lambda raised: (raised, raised), flag, chain.written)


def probabilities(steps: Steps, primitive: CheckProbabilities, chain: FusedOps, x: BufferView) -> None:
    steps.fill(chain.written[0], True)
    _check(steps, primitive, lambda p: [(p < 0) | (p > 1)], x, [])
    steps.added[-1].writes = tuple(chain.written)
