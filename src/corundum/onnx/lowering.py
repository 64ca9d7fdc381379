"""Lowering primitives to ONNX's operators, one at a time.

A *rule* gives the operators for one primitive. A *pattern* gives them for several at once, as `Gemm` stands for a
matmul and an add; it applies at the last of them, and the operators of the others drop out if nothing else needs them.
A primitive with neither is exported as its decomposition or its formula.

Sizes may be symbolic, and what a rule emits must be right for all their values. Rules ask `provably_equal`, not `==`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, cast

import numpy as np

from corundum.compiler.patterns import Op, PatternLike, RuleSet, ZeroOrMore
from corundum.ir.dtypes import Array, DType, Number, int64
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Shape, Spec
from corundum.ir.symbolic import Symbolic, fixed, is_symbolic, provably_equal
from corundum.onnx import sizes
from corundum.onnx.graph import ExportError, OnnxValue, add_node
from corundum.primitives.elementwise.arithmetic import Elementwise, broadcast_shapes, where
from corundum.primitives.operators import Operators
from corundum.primitives.quantization.conversions import Dequantize, DequantizeWeight
from corundum.primitives.random import Random
from corundum.primitives.shape.views import BroadcastTo, Reshape, Transpose
from corundum.tensor.constants import number_array

F = TypeVar("F", bound=Callable[..., Any])

_RULES: dict[type, Callable[..., Any]] = {}
_PATTERNS = RuleSet()

pattern = _PATTERNS.on
"""The function takes the pattern's captures, and gives an ONNX value or an exported one, or None to decline."""


class MathCall(Elementwise):
    """A formula's call to C's mathematics library."""

    routine: str

    def infer(self, *operands: Spec) -> Spec:
        return operands[0].with_shape(broadcast_shapes(self, *operands))


_NEVER_FOLDED = (MathCall, Dequantize, DequantizeWeight)
"""The first has no reference, and the others would widen the file's weights."""


@dataclass(eq=False)
class ExportedValue(Operators):
    """An ONNX value with its spec, and the primitive that it came from. Arithmetic on it emits operators."""

    _spec: Spec
    onnx: OnnxValue
    primitive: Primitive | None = None
    operands: Sequence["ExportedValue"] = ()
    symbolic: Any = None
    """The symbolic number that it holds, if it is one."""
    shared: bool = False
    """Has several uses, so a pattern that absorbed it would leave it to be computed twice."""

    if TYPE_CHECKING:  # As `Arithmetic` has them.

        def __lt__(self, other: Any, /) -> "ExportedValue": ...
        def __le__(self, other: Any, /) -> "ExportedValue": ...
        def __gt__(self, other: Any, /) -> "ExportedValue": ...
        def __ge__(self, other: Any, /) -> "ExportedValue": ...

    def __post_init__(self) -> None:
        self._spec = Spec(self._spec.shape, self._spec.dtype)  # An ONNX graph has no devices.

    @property
    def spec(self) -> Spec:
        return self._spec

    @property
    def constant(self) -> Array | None:
        return self.onnx.array

    @property
    def static(self) -> bool:
        return self.constant is not None

    @property
    def number(self) -> float | None:
        """The value of a constant with one element and no axes."""
        return None if self.constant is None or self.ndim else float(self.constant)

    @property
    def unreshaped(self) -> "ExportedValue":
        """The value that this one only reshapes, or else itself."""
        return self.operands[0].unreshaped if isinstance(self.primitive, Reshape) else self

    def transpose(self, *axes: int) -> "ExportedValue":
        return Transpose(axes)(self)

    def broadcast(self, shape: Shape) -> "ExportedValue":
        return self if provably_equal(shape, self.shape) else BroadcastTo(shape)(self)

    def emit_like(self, op_type: str, *others: Any, **attributes: Any) -> "ExportedValue":
        """Emit an operator that takes this value first, and whose result has the same spec."""
        return ExportedValue(self.spec, emit(op_type, self, *others, **attributes))

    def _apply(self, primitive: Primitive, operands: Sequence[Any]) -> Sequence["ExportedValue"]:
        return apply(primitive, operands)

    def _constant(self, number: Number, dtype: DType) -> "ExportedValue":
        return scalar(number, dtype)

    # What a formula does with an element, these do with the whole array.

    def select(self, when_true: Any, when_false: Any, /) -> "ExportedValue":
        return cast(ExportedValue, where(self, when_true, when_false))

    def call(self, function: str, /, *others: Any) -> "ExportedValue":
        operands = (
            other if isinstance(other, ExportedValue) else self._constant(other, self.dtype) for other in others
        )
        return MathCall(function)(self, *operands)

    def divide_truncating(self, divisor: Any, /) -> "ExportedValue":
        return self.call("div", divisor)


def constant(array: Array, name: str = "") -> ExportedValue:
    return ExportedValue(Spec(array.shape, array.dtype), OnnxValue(array=array, name=name))


def scalar(number: Number, dtype: DType) -> ExportedValue:
    if isinstance(number, Symbolic):
        return ExportedValue(Spec((), dtype), sizes.scalar(number, dtype), symbolic=number)
    return constant(number_array(number, dtype))


def emit_several(op_type: str, outputs: int, *inputs: Any, **attributes: Any) -> list[OnnxValue]:
    """An input is an exported or an ONNX value, an array, None, or sizes, which become int64."""

    def onnx_value(given: Any) -> OnnxValue | None:
        if given is None or isinstance(given, OnnxValue):
            return given
        if isinstance(given, ExportedValue):
            return given.onnx
        if is_symbolic(given):
            return sizes.scalar(given) if isinstance(given, Symbolic) else sizes.vector(given)
        return OnnxValue(array=np.asarray(given, None if isinstance(given, np.ndarray | np.generic) else int64))

    return add_node(op_type, [onnx_value(given) for given in inputs], fixed(attributes), outputs)


def emit(op_type: str, *inputs: Any, **attributes: Any) -> OnnxValue:
    return emit_several(op_type, 1, *inputs, **attributes)[0]


def rule(*kinds: type) -> Callable[[F], F]:
    """The function takes the primitive and its operands, and gives a value for each output, or None to decline.

    A kind may also be the class of a `Composite`'s operation.
    """

    def register(function: F) -> F:
        _RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def reshaped(inner: PatternLike) -> ZeroOrMore:
    """The pattern of `inner` after any reshapes."""
    return ZeroOrMore(Op(Reshape, inner))


def apply_composite(operation: Any, operands: Sequence[ExportedValue], result: ExportedValue) -> ExportedValue:
    """`result`, by fewer operators if a rule knows them."""
    found = None if result.static else _RULES[type(operation)](operation, result.spec, *operands)
    return result if found is None else ExportedValue(result.spec, found)


def apply(primitive: Primitive, operands: Sequence[ExportedValue]) -> list[ExportedValue]:
    """The outputs of a primitive, or an `ExportError` that says why ONNX cannot compute them."""
    if isinstance(primitive, Random):  # Its state is a constant here, so it would fold.
        raise ExportError("it would draw the same numbers in every run")
    specs = primitive.specs([operand.spec for operand in operands])
    outputs = [ExportedValue(specs[0], OnnxValue(), primitive, operands)]
    outputs += [ExportedValue(spec, OnnxValue()) for spec in specs[1:]]
    if all(x.static for x in operands) and not (isinstance(primitive, _NEVER_FOLDED) or is_symbolic(primitive)):
        results: Any = _folded(primitive, operands, specs)
    else:
        results = _lowered(primitive, operands, outputs[0])
    for output, result in zip(outputs, results if isinstance(results, tuple | list) else [results], strict=True):
        if isinstance(result, ExportedValue):
            output.onnx, output.symbolic = result.onnx, result.symbolic
        else:
            output.onnx = result
    return outputs


def _folded(primitive: Primitive, operands: Sequence[ExportedValue], specs: Sequence[Spec]) -> list[ExportedValue]:
    name = next((operand.onnx.name for operand in operands if operand.onnx.name), "")
    if name and not isinstance(primitive, Reshape):  # Only what holds a weight's values in their order takes its name.
        name = f"{name.removesuffix('.folded')}.folded"
    arrays = primitive.compute([cast(Array, operand.constant) for operand in operands], specs)
    return [constant(array, name) for array in arrays]


def _lowered(primitive: Primitive, operands: Sequence[ExportedValue], first_output: ExportedValue) -> Any:
    if (result := _PATTERNS.apply(first_output, lambda value: value.shared)) is not None:
        return result
    if type(primitive) in _RULES and (result := _RULES[type(primitive)](primitive, *operands)) is not None:
        return result
    if primitive.kind is Kind.COMPOSITE:
        return primitive.decompose(*operands)
    if primitive.kind is Kind.ELEMENTWISE:
        return primitive.formula(*operands).broadcast(first_output.shape)
    if primitive.kind is Kind.CHECK and first_output.spec == operands[0].spec:  # ONNX cannot raise.
        return operands[0]
    raise ExportError("ONNX has no operator for it")
