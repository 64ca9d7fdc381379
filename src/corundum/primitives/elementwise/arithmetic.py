"""Arithmetic, choices and conversions, element by element."""

from collections.abc import Sequence
from types import FunctionType
from typing import Any, ClassVar

import numpy as np

from corundum.ir.dtypes import ALL, INTEGER, NUMERIC, Array, DType, bool_, int64, is_floating
from corundum.ir.errors import DTypeError
from corundum.ir.operand import Element, Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves, T
from corundum.ir.spec import Order, Shape, Spec, broadcast, inverse_order

POSITIVE = Draw((5, 19), 0.25, 4)


def broadcast_shapes(primitive: Primitive, *operands: Spec) -> Shape:
    common = broadcast(*(operand.shape for operand in operands))
    primitive.require(common is not None, "the shapes do not broadcast", *operands)
    return common or ()


class Elementwise(Primitive):
    """`formula` gives one element inside a kernel; `function`, NumPy's, is the reference that it is tested against."""

    kind = Kind.ELEMENTWISE
    function: ClassVar[Any]
    costly: ClassVar[bool] = False
    """Whether the formula takes tens of instructions, and not a few."""
    samples: ClassVar[tuple[Sample, ...]] = (Sample((5, 19)), Sample(()), Sample((0, 3)))

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "function" in vars(cls) and not isinstance(getattr(cls, "reference", None), FunctionType):
            cls.reference = staticmethod(cls.function)  # With no method in between, which a small call would feel.

    def infer(self, *operands: Spec) -> Spec:
        self.require_dtype(*operands)
        return operands[0].with_shape(broadcast_shapes(self, *operands))

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return outputs[0].size


class Binary(Elementwise):
    dtypes = NUMERIC
    samples: ClassVar[tuple[Sample, ...]] = (
        Sample((5, 19), (5, 19)),
        Sample((3, 1, 17), (4, 1)),
        Sample((), (9,)),
        Sample((0, 3), (3,)),
    )


class Add(Binary):
    function, saves = np.add, Saves.NOTHING

    def formula(self, x: Element, y: Element) -> Element:
        return x + y

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return grad, grad


class Subtract(Binary):
    function, saves = np.subtract, Saves.NOTHING

    def formula(self, x: Element, y: Element) -> Element:
        return x - y

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return grad, lambda: -grad


class Multiply(Binary):
    function, saves, dtypes = np.multiply, Saves.INPUTS, ALL

    def formula(self, x: Element, y: Element) -> Element:
        return x * y

    def gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        return lambda: grad * y, lambda: grad * x


class Divide(Elementwise):
    function = np.divide
    samples = (Sample((5, 19), POSITIVE), Sample((3, 1, 1), POSITIVE))

    def formula(self, x: Element, y: Element) -> Element:
        return x / y

    def gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        return lambda: grad / y, lambda: -grad * out / y


def _floor_division(x: Element, y: Element) -> tuple[Element, Element]:
    """Python's quotient and remainder. Integer division by zero gives zero for both."""
    if is_floating(x.dtype):
        rest = x.call("fmod", y)
        quotient = (y == 0).select(x / y, ((x - rest) / y).call("rint").call("copysign", x / y))
        rest = (rest == 0).select(rest.call("copysign", y), rest)
    else:
        signed = x.dtype.kind == "i"
        traps = (y == 0) | (y == -1) if signed else y == 0
        divisor = traps.select(1, y)
        quotient = x.divide_truncating(divisor)
        rest = x - quotient * divisor
        quotient = traps.select(x * y, quotient)
    overshot = (rest != 0) & ((rest < 0) != (y < 0))
    return overshot.select(quotient - 1, quotient), overshot.select(rest + y, rest)


class FloorDivide(Binary):
    function, saves = np.floor_divide, Saves.NOTHING
    samples = (Sample(Draw((5, 19), -40, 40), Draw((5, 19), -4, 4)),)

    def formula(self, x: Element, y: Element) -> Element:
        return _floor_division(x, y)[0]

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return lambda: grad * 0, lambda: grad * 0


class Remainder(Binary):
    function, saves, samples = np.remainder, Saves.INPUTS, FloorDivide.samples

    def formula(self, x: Element, y: Element) -> Element:
        return _floor_division(x, y)[1]

    def gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        return grad, lambda: -grad * FloorDivide()(x, y)


class Negative(Elementwise):
    function, saves, dtypes = np.negative, Saves.NOTHING, NUMERIC

    def formula(self, x: Element) -> Element:
        return -x

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return (-grad,)


class Abs(Elementwise):
    function, saves, dtypes = np.abs, Saves.INPUTS, NUMERIC

    def formula(self, x: Element) -> Element:
        return abs(x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad * Sign()(x),)


class PiecewiseConstant(Elementwise):
    """Constant between its jumps, so the gradient is zero."""

    saves = Saves.NOTHING

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return (where(grad._constant(False, bool_), grad, 0),)


class Sign(PiecewiseConstant):
    function, dtypes = np.sign, NUMERIC

    def formula(self, x: Element) -> Element:
        return (x == x).select((x > 0).astype(x.dtype) - (x < 0).astype(x.dtype), x)


class Floor(PiecewiseConstant):
    function = np.floor

    def formula(self, x: Element) -> Element:
        return x.call("floor")


class Ceil(PiecewiseConstant):
    function = np.ceil

    def formula(self, x: Element) -> Element:
        return x.call("ceil")


class Round(PiecewiseConstant):
    """To the nearest integer, and halves to the even one."""

    function = np.rint

    def formula(self, x: Element) -> Element:
        return x.call("rint")


def _split_ties(grad: Operand, wins: Operand, ties: Operand) -> Operand:
    return where(wins, grad, where(ties, grad * 0.5, 0))


class Maximum(Binary):
    """NaN wins. Equal operands share the gradient."""

    function, saves, dtypes = np.maximum, Saves.INPUTS, ALL

    def formula(self, x: Element, y: Element) -> Element:
        return ((x > y) | (x != x)).select(x, y)

    def gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        return lambda: _split_ties(grad, x > y, x == y), lambda: _split_ties(grad, x < y, x == y)


class Minimum(Binary):
    function, saves, dtypes = np.minimum, Saves.INPUTS, ALL

    def formula(self, x: Element, y: Element) -> Element:
        return ((x < y) | (x != x)).select(x, y)

    def gradient(self, grad: Operand, out: Operand, x: Operand, y: Operand) -> Gradients:
        return lambda: _split_ties(grad, x < y, x == y), lambda: _split_ties(grad, x > y, x == y)


class Relu(Elementwise):
    saves, dtypes = Saves.OUTPUTS, NUMERIC

    def reference(self, x: Array) -> Any:
        return np.maximum(x, 0)

    def formula(self, x: Element) -> Element:
        return (x < 0).select(0, x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (Gate(0, np.inf)(grad, out),)


class Clamp(Elementwise):
    """`x` held within fixed bounds, as an activation: the gradient is zero on the bounds too."""

    low: float
    high: float
    saves = Saves.OUTPUTS
    samples = (Sample((5, 19), low=0, high=1.5),)

    def reference(self, x: Array) -> Any:
        return np.clip(x, self.low, self.high)

    def formula(self, x: Element) -> Element:
        x = (x < self.low).select(self.low, x)
        return (x > self.high).select(self.high, x)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        low, high = (float(np.asarray(bound, out.dtype)) for bound in (self.low, self.high))  # As `out` holds them.
        return (Gate(low, high)(grad, out),)


class Gate(Elementwise):
    """`x`, but zero where `level` has reached a finite bound: a rectifier's gradient, in one pass."""

    low: float
    high: float
    saves = Saves.INPUTS
    samples = (Sample((5, 19), (5, 19), low=-1, high=1), Sample((5, 19), (19,), low=0, high=np.inf))

    def _saturated(self, level: Any) -> Any:
        return level <= self.low if self.high == np.inf else (level <= self.low) | (level >= self.high)

    def reference(self, x: Array, level: Array) -> Array:
        return np.where(self._saturated(level), 0, x)

    def formula(self, x: Element, level: Element) -> Any:
        return self._saturated(level).select(0, x)

    def gradient(self, grad: Operand, out: Operand, x: Operand, level: Operand) -> Gradients:
        return lambda: self(grad, level), None


class Where(Elementwise):
    function, saves, dtypes = np.where, Saves.INPUTS, ALL
    samples = (Sample(Draw((5, 19), dtype=bool_), (5, 19), (19,)), Sample(Draw((4, 1), dtype=bool_), (), (3,)))

    def infer(self, *operands: Spec) -> Spec:
        condition, x, y = operands
        if condition.dtype != bool_:
            raise DTypeError(f"where needs a bool condition, not {condition}.")
        self.require_dtype(x, y)
        return x.with_shape(broadcast_shapes(self, *operands))

    def formula(self, condition: Element, x: Element, y: Element) -> Element:
        return condition.select(x, y)

    def gradient(self, grad: Operand, out: Operand, condition: Operand, *_: Operand) -> Gradients:
        return None, lambda: where(condition, grad, 0), lambda: where(condition, 0, grad)


def where(condition: Operand, x: Operand | float, y: Operand | float) -> Operand:
    """`Where`, for operands of one dtype; one of them may be a number."""
    dtype = next(choice.dtype for choice in (x, y) if not isinstance(choice, int | float))
    x, y = (condition._constant(choice, dtype) if isinstance(choice, int | float) else choice for choice in (x, y))
    return Where()(condition, x, y)


class Cast(Elementwise):
    """A float becomes an integer by dropping its fraction; one that is out of range saturates, and NaN gives zero."""

    dtype: DType
    saves, dtypes = Saves.NOTHING, ALL
    samples = tuple(Sample(Draw((3, 19), -200, 200), dtype=dtype) for dtype in ALL)

    def infer(self, *operands: Spec) -> Spec:
        return operands[0].with_dtype(self.dtype)

    def reference(self, x: Array) -> Array:
        if x.dtype.kind != "f" or self.dtype not in INTEGER:
            return x.astype(self.dtype)
        limits = np.iinfo(self.dtype)
        inside = np.where(np.isnan(x), 0, x).astype(self.dtype)
        low, high = np.asarray(limits.min, self.dtype), np.asarray(limits.max, self.dtype)
        return np.where(x >= limits.max + 1.0, high, np.where(x <= float(limits.min), low, inside))

    def formula(self, x: Element) -> Element:
        return x.astype(self.dtype)

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (grad.astype(x.dtype),)

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 0


class Copy(Elementwise):
    """The same values, dense in memory, with the axes in `order`."""

    order: Order
    saves, dtypes = Saves.NOTHING, ALL
    samples = (Sample((3, 17, 9, 10), order=(0, 2, 3, 1)), Sample((33, 20), order=(1, 0)), Sample((), order=()))

    def reference(self, x: Array) -> Array:
        return x.transpose(self.order).copy().transpose(inverse_order(self.order))

    def formula(self, x: Element) -> Element:
        return x

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return (grad,)

    def flops(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        return 0


class Iota(Elementwise):
    """Each element's position in row-major order plus `start`, as int64. A kernel computes it, and reads no memory.

    With no axes, it makes a symbolic size a number in the graph.
    """

    shape: Shape
    device: str = "cpu"
    start: int = 0
    dtypes, sized = (int64,), ("shape", "start")
    samples = (Sample(shape=(3, 19)), Sample(shape=(), start=7))

    def infer(self, *_: Spec) -> Spec:
        return Spec(self.shape, int64, self.device)

    def reference(self) -> Array:
        return np.arange(self.start, self.start + self.infer().size).reshape(self.shape)

    def formula(self, position: Element) -> Element:
        return position

    def like(self, operand: T) -> T:
        """Apply this primitive, which has no input to tell it how, in the manner of `operand`."""
        return operand._apply(Iota(self.shape, operand.spec.device, self.start), ())[0]
