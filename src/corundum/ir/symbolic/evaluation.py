"""From a scope's expressions to their values in one run, and to expressions in another scope."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from corundum.ir.symbolic.numbers import OPERATIONS, Dim, Guard, Scope, Symbolic
from corundum.ir.symbolic.trees import map_symbolic

T = TypeVar("T")
Values: TypeAlias = tuple[Any, ...]
"""One for each symbol of a scope."""


class Hole(NamedTuple):
    """In plain data, the place of a number that comes later."""

    position: int


def lift(item: T) -> tuple[T, list[Any]]:
    """`item` with a hole for each symbolic number, and those numbers."""
    found: dict[int, tuple[Hole, Symbolic]] = {}
    lifted = map_symbolic(item, lambda number: found.setdefault(id(number), (Hole(len(found)), number))[0])
    return lifted, [number for _, number in found.values()]


def fill(item: T, numbers: Sequence[Any]) -> T:
    return map_symbolic(item, lambda hole: numbers[hole.position], Hole)


def dependencies(numbers: Iterable[Any]) -> list[Symbolic]:
    """The symbolic ones among `numbers`, and all that they are computed from. Each comes after its operands."""
    found, pending = dict[int, Symbolic](), list(numbers)
    while pending:
        if isinstance(number := pending.pop(), Symbolic) and number.number not in found:
            found[number.number] = number
            pending += number.operands
    return [found[key] for key in sorted(found)]


def symbols_of(numbers: Iterable[Any]) -> frozenset[int]:
    """The `number` of each symbol that these depend on."""
    return frozenset(each.number for each in dependencies(numbers) if each.operation is None)


def source_of(scope: Scope, results: Sequence[Any]) -> str:
    """The source of a function from the symbols to `results`, or to None where a guard fails."""

    def name(number: Any) -> str:
        return f"v{number.number}" if isinstance(number, Symbolic) else repr(number)

    def formula(number: Any) -> str:
        if number.operation == "polynomial":
            return "+".join("*".join([str(c), *(f"v{x}" for x in term)]) for term, c in number.terms.items())
        return f"{number.operation}({', '.join(map(name, number.operands))})"

    def compute(numbers: Iterable[Any]) -> None:
        new = [each for each in dependencies(numbers) if each.number not in known]
        lines.extend(f"{name(each)} = {formula(each)}" for each in new)
        known.update(each.number for each in new)

    lines, known = list[str](), {symbol.number for symbol in scope.symbols}
    for relation, left, right, outcome, _ in scope.guards:  # In order, as one may keep the next from dividing by zero.
        compute([left, right])
        lines.append(f"if {'not ' * outcome}{relation}({name(left)}, {name(right)}): return None")
    compute(results)
    lines.append(f"return [{', '.join(map(name, results))}]")
    return "\n ".join([f"def evaluate({', '.join(map(name, scope.symbols))}):", *lines])


@lru_cache(256)
def evaluator(source: str) -> Callable[[Values], list[Any] | None]:
    """Generated code is some twenty times as fast as a walk over the expressions, and every call pays for this."""
    namespace: dict[str, Any] = {**OPERATIONS, "inf": math.inf, "nan": math.nan}
    exec(source, namespace)  # noqa: S102  It holds only numbers and the names of `OPERATIONS`.
    function = namespace["evaluate"]

    def evaluate(values: Values) -> list[Any] | None:
        try:
            return function(*values)  # type: ignore[no-any-return]
        except (ArithmeticError, ValueError):  # Tracing with these values raises it at the user's line.
            return None

    return evaluate


class Substitution:
    """Rebuilds expressions on other numbers in place of their symbols.

    `min` and `max` take the side that those numbers are on, under a guard if they are symbolic. If the numbers are
    known to meet the guards, an expression that those fix becomes a constant, and a symbol may go to its solution.
    """

    def __init__(self, symbols: Sequence[Symbolic], numbers: Sequence[Any], *, meet_guards: bool = True) -> None:
        self._known, self._meet_guards = dict[int, Any](), meet_guards
        for symbol, number in zip(symbols, numbers, strict=True):
            self._known[symbol.number] = symbol.example if self._is_fixed(symbol) else number

    def __call__(self, item: T) -> T:
        return map_symbolic(item, self._rebuilt)

    def _is_fixed(self, number: Any) -> bool:
        return self._meet_guards and type(number) is Dim and number.limits == (number.example, number.example)

    def _rebuilt(self, number: Any) -> Any:
        if number.number not in self._known:
            if self._is_fixed(number):
                result = number.example
            elif number.operation is None:
                result = self(number.scope.solutions[number.number])
            elif number.operation == "polynomial":
                atoms = {each.number: self._rebuilt(each) for each in number.operands}
                result = sum(c * math.prod(map(atoms.__getitem__, term)) for term, c in number.terms.items())
            else:
                result = OPERATIONS[number.operation](*self(number.operands))
            self._known[number.number] = result
        return self._known[number.number]


def failed_guard(scope: Scope, values: Values) -> Guard | None:
    """The first that these values do not meet."""
    numbers = Substitution(scope.symbols, values, meet_guards=False)
    for guard in scope.guards:
        try:
            if OPERATIONS[guard.relation](*numbers((guard.left, guard.right))) != guard.outcome:
                return guard
        except (ArithmeticError, ValueError):
            return guard
    return None
