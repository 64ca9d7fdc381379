"""Base classes that tell guards how to treat an object."""

from typing import Any


class Versioned:
    """An object whose attributes seldom change. Guards check them only after one pass has found some to be replaced."""


class Wrapper:
    """Stands for the callable that it wraps. Guards look at that, and at none of the wrapper's own state."""

    __wrapped__: Any
