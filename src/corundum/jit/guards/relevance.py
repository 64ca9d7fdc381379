"""Which attributes a trace may have depended on.

One counts if code that was reached refers to its name, so a log that only other code touches does not. Tensors and
modules always count, because a module finds its parameters without naming them.
"""

import enum
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from corundum.jit.guards.tokens import scalar_token
from corundum.jit.side_effects import Source
from corundum.jit.versioned import Versioned, Wrapper
from corundum.tensor.tensor import Tensor


class Reference(enum.IntEnum):
    """What it takes for an attribute to count. `optimizer.step()` is no reason to guard a counter called `step`."""

    ANY = enum.auto()  # For something to call.
    AS_DATA = enum.auto()  # For data in an object of one of our classes, which our code may read.
    AS_DATA_BY_USER = enum.auto()


class Relevance:
    def __init__(self, follow: Callable[[Source, str, bool], None]) -> None:
        """`follow` gets each attribute that counts, as soon as that is known, and whether its owner is `Versioned`."""
        self._follow = follow
        self._referenced: set[tuple[Reference, str]] = set()
        self.ours: set[Source] = set()
        """The objects of corundum's classes, and those classes."""
        self.reflects = False
        self._unreferenced: defaultdict[tuple[Reference, str], list[tuple[Source, bool]]] = defaultdict(list)
        self._unreflected: list[tuple[Source, str, bool]] = []

    def follow_constant(self, source: Source, name: str, value: Any) -> None:
        """For an attribute of a module or a class. Reflection reaches settings, but not all the code that is there."""
        if scalar_token(value) is not None and source not in self.ours:
            self.follow_attribute(source, name, value, False)
        else:
            self.follow_if_referenced(source, name, False)

    def follow_attribute(self, source: Source, name: str, value: Any, versioned: bool) -> None:
        # In a module, None may keep the place of a parameter or a layer to come.
        if self.reflects or isinstance(value, Tensor | Versioned | Wrapper) or (versioned and value is None):
            self._follow(source, name, versioned)
        else:
            self._unreflected.append((source, name, versioned))
            self.follow_if_referenced(source, name, versioned)

    def follow_if_referenced(self, source: Source, name: str, versioned: bool) -> None:
        value = source.reader(name)()
        if callable(value) or hasattr(type(value), "__get__"):
            needed = Reference.ANY
        else:
            needed = Reference.AS_DATA if source in self.ours else Reference.AS_DATA_BY_USER
        if (needed, name) in self._referenced:
            self._follow(source, name, versioned)
        else:
            self._unreferenced[needed, name].append((source, versioned))

    def refer_to(self, how: Reference, names: Sequence[str]) -> None:
        for name in names:
            self._referenced.add((how, name))
            for source, versioned in self._unreferenced.pop((how, name), ()):
                self._follow(source, name, versioned)

    def reflect(self, reflects: bool) -> None:
        if reflects and not self.reflects:
            self.reflects = True
            for attribute in self._unreflected:
                self._follow(*attribute)
