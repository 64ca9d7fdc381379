"""Finding lengths that meet some conditions and break another.

Conditions are evaluated for thousands of candidates at once: those on lines through a known point, and all pairs of
small lengths. Where none breaks a condition, each line is bisected for the place where the condition turns.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, float64
from corundum.ir.symbolic import Guard, Symbolic
from corundum.ir.symbolic.evaluation import dependencies
from corundum.ir.symbolic.numbers import OPERATIONS
from corundum.onnx.scope import Lengths

_MOST = 2**31 - 1  # The product of the lengths.
_DENSE = 600
_STEPS = np.concatenate([np.arange(_DENSE), np.geomspace(_DENSE, _MOST, 100).round(), 2.0 ** np.arange(10, 31)])
_SMALL_PAIRS = np.indices((48, 48)).reshape(2, -1).T
_FOR_ARRAYS: dict[str, Callable[..., Any]] = OPERATIONS | {
    **{name: getattr(np, name) for name in ("floor", "ceil", "trunc", "round")},
    "floordiv": lambda a, b: np.floor(a / b),
    "min": np.minimum,
    "max": np.maximum,
    "identical": np.equal,
}


class _Candidates:
    """Rows of lengths. They are floats, which do not overflow."""

    def __init__(self, names: Sequence[str], rows: Array) -> None:
        self.rows = rows[(rows >= 0).all(1) & (rows.clip(1).prod(1) <= _MOST)]
        self._columns, self._values = dict(zip(names, self.rows.T, strict=True)), dict[int, Array]()

    @np.errstate(all="ignore")
    def value(self, number: Any) -> Any:
        if not isinstance(number, Symbolic):
            return float(number)
        if number.number not in self._values:
            for each in dependencies([number]):
                if each.number not in self._values:
                    self._values[each.number] = self._computed(each)
        return self._values[number.number]

    def _computed(self, number: Any) -> Any:
        if number.operation is None:
            return self._columns[number.name]
        if number.operation == "polynomial":
            return sum(float(c) * prod(self._values[x] for x in term) for term, c in number.terms.items())
        return _FOR_ARRAYS[number.operation](*map(self.value, number.operands))

    def met(self, guards: Sequence[Guard]) -> Array:
        """How many of the guards each row meets."""
        count = np.zeros(len(self.rows), int)
        for relation, left, right, outcome, _ in guards:
            count += _FOR_ARRAYS[relation](self.value(left), self.value(right)) == outcome
        return count

    def meeting(self, guards: Sequence[Guard]) -> Array:
        return np.asarray(self.met(guards) == len(guards))


class Solver:
    """For the guards of one trace, which was made at the lengths `start`."""

    def __init__(self, start: Lengths) -> None:
        self._names, self._start = list(start), np.array(list(start.values()), float64)

    def breaking(
        self, guard: Guard, required: Sequence[Guard], preferred: Sequence[Guard], least: int
    ) -> Lengths | None:
        """Lengths of at least `least`. They meet most of the `preferred`, and then are nearest to the start."""
        for candidates in self._candidates(guard):
            fit = ~candidates.meeting([guard]) & (candidates.rows >= least).all(1)
            if fit.any() and (fit := fit & candidates.meeting(required)).any():
                rows = candidates.rows[fit]
                distances = abs(np.log1p(rows) - np.log1p(self._start)).sum(1)
                return self._lengths(rows[np.lexsort((distances, -candidates.met(preferred)[fit], ~rows.all(1)))[0]])
        return None

    def spread(self, guards: Sequence[Guard], count: int) -> list[Lengths]:
        """Lengths that meet the guards, from the smallest to the largest."""
        rows = self._meeting(guards)
        rows = rows[np.argsort(rows.prod(1), kind="stable")]
        return [
            self._lengths(rows[i]) for i in np.unique(np.linspace(0, len(rows) - 1, min(count, len(rows)), dtype=int))
        ]

    def allows_others(self, name: str, guards: Sequence[Guard]) -> bool:
        """Whether the guards allow an axis another length, besides 1."""
        axis = self._names.index(name)
        return not np.isin(self._meeting(guards)[:, axis], (1, self._start[axis])).all()

    def _meeting(self, guards: Sequence[Guard]) -> Array:
        return np.asarray(self._usual.rows[self._usual.meeting(guards) & self._usual.rows.all(1)])

    def _lengths(self, row: Array) -> Lengths:
        return dict(zip(self._names, map(int, row), strict=True))

    def _candidates(self, guard: Guard) -> Iterator[_Candidates]:
        yield self._usual
        if turns := [rows for line in self._lines for rows in self._around_turns(guard, *line)]:
            yield _Candidates(self._names, np.concatenate(turns))

    @cached_property
    def _lines(self) -> list[tuple[Array, Array]]:
        """Origins and directions. One axis changes; or two or all do, as equals, in step or in proportion."""
        axes, lines = range(len(self._names)), {}
        for moving in (*combinations(axes, 1), *combinations(axes, 2), axes):
            unit = np.isin(axes, moving).astype(float64)
            others, own = self._start * (1 - unit), self._start * unit
            in_step = self._start - unit * own[unit > 0].min(), unit
            for line in ((others, unit), in_step, (others, own / max(np.gcd.reduce(own.astype(int)), 1))):
                lines[np.concatenate(line).tobytes()] = line
        return list(lines.values())

    @cached_property
    def _usual(self) -> _Candidates:
        parts = [origin + np.outer(_STEPS, direction) for origin, direction in self._lines]
        parts += [self._start + np.outer(np.arange(-64, 65), direction) for _, direction in self._lines]
        for pair in combinations(range(len(self._names)), 2):
            parts.append(np.tile(self._start, (len(_SMALL_PAIRS), 1)))
            parts[-1][:, pair] = _SMALL_PAIRS
        return _Candidates(self._names, np.concatenate(parts))

    def _around_turns(self, guard: Guard, origin: Array, direction: Array) -> Iterator[Array]:
        """Every point of a line near the first and the last place where the two sides of `guard` change order."""

        def turns(steps: Array) -> list[tuple[float, float]]:
            line = _Candidates(self._names, origin + np.outer(steps, direction))
            order = line.value(guard.left) < line.value(guard.right)
            places = np.flatnonzero(order[1:] != order[:-1])
            return [(steps[i], steps[i + 1]) for i in {*places[:1], *places[-1:]}]

        pending = turns(np.sort(_STEPS[_DENSE - 1 :]))
        while pending:
            low, high = pending.pop()
            if high - low > _DENSE:
                pending += turns(np.linspace(low, high, _DENSE).round())[:1]
            else:
                yield origin + np.outer(np.arange(low - _DENSE, high + _DENSE), direction)
