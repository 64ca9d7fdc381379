"""A plan's guards and symbolic numbers as machine code. It computes what `evaluation.source_of` does in Python."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Register
from corundum.ir.dtypes import DType, float64, int64, is_floating
from corundum.ir.symbolic import Dim, Symbolic
from corundum.ir.symbolic.evaluation import dependencies
from corundum.ir.symbolic.numbers import OPERATIONS, ROUNDINGS
from corundum.native.coverage import Conditions


def _floor_divide(a: Register, b: Register) -> Register:
    """For a positive `b`."""
    quotient = a.divide_truncating(b)
    return quotient - (quotient * b > a).astype(int64)


def _remainder(a: Register, b: Register) -> Register:
    """Of floats. It has the sign of `b`, as in Python."""
    rest = a.like(f"frem {a}, {b.text}")
    return ((rest != 0) & ((rest < 0) != (b < 0))).select(rest + b, rest).intrinsic("copysign", b)


_ON_INTEGERS: dict[str, Callable[..., Register]] = OPERATIONS | {
    "floordiv": _floor_divide,
    "min": Register.minimum,
    "max": Register.maximum,
    "identical": operator.eq,
}
_ON_FLOATS: dict[str, Callable[..., Register]] = _ON_INTEGERS | {
    **{name: operator.methodcaller("intrinsic", "rint" if name == "round" else name) for name in ROUNDINGS},
    "floordiv": lambda a, b: ((a - _remainder(a, b)) / b).intrinsic("rint"),
    "mod": _remainder,
    "pow": lambda a, b: a.intrinsic("pow", b),
    "identical": lambda a, b: (a.bits_as(int64) == b.bits_as(int64)) | ((a != a) & (b != b)),
}


class _Evaluation:
    def __init__(self, k: Kernel) -> None:
        self._k, self.known = k, dict[int, Register]()
        """By the expressions' ids."""

    def value(self, number: Any) -> Register:
        if not isinstance(number, Symbolic):
            is_word = isinstance(number, int) and -(1 << 63) <= number < 1 << 63
            return self._k.constant(number, int64 if is_word else float64)
        if id(number) not in self.known:
            for each in dependencies([number]):
                if id(each) not in self.known:
                    self.known[id(each)] = self._computed(each)
        return self.known[id(number)]

    def _computed(self, number: Any) -> Register:
        if number.operation == "polynomial":
            atoms = number.scope.expressions
            terms = (
                reduce(operator.mul, (self.known[id(atoms[x])] for x in term), self._k.index(c % (1 << 64)))
                for term, c in number.terms.items()
            )
            return reduce(operator.add, terms)
        is_whole = type(number) is Dim
        return self.apply(number.operation, number.operands, floats=not is_whole).astype(int64 if is_whole else float64)

    def apply(self, name: str, operands: Sequence[Any], *, floats: bool = False) -> Register:
        values = list(map(self.value, operands))
        if not floats and all(x.dtype == int64 for x in values):
            return _ON_INTEGERS[name](*values)
        values = [x.astype(float64) for x in values]
        if name in ("truediv", "floordiv", "mod"):
            self.require(values[1] != 0)
        return _ON_FLOATS[name](*values)

    def require(self, condition: Register) -> None:
        with self._k.when(~condition):
            self._k.leave(0)


def emit_sizes(k: Kernel, conditions: Conditions, numbers: Sequence[tuple[Any, DType]]) -> None:
    """From the lengths to the numbers, each in a word of its own. It returns whether the conditions hold."""
    lengths, out = (Pointer.at(address, int64) for address in k.parameters(2))
    evaluation = _Evaluation(k)
    for position, length in conditions.fixed.items():
        evaluation.require(lengths.load(position) == length)
    for scope, positions in conditions.scopes:
        evaluation.known |= {id(x): lengths.load(i) for x, i in zip(scope.symbols, positions, strict=True)}
        for relation, left, right, outcome, _ in scope.guards:  # In order: one may keep the next from dividing by zero.
            evaluation.require(evaluation.apply(relation, (left, right)) == outcome)
    for position, (number, dtype) in enumerate(numbers):
        value = evaluation.value(number)
        (out + position).cast(dtype).store(0, (value.astype(float64) if is_floating(dtype) else value).astype(dtype))
    k.leave(1)
