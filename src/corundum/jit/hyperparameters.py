"""Numbers that may change between calls without a new trace, such as a learning rate."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from corundum.ir.dtypes import DType, Number
from corundum.modes import modes, tracing
from corundum.tensor.tensor import Tensor, from_number

if TYPE_CHECKING:  # A trace builds on the guards, which know this module.
    from corundum.jit.trace import Trace


def _trace() -> "Trace | None":
    return cast("Trace | None", modes.trace)


class Hyperparameters(dict[str, Any]):
    """A dict whose floats, and tuples of floats, may change without a new trace, if they are used through `fed`.

    Reading one directly in a trace guards its value.
    """

    def fed(self, function: Callable[["Hyperparameters"], Number], dtype: DType) -> Tensor:
        """`function(self)` as a tensor with no axes, which a compiled step evaluates again before every run."""
        if (trace := _trace()) is None or id(self) in trace.rewritten:
            return from_number(function(self), dtype)
        return trace.scalar(self, function, dtype)

    def guarded(self, function: Callable[["Hyperparameters"], Any]) -> Any:
        """`function(self)`. A compiled step is traced again when that result changes, whatever else does."""
        trace = _trace()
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
        """Run-time scalars are evaluated before the step writes here, so what it writes becomes part of the trace."""
        if (trace := _trace()) is not None:
            self._guard_all()
            trace.rewritten[id(self)] = self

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
    if (trace := _trace()) is None:
        change()
    else:
        trace.afterwards.append(change)
        trace.outdated.update(map(id, groups))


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
