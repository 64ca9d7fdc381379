"""Base classes that make guards cheap: objects that report their own changes, and transparent wrappers."""

from itertools import count
from typing import Any


class Epoch:
    """A number that changes whenever any `Versioned` object does."""

    def __init__(self) -> None:
        self._numbers = count(1)  # `+= 1` could lose a step between threads.
        self.now = 0

    def advance(self) -> None:
        self.now = next(self._numbers)


epoch = Epoch()


class Versioned:
    """Guards do not look at this object's attributes again until one is set or deleted.

    Code that writes to its `__dict__` directly goes unnoticed.
    """

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        epoch.advance()

    def __delattr__(self, name: str) -> None:
        super().__delattr__(name)
        epoch.advance()


class Wrapper:
    """Stands for the callable that it wraps. Guards look at that, and at none of the wrapper's own state."""

    __wrapped__: Any
