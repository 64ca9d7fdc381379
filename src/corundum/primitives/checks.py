"""Primitives that return their operand, and exist for their side effects."""

from typing import ClassVar

from corundum.ir.dtypes import Array, bool_
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Spec


class Assert(Primitive):
    """Raises `error(problem)` if its operand, one bool, is true."""

    problem: str
    error: ClassVar[type[Exception]]
    kind, dtypes = Kind.CHECK, (bool_,)
    samples = (Sample(Draw((), 0, 0), problem="The sample is false, so this is not raised."),)

    def infer(self, raised: Spec) -> Spec:
        self.require_dtype(raised)
        self.require(not raised.ndim, "it needs one bool", raised)
        return raised

    def reference(self, raised: Array) -> Array:
        if raised:
            raise self.error(self.problem)
        return raised.copy()


class CheckOverflow(Assert):
    error = FloatingPointError


class CheckArgument(Assert):
    error = ValueError


class OptimizationBarrier(Primitive):
    """`x`, hidden from common-subexpression elimination, so that what follows from it is recomputed and not kept."""

    kind, saves = Kind.COMPOSITE, Saves.NOTHING
    samples = (Sample((3, 19)),)

    def infer(self, x: Spec) -> Spec:
        return x

    def reference(self, x: Array) -> Array:
        return x.copy()

    def decompose(self, x: Operand) -> Operand:
        return x

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return (grad,)
