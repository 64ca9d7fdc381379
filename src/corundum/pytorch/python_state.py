"""What a model keeps in Python from one call to the next: its attributes, and the containers and objects in them."""

import pickle
import random
from collections import deque
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch

from corundum.libraries import is_library

_MISSING = object()
_GENERATORS = random.Random, np.random.RandomState, np.random.Generator


class Change(NamedTuple):
    path: str
    old: Any
    new: Any


def _table_of(item: Any) -> Any:
    """The container that holds the item's parts, if they are the model's to change."""
    if isinstance(item, dict | list | deque | set | tuple):
        return item
    own = isinstance(item, torch.nn.Module | SimpleNamespace) or not is_library(type(item).__module__)
    return getattr(item, "__dict__", None) if own and not isinstance(item, type | torch.Tensor) else None


def _contents(table: Any) -> dict[Any, Any]:
    return dict(table) if isinstance(table, dict) else dict(enumerate(table))


def _differences(before: dict[Any, Any], now: dict[Any, Any]) -> Iterator[tuple[Any, Any, Any]]:
    for key in before | now:
        old, new = before.get(key, _MISSING), now.get(key, _MISSING)
        if old is not new and not (type(old) is type(new) and type(old) in (int, float, str) and old == new):
            yield key, old, new


class PythonState:
    """As it is now. The values in tensors are no part of it."""

    def __init__(self, model: torch.nn.Module) -> None:
        self._tables: dict[int, tuple[str, Any, dict[Any, Any]]] = {}
        self._generators: list[Any] = []
        pending: list[tuple[str, Any]] = [("self", model)]
        while pending:
            path, item = pending.pop()
            if (table := _table_of(item)) is not None and id(table) not in self._tables:
                self._tables[id(table)] = path, table, (contents := _contents(table))
                pending += [(_joined(path, key), part) for key, part in contents.items() if _table_of(part) is not None]
                self._generators += [part for part in contents.values() if type(part) in _GENERATORS]
        self._draws = self._random_states()

    def _random_states(self) -> bytes:
        return pickle.dumps([random.getstate(), np.random.get_state(), *self._generators])  # noqa: NPY002

    def changes(self) -> list[Change]:
        return [
            Change(_joined(path, key), *values)
            for path, table, old in self._tables.values()
            for key, *values in _differences(old, _contents(table))
        ]

    def has_drawn(self) -> bool:
        """Whether a generator of Python's or NumPy's, the global one or the model's own, has been used since."""
        return self._random_states() != self._draws

    def restore(self) -> None:
        for _, table, old in self._tables.values():
            if any(_differences(old, _contents(table))):
                table.clear()
                if isinstance(table, dict):
                    table.update(old)
                else:
                    (table.update if isinstance(table, set) else table.extend)(old.values())


def _joined(path: str, key: Any) -> str:
    if not isinstance(key, str):
        return f"{path}[...]"
    return path if key in ("_modules", "_buffers", "_parameters") else f"{path}.{key}"
