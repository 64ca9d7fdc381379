"""A group's numbers as tensors that a compiled step is fed on every run, so that changing one compiles nothing."""

from collections.abc import Callable
from functools import cache

from corundum.ir.dtypes import DType
from corundum.jit import Hyperparameters
from corundum.tensor import Tensor


@cache  # A trace knows a setting by its reader.
def _reader(name: str, part: int | None) -> Callable[[Hyperparameters], float]:
    return lambda group: float(group[name] if part is None else group[name][part])


@cache
def _switch(name: str) -> Callable[[Hyperparameters], bool]:
    def is_on(group: Hyperparameters) -> bool:
        return bool(group[name])

    is_on.__name__ = f"{name} != 0"
    return is_on


def fed(group: Hyperparameters, name: str, dtype: DType, part: int | None = None) -> Tensor:
    """`group[name]`, or one `part` of that pair."""
    return group.fed(_reader(name, part), dtype)


def term(group: Hyperparameters, name: str, dtype: DType) -> Tensor | None:
    """`group[name]`, or None if that is 0 or None, which leaves its term out of the kernel."""
    return fed(group, name, dtype) if group.guarded(_switch(name)) else None
