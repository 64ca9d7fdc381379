"""Idioms of MXNet's interface: blocks that nest within a thread, one item in place of a list, and nested lists."""

import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class Nesting(threading.local, Generic[T]):
    """The `with` blocks of one kind that this thread is in, innermost last. Each thread starts with its own."""

    def __init__(self, *outermost: Callable[[], T]) -> None:
        self.blocks = [make() for make in outermost]


def as_list(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]


def leaves(nested: Any) -> list[Any]:
    """The items in nested lists and tuples."""
    return [leaf for item in nested for leaf in leaves(item)] if isinstance(nested, list | tuple) else [nested]


def map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    """What `function` gives for each of the `leaves`, in lists that are nested alike."""
    return [map_leaves(function, item) for item in nested] if isinstance(nested, list | tuple) else function(nested)
