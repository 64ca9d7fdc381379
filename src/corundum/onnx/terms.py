"""Turning primitives into ONNX's operators, one at a time and for concrete shapes.

A *rule* gives the operators for one primitive. A *pattern* gives them for several at once, as `Gemm` stands for a
product and a sum; it applies at the last of them, and the operators of the others drop out if nothing else needs them.
A primitive with neither is exported as its decomposition or its formula.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isclose
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import numpy as np

from corundum.ir.dtypes import Array, DType, Number, int64
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Shape, Spec
from corundum.onnx.wires import ExportError, OnnxValue, Operation
from corundum.primitives.elementwise.arithmetic import Add, Elementwise, Multiply, where
from corundum.primitives.operators import Operators
from corundum.primitives.random import Random
from corundum.primitives.shape.views import BroadcastTo, Reshape, Transpose
from corundum.tensor.constants import number_array

F = TypeVar("F", bound=Callable[..., Any])

Pattern: TypeAlias = "str | float | tuple[Any, ...]"
"""A name for any term; a number; or a primitive or its class, then its operands' patterns, perhaps after a name."""

_RULES: dict[type[Primitive], Callable[..., Any]] = {}
_PATTERNS: defaultdict[type[Primitive], list[tuple[Pattern, Callable[..., Any]]]] = defaultdict(list)


class Call(Elementwise):
    """What a formula asks of C's mathematics library."""

    routine: str

    def infer(self, *operands: Spec) -> Spec:
        return operands[0].with_shape(np.broadcast_shapes(*(operand.shape for operand in operands)))


@dataclass(eq=False)
class ExportedValue(Operators):
    """A value of the graph: its wire, and how it was made. Arithmetic on terms emits operators."""

    _spec: Spec
    wire: OnnxValue
    primitive: Primitive | None = None
    operands: Sequence["ExportedValue"] = ()
    settled: bool = False
    """A constant that is the same for every batch size, so that what is made of it can be computed now."""
    shared: bool = False
    """Has several readers, so a pattern that swallowed it would have it computed twice."""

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
        return self.wire.array

    @property
    def number(self) -> float | None:
        """The value of a constant with one element and no axes."""
        return None if self.constant is None or self.ndim else float(self.constant)

    @property
    def unshaped(self) -> "ExportedValue":
        """The term that this one only reshapes, or else itself."""
        return self.operands[0].unshaped if isinstance(self.primitive, Reshape) else self

    def transpose(self, *axes: int) -> "ExportedValue":
        return Transpose(axes)(self)

    def broadcast(self, shape: Shape) -> "ExportedValue":
        return self if shape == self.shape else BroadcastTo(shape)(self)

    def then(self, kind: str, *others: Any, **attributes: Any) -> "ExportedValue":
        """The result, which has this term's spec, of an operator that takes this term first."""
        return ExportedValue(self.spec, emit(kind, self, *others, **attributes))

    def _apply(self, primitive: Primitive, operands: Sequence[Any]) -> Sequence["ExportedValue"]:
        return apply(primitive, operands, foldable=bool(operands))  # A rule's own Iota may follow the batch.

    def _constant(self, number: Number, dtype: DType) -> "ExportedValue":
        return constant(number_array(number, dtype))

    # What a formula does with an element, a term does with the whole array.

    def select(self, when_true: Any, when_false: Any, /) -> "ExportedValue":
        return cast(ExportedValue, where(self, when_true, when_false))

    def call(self, function: str, /, *others: Any) -> "ExportedValue":
        terms = (other if isinstance(other, ExportedValue) else self._constant(other, self.dtype) for other in others)
        return Call(function)(self, *terms)

    def divide_truncating(self, divisor: Any, /) -> "ExportedValue":
        return self.call("div", divisor)


def constant(array: Array, name: str = "") -> ExportedValue:
    return ExportedValue(Spec(array.shape, array.dtype), OnnxValue(array=array, name=name), settled=True)


def emit_several(kind: str, outputs: int, *inputs: Any, **attributes: Any) -> list[OnnxValue]:
    """An input is a term, a wire, an array, None, or Python's integers, which become int64."""

    def wire(given: Any) -> OnnxValue | None:
        if given is None or isinstance(given, OnnxValue):
            return given
        if isinstance(given, ExportedValue):
            return given.wire
        return OnnxValue(array=np.asarray(given, None if isinstance(given, np.ndarray | np.generic) else int64))

    operation = Operation(kind, [wire(given) for given in inputs], attributes)
    operation.outputs = [OnnxValue(operation) for _ in range(outputs)]
    return operation.outputs


def emit(kind: str, *inputs: Any, **attributes: Any) -> OnnxValue:
    return emit_several(kind, 1, *inputs, **attributes)[0]


def rule(*kinds: type[Primitive]) -> Callable[[F], F]:
    """The function takes the primitive and its operands, and gives a wire or a term for each output, or None."""

    def register(function: F) -> F:
        _RULES.update(dict.fromkeys(kinds, function))
        return function

    return register


def pattern(*parts: Any) -> Callable[[F], F]:
    """The function takes the terms that the pattern names, and gives a wire or a term, or None to decline."""

    def register(function: F) -> F:
        head = parts[isinstance(parts[0], str)]
        _PATTERNS[head if isinstance(head, type) else type(head)].append((parts, function))
        return function

    return register


def match(wanted: Pattern, term: ExportedValue, found: dict[str, ExportedValue]) -> dict[str, ExportedValue] | None:
    """`found` with the names in `wanted` added, if the term was made that way."""
    if isinstance(wanted, str):
        return found | {wanted: term} if found.get(wanted, term).wire is term.wire else None
    if not isinstance(wanted, tuple):
        return found if term.number is not None and isclose(term.number, wanted, rel_tol=1e-6) else None
    if isinstance(wanted[0], str):
        inner = match(wanted[1:], term, found)
        return None if inner is None else match(wanted[0], term, inner)
    head, *parts = wanted
    if head not in (term.primitive, type(term.primitive)) or len(parts) != len(term.operands):
        return None
    for operands in (term.operands, term.operands[::-1])[: 2 if head in (Add, Multiply) else 1]:
        so_far: dict[str, ExportedValue] | None = found
        for part, operand in zip(parts, operands, strict=True):
            so_far = None if so_far is None else match(part, operand, so_far)
        if so_far is not None:
            return so_far
    return None


def apply(primitive: Primitive, operands: Sequence[ExportedValue], *, foldable: bool) -> list[ExportedValue]:
    """The outputs of a primitive, or an `ExportError` that says why ONNX cannot compute them."""
    if isinstance(primitive, Random):  # Its state is a constant here, so it would fold.
        raise ExportError("it would draw the same numbers in every run")
    specs = primitive.specs([operand.spec for operand in operands])
    terms = [ExportedValue(spec, OnnxValue(), primitive, operands) for spec in specs]
    if foldable and all(operand.settled for operand in operands) and not isinstance(primitive, Call):
        results: Any = _folded(primitive, operands, specs)
    else:
        results = _translated(primitive, operands, terms[0])
    for term, result in zip(terms, results if isinstance(results, tuple | list) else [results], strict=True):
        term.wire, term.settled = (
            (result.wire, result.settled) if isinstance(result, ExportedValue) else (result, False)
        )
    return terms


def _folded(primitive: Primitive, operands: Sequence[ExportedValue], specs: Sequence[Spec]) -> list[ExportedValue]:
    name = next((operand.wire.name for operand in operands if operand.wire.name), "")
    if name and not isinstance(primitive, Reshape):  # Only what holds a weight's values in their order takes its name.
        name = f"{name.removesuffix('.folded')}.folded"
    arrays = primitive.compute([cast(Array, operand.constant) for operand in operands], specs)
    return [constant(array, name) for array in arrays]


def _translated(primitive: Primitive, operands: Sequence[ExportedValue], first_output: ExportedValue) -> Any:
    for wanted, function in _PATTERNS[type(primitive)]:
        if (found := match(wanted, first_output, {})) is not None and (result := function(**found)) is not None:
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
