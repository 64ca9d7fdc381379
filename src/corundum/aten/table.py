"""The table, and how a function enters it."""

from collections.abc import Callable, Mapping
from functools import wraps
from types import MappingProxyType
from typing import Any, TypeVar

from corundum.ir.errors import CorundumError, DTypeError
from corundum.tensor import Tensor

F = TypeVar("F", bound=Callable[..., Any])

_TABLE: dict[str, Callable[..., Any]] = {}
OPERATORS: Mapping[str, Callable[..., Any]] = MappingProxyType(_TABLE)


class UnsupportedOperatorError(CorundumError, NotImplementedError):
    """One of PyTorch's operators has no counterpart, or none for these arguments."""


def operator(names: str, *, aliases: bool = False) -> Callable[[F], F]:
    """Enter a function under these overloads, which spaces separate. ".default" may be left out.

    Unless it `aliases`, its results are made independent of its arguments, however little it did to them.
    """

    def enter(function: F) -> F:
        for name in names.split():
            key = name if "." in name else f"{name}.default"
            assert key not in _TABLE, f"{key} is defined twice"
            _TABLE[key] = _entry(key, function, aliases)
        return function

    return enter


def _entry(name: str, function: Callable[..., Any], aliases: bool) -> Callable[..., Any]:
    @wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        try:
            result = function(*arguments, **keywords)
        except (UnsupportedOperatorError, DTypeError) as error:
            raise UnsupportedOperatorError(f"aten.{name}: {error}") from error
        return result if aliases else _independent(result)

    return call


def _independent(result: Any) -> Any:
    if isinstance(result, tuple | list):
        return (list if isinstance(result, list) else tuple)(map(_independent, result))
    return result._alias() if isinstance(result, Tensor) else result


def refuse_if(condition: Any, what: str) -> None:
    if condition:
        raise UnsupportedOperatorError(f"corundum cannot do {what}.")
