"""The standard library's value types that a script's arguments hold, made here from numbers and text alone."""

from argparse import Namespace
from collections.abc import Callable
from datetime import date, datetime, time, timedelta, timezone
from pathlib import PurePosixPath, PureWindowsPath
from types import SimpleNamespace
from typing import Any

from corundum.storage.pytorch.limits import Budget


def _packed(kind: type[date | time], length: int) -> Callable[..., Any]:
    """These types pickle their fields as bytes, which their constructors take on trust. `replace` checks them."""

    def make(fields: Any, *zone: Any) -> Any:
        if not (isinstance(fields, bytes) and len(fields) == length):
            raise TypeError(f"a {kind.__name__} has no fields")
        return kind(fields, *zone).replace()  # type: ignore[arg-type]

    return make


_NAMESPACES: dict[str, Callable[[], Any]] = {"argparse.Namespace": Namespace, "types.SimpleNamespace": SimpleNamespace}
CONSTRUCTORS: dict[str, Callable[..., Any]] = {
    **_NAMESPACES,
    **dict.fromkeys(["pathlib.PosixPath", "pathlib.PurePosixPath"], PurePosixPath),
    **dict.fromkeys(["pathlib.WindowsPath", "pathlib.PureWindowsPath"], PureWindowsPath),
    "builtins.range": range,
    "builtins.slice": slice,
    "builtins.complex": complex,
    "datetime.date": _packed(date, 4),
    "datetime.time": _packed(time, 6),
    "datetime.datetime": _packed(datetime, 10),
    "datetime.timedelta": timedelta,
    "datetime.timezone": timezone,
}
_ARGUMENT_TYPES = (str, bytes, int, float, type(None), timedelta, timezone)
_STEPS_PER_CHARACTER = 4
"""A path keeps an object for each of its parts."""


def make_value(name: str, arguments: list[Any], attributes: Any, budget: Budget) -> Any:
    if not all(isinstance(each, _ARGUMENT_TYPES) for each in arguments):
        raise TypeError(f"{name} is given something other than numbers and text")
    budget.work(sum(_STEPS_PER_CHARACTER * len(x) if isinstance(x, str) else 1 for x in arguments))
    budget.work(sum(x.bit_length() // 8 for x in arguments if isinstance(x, int)) ** 2)  # A range divides them.
    value = CONSTRUCTORS[name](*arguments)
    if attributes is not None:
        if not (name in _NAMESPACES and isinstance(attributes, dict)):
            raise TypeError(f"{name} is given a state that it cannot have")
        budget.work(len(attributes))
        if not all(isinstance(key, str) for key in attributes):
            raise TypeError(f"{name} has an attribute whose name is no string")
        vars(value).update(attributes)
    return value
