"""Functions of how floats are made: their signs, their neighbours and their exact remainders."""

from typing import Any, ClassVar

import numpy as np

from corundum.ir.dtypes import Array, float32, float64
from corundum.ir.operand import Element, Operand
from corundum.ir.primitive import Gradients, Sample, Saves
from corundum.primitives.elementwise.arithmetic import Elementwise, FloorDivide, Round, Sign


class _Pairwise(Elementwise):
    """A function that C's mathematics library has under the same name."""

    samples: ClassVar[tuple[Sample, ...]] = (Sample((5, 19), (5, 19)), Sample((3, 1), (19,)))

    def formula(self, x: Element, y: Element) -> Element:
        return x.call(self.name, y)


class Copysign(_Pairwise):
    function = np.copysign

    def gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        return lambda: grad * Sign()(x) * Sign()(out), lambda: grad * 0


class Nextafter(_Pairwise):
    function, saves, dtypes = np.nextafter, Saves.NOTHING, (float32, float64)

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return grad, lambda: grad * 0


class Fmod(_Pairwise):
    """The remainder with the sign of `x`."""

    function, costly, samples = np.fmod, True, FloorDivide.samples

    def gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        return grad, lambda: -grad * Round()((x - out) / y)


class FlushSubnormal(Elementwise):
    """Zero in place of a number that is subnormal in the compute dtype.

    Some CPUs multiply subnormals a hundred times slower. So a value that decays for ever, and would stay among them, is
    flushed on purpose. As a primitive, that is the same in NumPy and in kernels.
    """

    saves = Saves.NOTHING

    def reference(self, x: Array) -> Array:
        return np.where(abs(x) < np.finfo(x.dtype).smallest_normal, 0, x)

    def formula(self, x: Any) -> Any:
        return (abs(x) < float(np.finfo(x.dtype).smallest_normal)).select(0, x)

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return (grad,)
