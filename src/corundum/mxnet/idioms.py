"""Two idioms of MXNet's interface: blocks that nest within a thread, and one item in place of a list."""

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
