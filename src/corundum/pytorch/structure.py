"""The nesting of a call's arguments and of its results, as plain data from which no class of PyTorch's is needed.

A structure is `["leaf"]`, `["constant", value]`, or `[kind, name, keys, parts]` for a container.
"""

import dataclasses
from collections import namedtuple
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from corundum.ir.symbolic import fixed
from corundum.jit.pytree import Record

Structure: TypeAlias = list[Any]
KINDS = frozenset(["tuple", "list", "dict", "namedtuple", "output", "object"])
MOST_DEPTH = 32


class Output(Record):
    """Like a `ModelOutput` of transformers: a dict whose items are attributes too, and may be taken by position.

    A field that is None is an attribute, and no item.
    """

    _fields: tuple[str, ...] = ()

    def __getattr__(self, name: str) -> Any:
        if name in self or name in self._fields:
            return self.get(name)
        raise AttributeError(f"{type(self).__name__} has no field {name!r}.")

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(key) if isinstance(key, str) else self.to_tuple()[key]

    def to_tuple(self) -> tuple[Any, ...]:
        return tuple(self.values())

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.items())})"

    def __reduce__(self) -> Any:
        return _made, ("output", type(self).__name__, self._fields, [self.get(key) for key in self._fields])


def describe(item: Any, leaves: list[Any], is_leaf: Callable[[Any], bool], depth: int = 0) -> Structure:
    """Appends the leaves. An object of another class, such as a cache, is known by its attributes that are data."""
    if is_leaf(item):
        leaves.append(item)
        return ["leaf"]
    if item is None or isinstance(item, bool | int | float | str | np.bool_ | np.integer | np.floating):
        return ["constant", item.item() if isinstance(item, np.generic) else fixed(item)]
    if depth > MOST_DEPTH:
        raise TypeError(f"its containers are nested more than {MOST_DEPTH} deep")
    kind, keys, parts = _parts(item)
    name = "" if kind in ("tuple", "list", "dict") else type(item).__name__
    return [kind, name, keys, [describe(part, leaves, is_leaf, depth + 1) for part in parts]]


def _parts(item: Any) -> tuple[str, list[Any], list[Any]]:
    fields = [field.name for field in dataclasses.fields(item)] if dataclasses.is_dataclass(item) else None
    if isinstance(item, Output):
        fields = list(item._fields)
    if isinstance(item, Mapping) and fields is not None:
        fields += [key for key in item if key not in fields]
        return "output", fields, [getattr(item, key) for key in fields]
    if isinstance(item, Mapping) and all(isinstance(key, str | int) for key in item):
        return "dict", list(item), list(item.values())
    if isinstance(item, tuple) and (names := getattr(item, "_fields", None) or getattr(item, "__match_args__", None)):
        return "namedtuple", list(names), list(item)
    if isinstance(item, tuple | list):
        return "list" if isinstance(item, list) else "tuple", [], list(item)
    if fields is None and hasattr(item, "__dict__") and not callable(item):
        fields = [key for key, value in vars(item).items() if not key.startswith("_") and _is_data(value)]
    if fields is None:
        raise TypeError(f"it has a {type(item).__name__}, which is neither a tensor, a number nor a container")
    return "object", fields, [getattr(item, key) for key in fields]


def _is_data(value: Any) -> bool:
    plain = isinstance(value, bool | int | float | str | tuple | list | Mapping | None)
    return plain or (hasattr(value, "__dict__") and not callable(value))


def rebuild(structure: Structure, leaves: Iterator[Any]) -> Any:
    if len(structure) < 3:
        return next(leaves) if structure[0] == "leaf" else structure[1]
    kind, name, keys, parts = structure
    return _made(kind, name, tuple(keys), [rebuild(part, leaves) for part in parts])


def _made(kind: str, name: str, keys: tuple[Any, ...], parts: list[Any]) -> Any:
    if kind in ("tuple", "list"):
        return tuple(parts) if kind == "tuple" else parts
    if kind == "dict":
        return dict(zip(keys, parts, strict=True))
    if kind == "output":
        return class_of(kind, name, keys)((key, x) for key, x in zip(keys, parts, strict=True) if x is not None)
    return class_of(kind, name, keys)(*parts)


@lru_cache(1024)
def class_of(kind: str, name: str, keys: tuple[str, ...]) -> Any:
    """Raises `ValueError` unless all the names are plain identifiers."""
    if not all(isinstance(x, str) and x.isidentifier() for x in (name, *keys)) or any(x[0] == "_" for x in keys):
        raise ValueError(f"{name!r:.40} with {list(keys)!r:.200} cannot be a class and its fields")
    if kind == "namedtuple":
        return namedtuple(name, keys, module=__name__)
    if kind == "output":
        return type(name, (Output,), {"_fields": keys})
    return dataclasses.make_dataclass(name, keys, eq=False, namespace={"__module__": __name__})
