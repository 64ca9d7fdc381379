"""Classes that help a compiled function's guards: objects that report changes, and numbers that need no guard."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

from corundum.ir.dtypes import DType, Number
from corundum.tensor.modes import modes, tracing
from corundum.tensor.tensor import Tensor, from_number


class Epoch:
    """A number that changes whenever any `Watched` object does."""

    def __init__(self) -> None:
        self._numbers = count(1)  # `+= 1` could lose a step between threads.
        self.now = 0

    def advance(self) -> None:
        self.now = next(self._numbers)


epoch = Epoch()


class Watched:
    """Guards do not look at this object's attributes again until one is set or deleted.

    Code that writes to its `__dict__` directly goes unnoticed.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        epoch.advance()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        epoch.advance()


class Wrapper:
    """Stands for the callable that it wraps. Guards look at that, and at none of the wrapper's own state."""

    __wrapped__: Any


class Hyperparameters(dict[str, Any]):
    """A dict whose floats, and tuples of floats, may change without a new trace, if they are used through `fed`.

    Reading one directly in a trace guards its value.
    """

    def fed(self, function: Callable[["Hyperparameters"], Number], dtype: DType) -> Tensor:
        """`function(self)` as a tensor with no axes, which a compiled step evaluates again before every run."""
        if modes.trace is None or id(self) in modes.trace.rewritten:
            return from_number(function(self), dtype)
        return modes.trace.feed(self, function, dtype)

    def guarded(self, function: Callable[["Hyperparameters"], Any]) -> Any:
        """`function(self)`. A compiled step is traced again when that result changes, whatever else does."""
        trace = modes.trace
        if trace is None:
            return function(self)
        with tracing(None):
            result = function(self)
        if id(self) not in trace.rewritten:
            trace.guard(self, function, result)
        return result

    def _guard(self, key: str) -> None:
        if modes.trace is not None and is_hyperparameter(dict.get(self, key)):
            self.guarded(_Item(key))

    def _guard_all(self) -> None:
        for key in self.keys():
            self._guard(key)

    def _rewrite(self) -> None:
        """What a step writes here is not there yet when its feeds are evaluated, so it becomes part of the trace."""
        if modes.trace is not None:
            self._guard_all()
            modes.trace.rewritten[id(self)] = self

    def __getitem__(self, key: str) -> Any:
        self._guard(key)
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self._guard(key)
        return super().get(key, default)

    def values(self) -> Any:
        self._guard_all()
        return super().values()

    def items(self) -> Any:
        self._guard_all()
        return super().items()

    def __iter__(self) -> Iterator[str]:
        # Overriding this makes `**group`, `dict(group)` and `group.copy()` read through `__getitem__`.
        return super().__iter__()

    def __setitem__(self, key: str, value: Any) -> None:
        self._rewrite()
        super().__setitem__(key, value)

    def update(self, *others: Any, **items: Any) -> None:
        self._rewrite()
        super().update(*others, **items)


def change_afterwards(groups: Sequence[Hyperparameters], change: Callable[[], None]) -> None:
    """Call `change`, which rewrites numbers in `groups`: at once, or in a trace after each run of its blueprint."""
    if modes.trace is None:
        change()
    else:
        modes.trace.afterwards.append(change)
        modes.trace.outdated.update(map(id, groups))


@dataclass(frozen=True)
class _Item:
    key: str

    def __call__(self, group: Hyperparameters) -> Any:
        return group.get(self.key)

    def __repr__(self) -> str:
        return repr(self.key)


def is_hyperparameter(value: Any) -> bool:
    if isinstance(value, tuple):
        return bool(value) and all(isinstance(part, float) for part in value)
    return isinstance(value, float)
