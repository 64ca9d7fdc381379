"""Python's `range`, for ends that may be symbolic."""

from collections.abc import Iterator
from typing import Any, cast

from corundum.ir.symbolic.numbers import Dim
from corundum.ir.symbolic.sizes import as_size, maximum, minimum, provably_equal


class SymbolicRange:
    """It passes for a `range`. `len` would fix its length, so use `length_of`."""

    __slots__ = ("length", "start", "step")

    def __init__(self, start: int, length: int, step: int) -> None:
        self.start, self.length, self.step = start, length, step

    @property
    def stop(self) -> int:
        return self.start + self.length * self.step

    def __len__(self) -> int:
        return self.length

    def __bool__(self) -> bool:
        return self.length > 0

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.start, self.stop, self.step))

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            part = sliced(self.length, index)
            return strided_range(self.start + part.start * self.step, length_of(part), self.step * part.step)
        return self.start + (index if index >= 0 else index + self.length) * self.step

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, range | SymbolicRange) or self.length != length_of(other):
            return False
        return not self or (self.start == other.start and (self.step == other.step or self.length == 1))

    def __hash__(self) -> int:
        return hash((self.start, self.length, self.step))

    def __repr__(self) -> str:
        return f"range({self.start}, {self.stop}, {self.step})"


def strided_range(start: int, length: int, step: int = 1) -> range:
    if type(start) is int and type(length) is int:
        return range(start, start + length * step, step)
    return cast(range, SymbolicRange(start, length, step))


def span(start: int, stop: int | None = None, step: int = 1) -> range:
    """As `range`."""
    if stop is None:
        start, stop = 0, start
    if type(start) is not Dim and type(stop) is not Dim:  # type: ignore[comparison-overlap]
        return range(start, stop, step)
    distance = stop - start if (step := int(step)) > 0 else start - stop
    return strided_range(as_size(start), maximum((distance + abs(step) - 1) // abs(step), 0), step)


def length_of(positions: Any) -> int:
    return positions.length if type(positions) is SymbolicRange else len(positions)


def is_whole(positions: range, length: int) -> bool:
    """Whether these are provably `range(length)`."""
    if type(positions) is range and type(length) is int:
        return positions == range(length)
    return provably_equal((positions.start, length_of(positions), positions.step), (0, length, 1))


def sliced(length: int, index: slice) -> range:
    """`range(length)[index]`."""
    if Dim not in (type(length), type(index.start), type(index.stop)):
        return range(length)[index]
    step = range(1)[:: index.step].step
    lowest, highest = (0, length) if step > 0 else (-1, length - 1)

    def end(given: Any, default: int) -> int:
        if given is None:
            return default
        return minimum(given, highest) if (given := as_size(given)) >= 0 else maximum(given + length, lowest)

    first, last = (lowest, highest) if step > 0 else (highest, lowest)
    return span(end(index.start, first), end(index.stop, last), step)
