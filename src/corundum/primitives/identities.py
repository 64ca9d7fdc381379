"""Primitives that hand on their operand, and exist for what else they do."""

from corundum.ir.dtypes import Array, bool_
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Keeps, Kind, Primitive, Sample
from corundum.ir.spec import Spec


class CheckOverflow(Primitive):
    """Raises `FloatingPointError(problem)` if its operand, one bool, is true."""

    problem: str
    kind, dtypes = Kind.CHECK, (bool_,)
    samples = (Sample(Draw((), 0, 0), problem="The sample is false, so this is not raised."),)

    def infer(self, overflowed: Spec) -> Spec:
        self.require_dtype(overflowed)
        self.require(not overflowed.ndim, "it needs one bool", overflowed)
        return overflowed

    def reference(self, overflowed: Array) -> Array:
        if overflowed:
            raise FloatingPointError(self.problem)
        return overflowed.copy()


class Afresh(Primitive):
    """`x` under another name: what is computed from it is computed again, instead of being kept from an equal node."""

    kind, keeps = Kind.COMPOSITE, Keeps.NOTHING
    samples = (Sample((3, 19)),)

    def infer(self, x: Spec) -> Spec:
        return x

    def reference(self, x: Array) -> Array:
        return x.copy()

    def decompose(self, x: Operand) -> Operand:
        return x

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return (grad,)
