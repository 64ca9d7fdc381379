"""Side effects on Python's objects: the sources that a step can read or rebind, and a log of a trace's mutations."""

import pickle
import zlib
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from operator import getitem, is_
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from corundum.ir.errors import TraceError

MISSING: Any = object()
"""What a source gives for a key that it lacks."""


class Source:
    """An object's values, by key. Access goes round user-defined hooks: their effects are recorded as writes too."""

    def __init__(self, target: Any, path: str) -> None:
        self.target = target
        self.path = path

    def reader(self, key: Any) -> Callable[[], Any]:
        """A function that gives the value at `key`. Guards call thousands, so the common ones are native."""
        raise AssertionError("a subclass reads")

    def contents(self) -> dict[Any, Any]:
        raise AssertionError("a subclass lists")

    def write(self, key: Any, value: Any) -> None:
        raise AssertionError("a subclass writes")

    def identities(self) -> Iterable[Hashable]:
        """What a claim on this source covers."""
        return (id(self.target),)

    def changes(self, before: dict[Any, Any], after: dict[Any, Any]) -> Sequence[tuple[Any, Any]]:
        """The writes that lead from one of its contents to another."""
        return _differences(before, after)

    def restore(self, contents: dict[Any, Any]) -> None:
        for key, value in self.changes(self.contents(), contents):
            self.write(key, value)

    def name(self, key: Any) -> str | None:
        """What code calls the value at `key`. An item of a container has no name."""
        return None

    def describe(self, key: Any) -> str:
        return f"{self.path}[{key!r}]" if isinstance(key, str | int) else f"{self.path}[a {type(key).__name__}]"


class DictItems(Source):
    """A dict."""

    def reader(self, key: Any) -> Callable[[], Any]:
        return partial(dict.get, self.target, key, MISSING)

    def contents(self) -> dict[Any, Any]:
        builtin: Any = OrderedDict if isinstance(self.target, OrderedDict) else dict  # It keeps its own order.
        return dict(builtin.items(self.target))

    def changes(self, before: dict[Any, Any], after: dict[Any, Any]) -> Sequence[tuple[Any, Any]]:
        order = [key for key in before if key in after] + [key for key in after if key not in before]
        if all(map(is_, order, after)):
            return _differences(before, after)
        return [*((key, MISSING) for key in before), *after.items()]  # Only a new entry goes to the end.

    def write(self, key: Any, value: Any) -> None:
        # The nearest built-in class, because an OrderedDict keeps books of its own.
        builtin: Any = next(
            kind for kind in type(self.target).__mro__ if kind.__module__ in ("builtins", "collections")
        )
        if value is not MISSING:
            builtin.__setitem__(self.target, key, value)
        elif key in self.target:
            builtin.__delitem__(self.target, key)


class Attributes(DictItems):
    """The `__dict__` of an object."""

    changes = Source.changes  # Another thread must never find it empty.

    def name(self, key: Any) -> str | None:
        return str(key)

    def describe(self, key: Any) -> str:
        return f"{self.path}.{key}" if self.path else str(key)


class Globals(Attributes):
    """The names in a module that the step's code refers to. The rest are other code's, perhaps another thread's."""

    def __init__(self, target: Any, path: str) -> None:
        super().__init__(target, path)
        self.names: list[str] = []

    def identities(self) -> Iterable[Hashable]:
        return [(id(self.target), name) for name in self.names]

    def contents(self) -> dict[Any, Any]:
        return {name: self.target[name] for name in self.names if name in self.target}


class ThreadAttributes(Source):
    """The attributes that a `threading.local` has in the calling thread."""

    def reader(self, key: Any) -> Callable[[], Any]:
        return lambda: self.target.__dict__.get(key, MISSING)

    def contents(self) -> dict[Any, Any]:
        return dict(self.target.__dict__)

    def write(self, key: Any, value: Any) -> None:
        DictItems(self.target.__dict__, self.path).write(key, value)

    name, describe = Attributes.name, Attributes.describe


class Slots(Source):
    """The `__slots__` of an object, given as their descriptors."""

    def __init__(self, target: Any, path: str, descriptors: dict[str, Any]) -> None:
        super().__init__(target, path)
        self._descriptors = descriptors

    def reader(self, key: Any) -> Callable[[], Any]:
        return partial(getattr, self.target, key, MISSING)

    def contents(self) -> dict[Any, Any]:
        return {key: value for key in self._descriptors if (value := self.reader(key)()) is not MISSING}

    def write(self, key: Any, value: Any) -> None:
        if value is MISSING:
            with suppress(AttributeError):
                self._descriptors[key].__delete__(self.target)
        else:
            self._descriptors[key].__set__(self.target, value)

    name, describe = Attributes.name, Attributes.describe


class ClassAttributes(Source):
    def reader(self, key: Any) -> Callable[[], Any]:
        return partial(vars(self.target).get, key, MISSING)

    def contents(self) -> dict[Any, Any]:
        # Python's own entries, such as the `__slotnames__` that copying caches, are no state of the user's.
        return {key: value for key, value in vars(self.target).items() if callable(value) or not key.startswith("__")}

    def write(self, key: Any, value: Any) -> None:
        if value is MISSING:
            type.__delattr__(self.target, key)
        else:
            type.__setattr__(self.target, key, value)

    name, describe = Attributes.name, Attributes.describe


class ClosureCell(Source):
    """A closure's variable. Its one key is None."""

    target: CellType

    def reader(self, key: Any) -> Callable[[], Any]:
        if self.contents():
            return partial(getattr, self.target, "cell_contents")
        return lambda: self.contents().get(None, MISSING)

    def contents(self) -> dict[Any, Any]:
        try:
            return {None: self.target.cell_contents}
        except ValueError:
            return {}

    def write(self, key: Any, value: Any) -> None:
        if value is MISSING:
            del self.target.cell_contents
        else:
            self.target.cell_contents = value

    def name(self, key: Any) -> str | None:
        return self.path

    def describe(self, key: Any) -> str:
        return self.path


class ListItems(Source):
    """A list or a deque."""

    def reader(self, key: Any) -> Callable[[], Any]:
        return partial(getitem, self.target, key)

    def contents(self) -> dict[Any, Any]:
        return dict(enumerate(self.target))

    def write(self, key: Any, value: Any) -> None:
        self.target[key] = value

    def restore(self, contents: dict[Any, Any]) -> None:
        self.target.clear()
        self.target.extend(contents.values())


def container_source(container: Any, path: str) -> Source:
    return (DictItems if isinstance(container, dict) else ListItems)(container, path)


class Opaque(NamedTuple):
    """State that has no keys, so that a change can be noticed and undone, but not replayed."""

    path: str
    advice: str
    save: Callable[[], Any]
    restore: Callable[[Any], object] | None = None


def checksum(array: Any) -> tuple[Any, ...]:
    return array.shape, array.dtype, zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


class Write(NamedTuple):
    source: Source
    key: Any
    value: Any


@dataclass
class MutationLog:
    """Finds what a traced function changed in the Python objects around it, and changes it back."""

    _before: list[tuple[Source, dict[Any, Any]]] = field(default_factory=list)
    _dicts: dict[int, tuple[Source, dict[Any, Any]]] = field(default_factory=dict)
    """Those of `_before` that are dicts, by their ids."""
    _opaque: list[tuple[Opaque, Any]] = field(default_factory=list)
    _watched: set[Hashable] = field(default_factory=set)

    def watch(self, sources: Iterable[Source], opaque: Iterable[Opaque] = ()) -> None:
        """What is watched already keeps its earlier contents."""
        added = [(source, source.contents()) for source in sources if self._adopt(source)]
        self._before += added
        self._dicts |= {id(entry[0].target): entry for entry in added if type(entry[0]) is DictItems}
        self._opaque += [(state, state.save()) for state in opaque]

    def _adopt(self, source: Source) -> bool:
        if isinstance(source, Globals):
            source.names = [name for name in source.names if (id(source.target), name) not in self._watched]
        keys = set(source.identities() if isinstance(source, Globals) else [(id(source.target), type(source))])
        new = self._watched.isdisjoint(keys)
        self._watched |= keys
        return new

    def overlook(self, container: dict[Any, Any], key: Any) -> None:
        """Count this item of a dict as having been there before the trace."""
        if id(container) in self._dicts:
            source, before = self._dicts[id(container)]
            before[key] = value = container[key]
            self.watch(_sources_within(value, source.describe(key)))

    def writes(self) -> list[Write]:
        """What has been rebound so far."""
        return [
            Write(source, *change) for source, old in self._before for change in _differences(old, source.contents())
        ]

    def undo(self) -> tuple[list[Write], TraceError | None]:
        """Put everything back. Gives the writes that a blueprint can replay, and an error for a change it cannot."""
        writes, error = [], None
        for source, before in self._before:
            after = source.contents()
            if changes := source.changes(before, after):
                source.restore(before)
                writes += [Write(source, key, value) for key, value in changes]
                full_deque = isinstance(source.target, deque) and source.target.maxlen is not None
                if isinstance(source, ListItems) and (len(after) != len(before) or full_deque):
                    error = _unrepeatable(
                        source.path, "Return the value from the step, and add it to the list outside."
                    )
        for state, saved in reversed(self._opaque):
            if not is_same_state(state.save(), saved):
                if state.restore is not None:
                    state.restore(saved)
                error = _unrepeatable(state.path, state.advice)
        self._before, self._dicts, self._opaque, self._watched = [], {}, [], set()
        return writes, error


def is_same_state(now: Any, saved: Any) -> bool:
    if isinstance(now, set) or type(now) is not type(saved):
        return type(now) is type(saved) and bool(now == saved)
    return pickle.dumps(now) == pickle.dumps(saved)  # The states of generators hold arrays, which `==` cannot compare.


def _unrepeatable(path: str, advice: str) -> TraceError:
    return TraceError(f"The compiled function changed {path}, which its blueprint could not do again. {advice}")


def _differences(before: dict[Any, Any], after: dict[Any, Any]) -> Sequence[tuple[Any, Any]]:
    """The keys whose values differ, with the later value."""
    if len(before) == len(after) and all(map(is_, before.values(), after.values())) and all(map(is_, before, after)):
        return ()
    changed = [(key, value) for key, value in after.items() if before.get(key, MISSING) is not value]
    return changed + [(key, MISSING) for key in before if key not in after]


def _sources_within(value: Any, path: str) -> Iterator[Source]:
    if isinstance(value, dict | list):
        source = container_source(value, path)
        yield source
        for key, inner in source.contents().items():
            yield from _sources_within(inner, source.describe(key))
