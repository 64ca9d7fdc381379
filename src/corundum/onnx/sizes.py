"""Symbolic sizes, and the floats that are made from them, as arithmetic on the inputs' shapes."""

from collections.abc import Sequence
from functools import reduce
from itertools import groupby
from typing import Any

import numpy as np

from corundum.ir.dtypes import DType, float64, int64
from corundum.ir.symbolic import Dim, Real, Symbolic, describe, is_symbolic, lower_bound
from corundum.ir.symbolic.evaluation import dependencies
from corundum.onnx.graph import ExportError, OnnxValue, add_node

_OPERATORS = {
    **{name: name.title() for name in ("add", "sub", "mul", "pow", "min", "max", "abs", "floor", "ceil", "round")},
    "truediv": "Div",
}
_LONGEST_FORMULA = 40
_LARGEST_FACTOR = 2**32


def scalar(number: Any, dtype: DType = int64) -> OnnxValue:
    """A symbolic number as a tensor with no axes."""
    return _apply("Squeeze", _element(number, dtype))


def vector(sizes: Sequence[int]) -> OnnxValue:
    parts = []
    for symbolic, group in groupby(sizes, is_symbolic):
        run = list(group)
        parts += [_element(size, int64) for size in run] if symbolic else [OnnxValue(array=np.array(run, int64))]
    return _apply("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]


def declared(size: Any, otherwise: str) -> int | str:
    """A length as a file declares it: a number, a short polynomial such as `35*batch+1`, or else a name of its own."""
    if type(size) is not Dim:
        return int(size)
    plain = all(each.operation in (None, "polynomial") for each in dependencies([size]))
    return text if plain and len(text := describe(size)) <= _LONGEST_FORMULA else otherwise


def _apply(op_type: str, *inputs: OnnxValue, **attributes: Any) -> OnnxValue:
    return add_node(op_type, inputs, attributes)[0]


def _element(number: Any, dtype: DType) -> OnnxValue:
    """As a vector of one element."""
    if not isinstance(number, Symbolic):
        if dtype == int64 and abs(number) >= 2**63:
            return OnnxValue(error=ExportError(f"A number that is computed from sizes holds {number}, beyond int64."))
        return OnnxValue(array=np.array([number], dtype))
    exported = number.scope.exported  # type: ignore[attr-defined]
    if number.number not in exported:
        for each in dependencies([number]):
            if each.number not in exported:
                exported[each.number] = _computed(each)
    own = int64 if type(number) is Dim else float64
    return exported[number.number] if dtype == own else _apply("Cast", exported[number.number], to=dtype)


def _computed(number: Any) -> OnnxValue:
    operation = number.operation
    if operation == "polynomial":
        return _sum([_product(number, term, c) for term, c in sorted(number.terms.items(), reverse=True)])
    if type(number) is Dim and operation in ("floordiv", "min", "max"):
        a, b = (_element(each, int64) for each in number.operands)
        if operation != "floordiv":
            return _apply(_OPERATORS[operation], a, b)
        # Div rounds toward zero, whereas Mod has the divisor's sign.
        return _apply("Div", a if lower_bound(number.operands[0]) >= 0 else _apply("Sub", a, _apply("Mod", a, b)), b)
    result = _of_floats(operation, *(_element(each, float64) for each in number.operands))
    return result if type(number) is Real else _apply("Cast", result, to=int64)


def _of_floats(operation: str, *operands: OnnxValue) -> OnnxValue:
    if operation == "trunc":  # The cast that follows does it.
        return operands[0]
    if operation == "floordiv":
        return _apply("Floor", _apply("Div", *operands))
    if operation == "mod":
        return _apply("Sub", operands[0], _apply("Mul", _of_floats("floordiv", *operands), operands[1]))
    return _apply(_OPERATORS[operation], *operands)


def _product(polynomial: Dim, term: Sequence[int], coefficient: int) -> OnnxValue:
    if term and abs(coefficient) >= _LARGEST_FACTOR:
        return OnnxValue(error=ExportError(f"A size is multiplied by {coefficient}, which could overflow int64."))
    factors = [polynomial.scope.expressions[x] for x in term] + [coefficient] * (coefficient != 1 or not term)
    return reduce(lambda a, b: _apply("Mul", a, b), (_element(factor, int64) for factor in factors))


def _sum(terms: Sequence[OnnxValue]) -> OnnxValue:
    return reduce(lambda a, b: _apply("Add", a, b), terms)
