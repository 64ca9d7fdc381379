"""The parameters of a model's `forward`, so that an argument may be given by position or by name."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

_Parameter = inspect.Parameter
_KINDS = inspect._ParameterKind.__members__


class _Default:
    """In place of a default that is not plain data."""

    def __repr__(self) -> str:
        return "..."


class Signature:
    """Each of `parameters` is `[name, kind]`, then True if it has a default, and then that if it is plain data."""

    __slots__ = ("__weakref__", "parameters", "python")

    def __init__(self, parameters: Sequence[Sequence[Any]]) -> None:
        self.parameters = parameters
        self.python = inspect.Signature(
            [
                _Parameter(
                    name, _KINDS[kind], default=rest[1] if rest[1:] else _Default() if rest else _Parameter.empty
                )
                for name, kind, *rest in parameters
            ]
        )

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Signature":
        parameters = []
        for each in inspect.signature(function).parameters.values():
            plain = isinstance(each.default, bool | int | float | str | None)
            default = [] if each.default is each.empty else [True, each.default] if plain else [True]
            parameters.append([each.name, each.kind.name, *default])
        return cls(parameters)

    def named(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments that differ from their defaults, in one order whichever way they were given."""
        named = {}
        for name, value in self.python.bind(*args, **kwargs).arguments.items():
            declared = self.python.parameters[name]
            if declared.kind is declared.VAR_KEYWORD:
                named[name] = dict(sorted(value.items()))
            elif type(value) is not type(declared.default) or value != declared.default:
                named[name] = value
        return named

    def call(self, named: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Undo `named`."""
        arguments, declared = dict(named), self.python.parameters
        positional = (_Parameter.POSITIONAL_ONLY, _Parameter.VAR_POSITIONAL)
        last = max(
            (i for i, name in enumerate(declared) if name in named and declared[name].kind in positional), default=0
        )
        for name in list(declared)[:last]:  # These cannot be left out.
            arguments.setdefault(name, declared[name].default)
        bound = inspect.BoundArguments(self.python, arguments)  # type: ignore[arg-type,unused-ignore]
        return bound.args, bound.kwargs

    def __reduce__(self) -> Any:
        return Signature, (self.parameters,)
