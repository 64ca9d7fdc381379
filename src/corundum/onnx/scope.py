"""The symbolic lengths of one trace for export, and the conditions on them that the trace met."""

import sys
from collections.abc import Mapping
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from corundum.ir.primitive import Primitive
from corundum.ir.symbolic import Dim, Guard, Scope, Symbolic, describe
from corundum.ir.symbolic.evaluation import Substitution
from corundum.ir.symbolic.numbers import LARGEST, OPERATIONS
from corundum.ir.symbolic.polynomials import Interval
from corundum.libraries import is_library
from corundum.onnx.graph import FixedLengthError, OnnxValue
from corundum.source_location import user_location

Lengths: TypeAlias = Mapping[str, int]
"""Of the dynamic axes, by their names."""

_RELATIONS = frozenset(("lt", "le", "eq", "ne", "ge", "gt", "identical"))


class Condition(NamedTuple):
    guard: Guard
    by_user: bool
    """The module's own code compared sizes. Otherwise ours did, for a check or a shortcut."""
    fixes: bool
    """A size became a plain number."""
    text: str
    """The same in every trace."""

    def holds(self, numbers: Substitution) -> bool:
        relation, left, right, outcome, _ = self.guard
        try:
            return bool(OPERATIONS[relation](*numbers((left, right))) == outcome)
        except (ArithmeticError, ValueError):
            return False


class ExportScope(Scope):
    """A file also runs where the guards do not hold. So no proof builds on one, and a length may be 1."""

    def __init__(self) -> None:
        super().__init__(user_location)
        self.conditions: list[Condition] = []
        self.exported: dict[int, OnnxValue] | None = None
        """Once the trace is being translated: each expression, by its number, as a vector of one element."""
        self._recorded: set[tuple[str, bool, bool]] = set()

    def symbol(self, name: str, example: float, limits: Interval | None = None) -> Any:
        return super().symbol(name, example, (1, LARGEST))

    def at(self, lengths: Lengths) -> Substitution:
        return Substitution(self.symbols, [lengths[symbol.name] for symbol in self.symbols], meet_guards=False)

    def apply(self, name: str, *operands: Any) -> Any:
        if name not in _RELATIONS or not self.open:
            return super().apply(name, *operands)
        by_user, methods = _caller()
        if "__repr__" in methods or "__format__" in methods:  # A shape is only printed.
            return True
        fixes, known = "fix" in methods, len(self.guards)
        if fixes and self.exported is not None:
            raise FixedLengthError(f"ONNX needs a constant in place of {describe(operands[0])}")
        outcome = super().apply(name, *operands)
        if self.exported is not None and _in_shape_rule():  # It only checks what the trace has checked.
            return outcome
        if by_user or fixes:  # Also if our own code has made the same comparison.
            self._record(Guard(name, operands[0], operands[1], outcome, user_location()), by_user, fixes)
        else:
            for guard in self.guards[known:]:
                self._record(guard, by_user, fixes)
        return outcome

    def _record(self, guard: Guard, by_user: bool, fixes: bool) -> None:
        own = all(x.scope is self for x in (guard.left, guard.right) if isinstance(x, Symbolic))
        if own and (key := (text := str(guard), by_user, fixes)) not in self._recorded:
            self._recorded.add(key)
            self.conditions.append(Condition(guard, by_user, fixes, text))

    def _narrow(self, dim: Dim, limits: Interval) -> None:
        pass


def _in_shape_rule() -> bool:
    return any(frame.f_code is Primitive.specs.__code__ for frame, _ in walk_stack(sys._getframe()))


def _caller() -> tuple[bool, list[str]]:
    """Whether the user's code works on a symbolic number, and through which of its methods."""
    frame: FrameType | None = sys._getframe(2)
    methods = []
    while frame and frame.f_globals.get("__name__") in (Scope.__module__, __name__):
        methods.append(frame.f_code.co_name)
        frame = frame.f_back
    return frame is not None and not is_library(frame.f_globals.get("__name__")), methods
