"""PyTorch's symbolic numbers, which are SymPy expressions, as nodes of a graph."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import sympy
import torch

from corundum.pytorch.errors import RecordingError

SYMBOLIC = torch.SymInt, torch.SymFloat, torch.SymBool

_FOLDED = {"Add": "add", "Mul": "mul", "Min": "min", "Max": "max", "And": "and", "Or": "or"}
_SPELLINGS = {
    "floordiv": "FloorDiv CleanDiv",
    "mod": "Mod PythonMod",
    "truediv": "IntTrueDiv FloatTrueDiv",
    "pow": "Pow PowByNatural FloatPow",
    "floor": "FloorToInt floor",
    "ceil": "CeilToInt ceiling",
    "trunc": "TruncToInt",
    "round": "RoundToInt",
    "float": "ToFloat",
    "abs": "Abs",
    "not": "Not",
    "where": "Where",
    "eq": "Equality",
    "ne": "Unequality",
    "lt": "StrictLessThan",
    "le": "LessThan",
    "gt": "StrictGreaterThan",
    "ge": "GreaterThan",
    **{name: f"OpaqueUnaryFn_{name}" for name in ("sqrt", "log", "log2", "exp", "sin", "cos", "tanh")},
}
_OPERATORS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def hint(number: Any) -> Any:
    """The value in the example."""
    if not isinstance(number, SYMBOLIC):
        return number
    if (value := number.node.hint) is None:
        raise RecordingError("item", "a size or a number here depends on the values in a tensor")
    return value


def expression_of(number: Any) -> Any:
    """Equal for numbers that are known to be equal, and hashable."""
    return number.node.expr if isinstance(number, SYMBOLIC) else number


def is_fixed(number: Any) -> bool:
    return not getattr(expression_of(number), "free_symbols", None)


class Sizes:
    """`emit(operator, *args)` adds a node. `supply(symbol)` is asked to `define` a symbol that is not known yet."""

    def __init__(self, emit: Callable[..., Any], supply: Callable[[Any], None]) -> None:
        self._emit, self._supply = emit, supply
        self._known: dict[Any, Any] = {}
        self._stand_ins: dict[Any, Any] = {}

    def define(self, number: Any, operator: str, *args: Any) -> None:
        if isinstance(number, SYMBOLIC):
            ref = self._emit(operator, *args)
            self._known.setdefault(number.node._expr, ref)  # As it was before any guard equated it with another.
            self._stand_ins.setdefault(number.node.expr, ref)

    def argument(self, expression: Any) -> Any:
        """A `Ref`, or a Python number."""
        if expression is sympy.true or expression is sympy.false:
            return bool(expression)
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression.is_Symbol and expression not in self._known and expression not in self._stand_ins:
            self._supply(expression)
        if expression not in self._known:
            self._known[expression] = self._stand_ins.get(expression) or self._computed(expression)
        return self._known[expression]

    def _computed(self, expression: Any) -> Any:
        name = type(expression).__name__
        if expression.is_Symbol:
            raise RecordingError("item", "a size or a number here depends on the values in a tensor")
        if name == "Piecewise" and expression.args[-1].cond is sympy.true:
            cases = [(self.argument(case.cond), self.argument(case.expr)) for case in reversed(expression.args)]
            return reduce(lambda otherwise, case: self._emit("where", *case, otherwise), cases[1:], cases[0][1])
        if name not in _FOLDED and name not in _OPERATORS:
            raise RecordingError(name, "corundum lacks this function of sizes")
        operands = [self.argument(each) for each in expression.args]
        if name in _FOLDED:
            return reduce(lambda a, b: self._emit(_FOLDED[name], a, b), operands)
        return self._emit(_OPERATORS[name], *operands)
