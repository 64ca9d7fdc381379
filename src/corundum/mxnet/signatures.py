"""Operators as the functions that `mx.nd` and `mx.sym` offer: how they look, and how their arguments are read."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter
from types import ModuleType
from typing import Any

from corundum.mxnet.registry import Operator


def module_of(name: str, functions: Mapping[str, Any]) -> ModuleType:
    """A module that holds nothing but the operators of one namespace, such as `mx.nd.linalg`. It can be imported."""
    module = sys.modules[name] = ModuleType(name, f"MXNet's {name.rpartition('.')[2]} operators.")
    vars(module).update(functions, __all__=sorted(functions))
    return module


def public_function(entry: Operator, name: str, call: Callable[..., Any], kind: type, *extras: str) -> Any:
    """`call`, dressed for `help` as the operator: inputs of the type `kind`, its attributes, then `extras`."""
    place = Parameter.KEYWORD_ONLY if entry.variadic else Parameter.POSITIONAL_OR_KEYWORD
    if entry.variadic:
        inputs = [Parameter(entry.inputs[-1], Parameter.VAR_POSITIONAL, annotation=kind)]
    else:
        inputs = [Parameter(each, place, default=None, annotation=kind) for each in entry.inputs]
    attributes = [
        each.replace(kind=place, default=_REQUIRED if each.default is Parameter.empty else each.default)
        for each in entry.attributes.values()
    ]
    dressed: Any = call
    dressed.__name__ = dressed.__qualname__ = name
    dressed.__doc__ = inspect.getdoc(entry.function)
    dressed.__signature__ = inspect.Signature(
        [*inputs, *attributes, *(Parameter(extra, place, default=None) for extra in extras)]
    )
    return dressed


def split_arguments(
    entry: Operator, kind: type, args: Sequence[Any], kwargs: dict[str, Any], *extras: str
) -> tuple[list[Any], dict[str, Any], dict[str, Any]]:
    """A call's variadic inputs, its inputs by name, and its other arguments by name. Inputs have the type `kind`."""
    if entry.variadic:
        listed, given = list(args), kwargs
    else:
        names = (*entry.inputs, *entry.attributes, *extras)
        if len(args) > len(names):
            raise TypeError(f"{entry.name} takes at most {len(names)} arguments, not {len(args)}.")
        listed, given = [], dict(zip(names, args, strict=False))
        if twice := given.keys() & kwargs.keys():
            raise TypeError(f"{entry.name} was given {' and '.join(sorted(twice))} twice.")
        given.update(kwargs)
    named, others = {}, {}
    for name, value in given.items():
        if name in entry.inputs or (entry.variadic and isinstance(value, kind) and name not in extras):
            if value is not None:
                named[name] = value
        else:
            others[name] = value
    for value in (*listed, *named.values()):
        if not isinstance(value, kind):
            raise TypeError(f"The inputs of {entry.name} must be {kind.__name__}s, not {type(value).__name__}.")
    return listed, named, others


class _Required:
    def __repr__(self) -> str:
        return "<required>"


_REQUIRED = _Required()
