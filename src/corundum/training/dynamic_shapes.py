"""Which axes of a batch are symbolic in `fit`.

A symbolic plan rounds differently from a static one, and `compile` would choose by the shapes that it has met so far.
A resumed run has met others, yet must give the same bits. So here the choice follows from the run's first batch alone.
"""

from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from corundum.jit import Compiled, compile
from corundum.tensor import Tensor

R = TypeVar("R")


class BatchStep(Generic[R]):
    """A compiled function of some numbers, and then a batch's tensors."""

    def __init__(self, function: Callable[..., R]) -> None:
        self._function = function
        self._compiled: dict[tuple[tuple[int, int, int], ...], Compiled[R]] = {}

    def __call__(self, first: Sequence[Sequence[int]], numbers: Sequence[int], batch: Sequence[Tensor]) -> R:
        """The axes that differ from the `first` batch's are symbolic, unless the batch is merely smaller."""
        changes = {
            (position, axis): lengths
            for position, (shape, x) in enumerate(zip(first, batch, strict=False), len(numbers))
            for axis, lengths in enumerate(zip(shape, x.shape, strict=False))
            if lengths[0] != lengths[1]
        }
        alike = list(dict.fromkeys(changes.values()))
        varies = any(axis for _, axis in changes)
        axes = tuple((*place, alike.index(lengths)) for place, lengths in changes.items() if varies)
        if axes not in self._compiled:
            names: dict[str | int, dict[int, str]] = {}
            for position, axis, number in axes:
                names.setdefault(position, {})[axis] = f"length {number}"
            self._compiled[axes] = compile(self._function, dynamic_axes=names)
        return self._compiled[axes](*numbers, *batch)
