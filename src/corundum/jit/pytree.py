"""Pytrees: nested tuples, lists and dicts, flattened into a tree spec and its leaves, and rebuilt."""

import dataclasses
from collections import OrderedDict
from collections.abc import Container, Iterator
from typing import Any, TypeAlias

TreeSpec: TypeAlias = "tuple[type, tuple[Any, ...] | None, tuple[TreeSpec, ...]] | None"
"""A container's type, its keys if it has any, and its items' specs. None stands for a leaf."""

_SEQUENCES = frozenset([tuple, list])
_MAPPINGS = frozenset([dict, OrderedDict])


class Record(dict[str, Any]):
    """The base of dicts that are taken apart as plain ones are, and keep their class."""


def flatten(item: Any, leaves: list[Any], whole: Container[int] = (), *, records: bool = False) -> TreeSpec:
    """Append the leaves of `item` to `leaves`. Objects whose ids are in `whole` are leaves, whatever their type.

    With `records`, instances of dataclasses are taken apart too.
    """
    kind, keys = type(item), None
    if id(item) in whole:
        parts = None
    elif kind in _SEQUENCES or (isinstance(item, tuple) and hasattr(kind, "_make")):
        parts = item
    elif kind in _MAPPINGS or issubclass(kind, Record):
        keys, parts = tuple(item), item.values()
    elif records and dataclasses.is_dataclass(kind):
        keys = tuple(field.name for field in dataclasses.fields(kind))
        parts = [getattr(item, key) for key in keys]
    else:
        parts = None
    if parts is None:
        leaves.append(item)
        return None
    return kind, keys, tuple([flatten(part, leaves, whole, records=records) for part in parts])


def rebuild(treespec: TreeSpec, leaves: Iterator[Any]) -> Any:
    if treespec is None:
        return next(leaves)
    kind: Any
    kind, keys, treespecs = treespec
    parts = [next(leaves) if inner is None else rebuild(inner, leaves) for inner in treespecs]
    if keys is None:
        return kind(parts) if kind in _SEQUENCES else kind._make(parts)
    if kind in _MAPPINGS or issubclass(kind, Record):
        return kind(zip(keys, parts, strict=True))
    record = object.__new__(kind)  # Its __post_init__ has run already, in the trace.
    for key, part in zip(keys, parts, strict=True):
        object.__setattr__(record, key, part)
    return record


def containers(item: Any, treespec: TreeSpec) -> list[Any]:
    """The lists and dicts that `flatten` took apart when it gave this tree spec of plain containers."""
    if treespec is None:
        return []
    parts = item if treespec[1] is None else item.values()
    inner = [found for part, each in zip(parts, treespec[2], strict=True) for found in containers(part, each)]
    return inner if isinstance(item, tuple) else [item, *inner]
