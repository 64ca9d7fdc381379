"""Numbers that are expressions over symbols, each with its value in one example.

Code runs on them as on Python's numbers. Arithmetic builds expressions. A comparison has the example's answer, and
records a *guard* unless it is proved. Any other use, as by `range` or NumPy, *fixes* the number: it guards its very
value. So whatever the code has done is right for all values of the symbols that meet the guards.
"""

import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from corundum.ir.symbolic import polynomials
from corundum.ir.symbolic.polynomials import Interval, Polynomial

LARGEST = 1 << 62
_HIGHEST_POWER = 8
ROUNDINGS: dict[str, Callable[..., Any]] = {"floor": math.floor, "ceil": math.ceil, "trunc": math.trunc, "round": round}
OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")},
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne", "ge", "gt")},
    **ROUNDINGS,
    "min": min,
    "max": max,
    "abs": abs,
    "identical": lambda a, b: repr(a) == repr(b),  # As text, NaN equals itself and the two zeros differ.
}
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "ge": "le", "gt": "lt"}


class Guard(NamedTuple):
    """`relation(left, right)` must give `outcome`."""

    relation: str
    left: "Symbolic"
    right: Any
    outcome: bool
    location: Any

    def __str__(self) -> str:
        sign = {"lt": "<", "le": "<=", "ne": "!=", "ge": ">=", "gt": ">"}.get(self.relation, "==")
        return f"{'' if self.outcome else 'not '}{describe(self.left)} {sign} {describe(self.right)}"


def _asked_by_us() -> bool:
    """Whether corundum itself asks for a hash or a text: for a cache, where a miss does no harm, or for a message."""
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("corundum.")


def _binary(name: str, *, swapped: bool = False) -> Callable[["Symbolic", Any], Any]:
    def method(self: "Symbolic", other: Any) -> Any:
        if type(other) not in _OPERANDS:
            return NotImplemented if not isinstance(other, int | float) else _on_value(name, swapped)(self, other)
        return self.scope.apply(name, *((other, self) if swapped else (self, other)))

    return method


def _on_value(name: str, swapped: bool = False) -> Callable[["Symbolic", Any], Any]:
    def method(self: "Symbolic", other: Any) -> Any:
        if not isinstance(other, int | float):
            return NotImplemented
        return getattr(operator, f"__{name}__")(*((other, self.fix()) if swapped else (self.fix(), other)))

    return method


class Symbolic:
    """A symbol, which has a name, or else an `operation` on `operands`. A scope has one object for each expression."""

    __slots__ = ("example", "name", "number", "operands", "operation", "scope")

    def __init__(self, scope: "Scope", example: Any, operation: str | None, operands: tuple[Any, ...]) -> None:
        self.scope, self.example, self.operation, self.operands, self.name = scope, example, operation, operands, ""
        self.number = len(scope.expressions)
        scope.expressions.append(self)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self.example)  # So that `isinstance(size, int)` holds, as it does in eager code.

    def fix(self) -> Any:
        """The example's value, which every run must then have."""
        if self.scope.open:
            self.scope.apply("eq" if type(self) is Dim else "identical", self, self.example)
        return self.example

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("sub"), _binary("sub", swapped=True)
    __mul__, __rmul__ = _binary("mul"), _binary("mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("truediv"), _binary("truediv", swapped=True)
    __floordiv__, __rfloordiv__ = _binary("floordiv"), _binary("floordiv", swapped=True)
    __mod__, __rmod__ = _binary("mod"), _binary("mod", swapped=True)
    __pow__, __rpow__ = _binary("pow"), _binary("pow", swapped=True)
    __lt__, __le__, __ge__, __gt__ = _binary("lt"), _binary("le"), _binary("ge"), _binary("gt")
    __eq__, __ne__ = _binary("eq"), _binary("ne")

    def __divmod__(self, other: Any) -> tuple[Any, Any]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Any, Any]:
        return other // self, other % self

    def __neg__(self) -> Any:
        return self * -1

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self.scope.apply("abs", self)

    def __floor__(self) -> Any:
        return self.scope.apply("floor", self)

    def __ceil__(self) -> Any:
        return self.scope.apply("ceil", self)

    def __trunc__(self) -> Any:
        return self.scope.apply("trunc", self)

    def __round__(self, digits: int | None = None) -> Any:
        return self.scope.apply("round", self) if digits is None else round(self.fix(), digits)

    def __bool__(self) -> bool:
        return bool(self != 0)

    def __int__(self) -> int:
        return int(self.fix())

    def __float__(self) -> float:
        return float(self.fix())

    def __hash__(self) -> int:
        return id(self) if self.scope.open and _asked_by_us() else hash(self.fix())

    def __repr__(self) -> str:
        return repr(self.example if _asked_by_us() else self.fix())

    def __format__(self, specification: str) -> str:
        return format(self.example if _asked_by_us() else self.fix(), specification)

    def __getattr__(self, name: str) -> Any:
        getattr(type(self.example), name)  # A mere `hasattr` fixes nothing.
        return getattr(self.fix(), name)

    def __reduce_ex__(self, _: object) -> tuple[Any, ...]:
        return type(self.example), (self.fix(),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.asarray(self.fix(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*(x.fix() if isinstance(x, Symbolic) else x for x in inputs), **options)


class Real(Symbolic):
    """A float. Its expression is kept as it was written, so that it rounds as eager code does."""

    __slots__ = ()


class Dim(Symbolic):
    """An integer. Sums and products are polynomials in the other operations, so equal ones are mostly one object."""

    __slots__ = ("limits", "terms")

    terms: Polynomial
    limits: Interval | None
    """What guards say of it."""

    def __index__(self) -> int:
        return self.fix()  # type: ignore[no-any-return]

    def bit_length(self) -> int:
        """It guards the two powers of two around the number, which loops that double their reach depend on."""
        bits = max(self.example.bit_length() - 1, 0)
        while abs(self) >= 1 << bits:
            bits += 1
        return bits

    def __invert__(self) -> Any:
        return -self - 1

    __and__ = __rand__ = _on_value("and")
    __or__ = __ror__ = _on_value("or")
    __xor__ = __rxor__ = _on_value("xor")
    __lshift__, __rlshift__ = _on_value("lshift"), _on_value("lshift", swapped=True)
    __rshift__, __rrshift__ = _on_value("rshift"), _on_value("rshift", swapped=True)


_OPERANDS = frozenset([bool, int, float, Dim, Real])


def describe(number: Any) -> str:
    """The expression, in the names of its symbols."""
    if not isinstance(number, Symbolic):
        return repr(number)
    if type(number) is Dim and number.operation == "polynomial":
        terms = (
            "*".join([str(c)] * (c != 1 or not term) + [describe(number.scope.expressions[x]) for x in reversed(term)])
            for term, c in sorted(number.terms.items(), reverse=True)
        )
        return "+".join(terms).replace("+-", "-")
    return f"{number.operation}({', '.join(map(describe, number.operands))})" if number.operation else number.name


def _terms(number: Any) -> Polynomial:
    return number.terms if type(number) is Dim else polynomials.constant(number)


def example_of(number: Any) -> Any:
    """The value in the example, with no guard: for a guess that is checked afterwards."""
    return number.example if isinstance(number, Symbolic) else number


def _key(number: Any) -> Any:
    return id(number) if isinstance(number, Symbolic) else repr(number)


class Scope:
    """The symbols of one trace or one plan, and its guards. Once it is closed, its numbers act as their examples."""

    def __init__(self, locate: Callable[[], Any] = lambda: None) -> None:
        self.open = True
        self.symbols: list[Symbolic] = []
        self.expressions: list[Symbolic] = []
        """Each comes after its operands."""
        self.guards: list[Guard] = []
        self.solutions: dict[int, Any] = {}
        """By their numbers, the symbols that a guard equates with an expression in the others."""
        self._locate = locate
        self._results: dict[tuple[Any, ...], Any] = {}
        self._intervals: dict[int, Interval] = {}

    def symbol(self, name: str, example: float, limits: Interval | None = None) -> Any:
        """A float, or an integer within `limits`."""
        limits = limits or (-LARGEST, LARGEST)
        symbol: Any = Real(self, example, None, ()) if type(example) is float else self._atom(example, None, (), limits)
        if type(symbol) is Dim:
            self.guards += [Guard("ge", symbol, limits[0], True, None), Guard("le", symbol, limits[1], True, None)]
        symbol.name = name
        self.symbols.append(symbol)
        return symbol

    def constant(self, name: str, value: float) -> None:
        """A symbol that no expression uses, and that must keep its value."""
        self.guards.append(Guard("identical", self.symbol(name, value), value, True, None))

    def apply(self, name: str, *operands: Any) -> Any:
        """One of `OPERATIONS`, on numbers of which some are symbolic."""
        if not self.open:
            return OPERATIONS[name](*(x.example if getattr(x, "scope", None) is self else x for x in operands))
        key = (name, *map(_key, operands))
        if (result := self._results.get(key)) is None:
            own = [x.fix() if isinstance(x, Symbolic) and x.scope is not self else x for x in operands]
            result = self._compute(name, own, OPERATIONS[name](*map(example_of, own)))
            if all(map(operator.is_, own, operands)):  # Another scope's number may die, and leave its id to a new one.
                self._results[key] = result
        return result

    def _compute(self, name: str, operands: Sequence[Any], example: Any) -> Any:
        a, b = operands[0], operands[-1]
        if all(isinstance(x, int) for x in operands) and (type(example) is not float or name == "pow"):
            result = self._integer(name, a, b, example)
            if result is not None:
                return result
        if type(example) is bool:
            left, right, name = (a, b, name) if isinstance(a, Symbolic) else (b, a, _MIRRORED[name])
            self.guards.append(Guard(name, left, right, example, self._locate()))
            return example
        if name in ROUNDINGS:
            return self._atom(example, name, (a,))
        if name == "pow" and not (isinstance(b, int) or a >= 0):  # The result may be complex.
            return operator.pow(*(x.fix() if isinstance(x, Symbolic) else x for x in operands))
        return Real(self, example, name, tuple(operands))

    def _integer(self, name: str, a: Any, b: Any, example: Any) -> Any:
        """None if the result is a float."""
        match name:
            case "add" | "sub":
                return self._dim(polynomials.add(_terms(a), _terms(b), 1 if name == "add" else -1))
            case "mul":
                return self._dim(polynomials.multiply(_terms(a), _terms(b)))
            case "floordiv":
                return self._quotient(a, b) if b > 0 else -a // -b
            case "mod":
                return a - a // b * b
            case "pow":
                if b < 0:
                    return None
                return math.prod([a] * power) if (power := int(b)) <= _HIGHEST_POWER else int(a) ** power
            case "abs":
                return a if a >= 0 else -a
            case "min" | "max":
                low, high = self.interval(a - b)
                if low < 0 < high:
                    return self._atom(example, name, tuple(sorted((a, b), key=lambda x: getattr(x, "number", -1))))
                return a if (high <= 0) == (name == "min") else b
            case _ if name in ROUNDINGS:
                return a
        difference = {"lt": b - a - 1, "le": b - a, "gt": a - b - 1}.get(name, a - b)
        if name in ("eq", "ne"):
            self._require("eq" if example == (name == "eq") else "ne", difference)
        else:
            self._require("ge", difference if example else -difference - 1)
        return example

    def _quotient(self, a: Any, b: Any) -> Any:
        """For a positive `b`."""
        if (exact := polynomials.divide(_terms(a), _terms(b))) is not None:
            return self._dim(exact)
        if type(b) is Dim:
            return self._atom(example_of(a) // b.example, "floordiv", (a, b))
        whole = {monomial: c // b for monomial, c in a.terms.items() if not (monomial and c % b) and c // b}
        rest = self._dim(polynomials.add(a.terms, whole, -b))
        if whole or type(rest) is not Dim:
            return self._dim(whole) + rest // b
        factor, part, offset = polynomials.primitive_part(a.terms)
        if (common := math.gcd(factor, b)) > 1:
            return (self._dim(part) * (factor // common) + offset // common) // (b // common)
        if factor == 1 and (inner := self._by_constant(self._dim(part))):
            return (inner[0] + offset * inner[1]) // (inner[1] * b)
        return self._atom(a.example // b, "floordiv", (a, b))

    @staticmethod
    def _by_constant(number: Any) -> tuple[Any, ...] | None:
        """The operands, if this is a quotient by a constant."""
        quotient = isinstance(number, Symbolic) and number.operation == "floordiv"
        return number.operands if quotient and type(number.operands[1]) is int else None

    def _atom(
        self, example: Any, operation: str | None, operands: tuple[Any, ...], limits: Interval | None = None
    ) -> Any:
        """A variable of the polynomials."""
        key = ("atom", operation or len(self.symbols), *map(_key, operands))
        if (atom := self._results.get(key)) is None:
            atom = self._results[key] = Dim(self, example, operation, operands)
            atom.terms, atom.limits = {(atom.number,): 1}, limits
            self._results[tuple(atom.terms.items())] = atom
        low, high = self.interval(atom)
        return low if low == high and operation else atom

    def _dim(self, terms: Polynomial) -> Any:
        if not any(terms):
            return terms.get((), 0)
        key = tuple(sorted(terms.items()))
        if (dim := self._results.get(key)) is None:
            atoms = self.expressions
            example = sum(c * math.prod(atoms[x].example for x in monomial) for monomial, c in key)
            operands = tuple(atoms[x] for x in sorted({x for monomial in terms for x in monomial}))
            dim = self._results[key] = Dim(self, example, "polynomial", operands)
            dim.terms, dim.limits = terms, None
        return dim

    def interval(self, number: Any) -> Interval:
        """Bounds on an integer, wherever the guards hold."""
        if type(number) is not Dim:
            return number, number
        if (found := self._intervals.get(number.number)) is None:
            lows, highs = zip(*self._estimates(number), *filter(None, [number.limits]), strict=True)
            found = self._intervals[number.number] = max(lows), min(highs)
        return found

    def _estimates(self, dim: Dim) -> list[Interval]:
        if dim.operation is None:
            return []
        if dim.operation in ROUNDINGS:
            return [(-(1 << 1024), 1 << 1024)]  # Those of a float.
        if dim.operation != "polynomial":  # The others are monotonic in each operand. A divisor is positive.
            first, (low, high) = map(self.interval, dim.operands)
            second = (max(low, 1) if dim.operation == "floordiv" else low, high)
            corners = [OPERATIONS[dim.operation](a, b) for a in first for b in second]
            return [(min(corners), max(corners))]
        factor, part, offset = polynomials.primitive_part(dim.terms)
        if (factor, offset) != (1, 0):
            low, high = sorted(factor * end + offset for end in self.interval(self._dim(part)))
            return [(low, high)]
        estimates = [polynomials.interval(part, lambda x: self.interval(self.expressions[x]))]
        quotients = (each for each in reversed(dim.operands) if (each.number,) in part and self._by_constant(each))
        if (quotient := next(quotients, None)) is not None:  # It is within one of the exact quotient, which may cancel.
            (dividend, divisor), c = quotient.operands, part[quotient.number,]
            scaled = polynomials.add({}, polynomials.add(part, quotient.terms, -c), divisor)
            low, high = self.interval(self._dim(polynomials.add(scaled, dividend.terms, c)))
            slack = -c * (divisor - 1)
            estimates.append((-(-(low + min(slack, 0)) // divisor), (high + max(slack, 0)) // divisor))
        return estimates

    def _require(self, relation: str, difference: Any) -> None:
        """Guard that `difference` has this relation to zero, as it has in the example."""
        terms = polynomials.cancel(_terms(difference), lambda x: self.interval(self.expressions[x])[0] > 0)
        if not any(terms):
            return
        factor, part, offset = polynomials.primitive_part(terms)
        dim = self._dim(part)
        (low, high), limit = self.interval(dim), -offset // factor
        if relation == "ne":
            if offset % factor or not low <= limit <= high:
                return
            limits = low + (limit == low), high - (limit == high)
        elif relation == "eq":
            limits = limit, limit
        elif factor > 0:
            limits = max(low, limit := -(offset // factor)), high
        else:
            relation, limits = "le", (low, min(high, limit))
        if limits != (low, high):
            self._narrow(dim, limits)
        elif relation != "ne" or self._results.get(key := ("guard", dim.number, limit)):
            return
        else:
            self._results[key] = True
        self.guards.append(Guard(relation, dim, limit, True, self._locate()))
        if relation == "eq":
            self._solve(dim, limit)

    def _narrow(self, dim: Dim, limits: Interval) -> None:
        """Let later proofs build on a guard."""
        dim.limits = limits
        self._intervals.clear()

    def _solve(self, dim: Dim, value: int) -> None:
        for symbol in reversed(dim.operands if dim.operation == "polynomial" else ()):
            if symbol.operation is None and symbol.number not in self.solutions:
                sign = dim.terms.get((symbol.number,), 0)
                solution = symbol - sign * (dim - value)
                if abs(sign) == 1 and not self._mentions(solution, symbol):
                    self.solutions[symbol.number] = solution
                    return

    def _mentions(self, number: Any, symbol: Symbolic) -> bool:
        if not isinstance(number, Symbolic):
            return False
        parts = (*number.operands, self.solutions.get(number.number))
        return number is symbol or any(self._mentions(part, symbol) for part in parts)
