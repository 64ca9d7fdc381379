"""What the walk over a function's reach has found."""

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from corundum.jit.side_effects import Opaque, Source
from corundum.tensor.tensor import Tensor


class GuardedValue(NamedTuple):
    read: Callable[[], Any]
    value: Any
    versioned: bool


class Variable(NamedTuple):
    """A place that holds a Python number which has changed before. Only its type is a fact."""

    path: str
    source: Source
    key: Any
    read: Callable[[], Any]

    @property
    def place(self) -> tuple[int, Any]:
        return id(self.source.target), self.key


class Reached(NamedTuple):
    """An object whose state the facts leave out."""

    item: Any
    path: str
    names: set[str | None]
    """The variables and attributes that hold it. None stands for an item or an argument, which has no name."""
    state: Any = None
    """For a stream, its `Opaque`."""


class Findings:
    """Equal `facts` mean that a cached trace is still valid."""

    def __init__(self) -> None:
        self.facts: list[tuple[str, Any]] = []
        self.variables: list[Variable] = []
        self.number_paths: set[str] = set()
        """Those that could be variables."""
        self.tensors: list[Tensor] = []
        self.slots: dict[int, int] = {}
        self.aliased: set[int] = set()
        """The slots of tensors that were reached more than once."""
        self.objects: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.anchors: list[Callable[[], Any]] = []
        """References to the objects that the facts know by their ids."""
        self.sources: list[Source] = []
        self.by_identity: list[GuardedValue] = []
        self.by_equality: list[GuardedValue] = []
        """Lengths, and the contents of sets and small arrays."""
        self.versioned: list[dict[str, Any]] = []
        """The attributes of the `Versioned` objects."""
        self.opaque: list[Opaque] = []
        self.codes: set[int] = set()
        """The ids of the user's code that was reached."""

        self.unguarded: dict[int, str] = {}
        """The paths of libraries' objects whose methods read more than attributes, and of generators' frames."""
        self.streams: list[Reached] = []
        """Iterators, files and NumPy's generators."""
        self.buffers: list[Reached] = []
        """Those that are too large to compare unless they are read, and other frameworks' arrays."""
        self.extensions: list[Reached] = []
        self.caches: list[Reached] = []

    def _guard_equality(self, read: Callable[[], Any], versioned: bool = False) -> Any:
        self.by_equality.append(GuardedValue(read, value := read(), versioned))
        return value

    def _slot(self, tensor: Tensor) -> int:
        slot = self.slots.setdefault(id(tensor), len(self.tensors))
        if slot < len(self.tensors):
            self.aliased.add(slot)
        else:
            self.tensors.append(tensor)
        return slot

    def _identity(self, item: Any) -> int:
        try:
            self.anchors.append(weakref.ref(item))
        except TypeError:
            self.anchors.append(lambda: item)
        return id(item)
