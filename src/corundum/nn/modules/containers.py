"""Lists and dicts of modules and of parameters."""

import operator
from collections.abc import ItemsView, Iterable, Iterator, KeysView, Mapping, ValuesView
from itertools import groupby
from typing import Any, ClassVar, Self, overload

from corundum.nn.module import Module
from corundum.nn.parameter import Parameter
from corundum.nn.parametrization import own_class
from corundum.tensor import Tensor


class Container(Module):
    """Keeps its entries as attributes. They are modules, unless a subclass says otherwise."""

    _kind: ClassVar[type] = Module

    def _named(self) -> list[tuple[str, Any]]:
        return self._own(self._kind)

    def _entries(self) -> list[Any]:
        return [value for value in vars(self).values() if isinstance(value, self._kind)]

    def _checked(self, entry: Any) -> Any:
        if not isinstance(entry, Module):
            advice = " Unpack it with *." if isinstance(entry, list | tuple) else ""
            raise TypeError(f"{type(self).__name__} holds modules, not {entry!r}.{advice}")
        return entry

    def __len__(self) -> int:
        return len(self._entries())


class OfParameters(Container):
    """A plain tensor becomes a parameter when it is put in."""

    _kind = Parameter

    def _named(self) -> list[tuple[str, Any]]:
        """A module among them computes its entry, as a quantised weight does."""
        return [(name, getattr(self, name)) for name, x in vars(self).items() if isinstance(x, Parameter | Module)]

    def _entries(self) -> list[Any]:
        return [entry for _, entry in self._named()]

    def _checked(self, entry: Any) -> Parameter:
        if not isinstance(entry, Tensor):
            raise TypeError(f"{type(self).__name__} holds parameters, not {entry!r:.60}.")
        return entry if isinstance(entry, Parameter) else Parameter(entry)

    def _shown_members(self) -> list[str]:
        return [f"({name}): Parameter({parameter.spec})" for name, parameter in self._named()]


class Ordered(Container):
    """A list, whose entries are named by their positions unless they were given names."""

    def _name_at(self, index: int) -> str:
        entries = self._named()
        if not -len(entries) <= operator.index(index) < len(entries):
            raise IndexError(f"Index {index} is out of range for a {type(self).__name__} of {len(entries)} entries.")
        return entries[index][0]

    def _renumber(self, entries: list[Any]) -> None:
        for name, _ in self._named():
            delattr(self, name)
        self.extend(entries)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._entries())

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        return self._part(index) if isinstance(index, slice) else getattr(self, self._name_at(index))

    def _part(self, index: slice) -> "Ordered":
        return own_class(self)().extend(self._entries()[index])

    def __setitem__(self, index: int, module: Any) -> None:
        setattr(self, self._name_at(index), self._checked(module))

    def __delitem__(self, index: int | slice) -> None:
        entries = self._entries()
        del entries[index]
        self._renumber(entries)

    def append(self, module: Any) -> Self:
        """Add an entry at the end."""
        return self.extend([module])

    def extend(self, modules: Iterable[Any]) -> Self:
        """Add entries at the end."""
        number = len(self)
        for module in [self._checked(module) for module in modules]:
            while str(number) in vars(self):  # A slice keeps its names, so they need not begin at zero.
                number += 1
            setattr(self, str(number), module)
        return self

    def insert(self, index: int, module: Any) -> Self:
        """Add an entry before position `index`. All are then named by their positions."""
        entries = self._entries()
        entries.insert(index, self._checked(module))
        self._renumber(entries)
        return self

    def pop(self, index: int = -1) -> Any:
        """Remove an entry, and return it. The others are then named by their positions."""
        module = self[index]
        del self[index]
        return module

    def __iadd__(self, modules: Iterable[Any]) -> Self:
        return self.extend(modules)


class ModuleList(Ordered):
    """A list whose modules belong to the module that holds it. It has no `forward` of its own."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)

    def _shown_members(self) -> list[str]:
        """Neighbours that look alike are shown once."""
        shown = []
        for text, run in groupby(self._own(Module), key=lambda entry: repr(entry[1])):
            first, *others = (name for name, _ in run)
            shown.append(f"({first}-{others[-1]}): {len(others) + 1} x {text}" if others else f"({first}): {text}")
        return shown


class ParameterList(OfParameters, Ordered):
    """A list whose parameters belong to the module that holds it."""

    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)


class Sequential(Ordered):
    """Applies each module to the result of the one before. One mapping, in place of the modules, gives them names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, self._checked(module))
        else:
            self.extend(modules)

    def _part(self, index: slice) -> "Sequential":
        return Sequential(dict(self._own(Module)[index]))

    def forward(self, input: Any, *others: Any) -> Any:
        """Several inputs go to the first module as one tuple, as they travel between the graph layers."""
        x = (input, *others) if others else input
        for layer in self._entries():
            x = layer(x)
        return x


class Keyed(Container):
    """A dict in the order of insertion, whose keys are the names of its entries."""

    def _table(self) -> dict[str, Any]:
        return dict(self._named())

    def __getitem__(self, key: str) -> Any:
        return self._table()[key]

    def __setitem__(self, key: str, entry: Any) -> None:
        self._register(key, self._checked(entry), self._kind)

    def __delitem__(self, key: str) -> None:
        self.pop(key)

    def __contains__(self, key: str) -> bool:
        return key in self._table()

    def __iter__(self) -> Iterator[str]:
        return iter(self._table())

    def keys(self) -> KeysView[str]:
        """The names of the entries."""
        return self._table().keys()

    def values(self) -> ValuesView[Any]:
        """The entries."""
        return self._table().values()

    def items(self) -> ItemsView[str, Any]:
        """Each key with its entry."""
        return self._table().items()

    def update(self, entries: "Mapping[str, Any] | Keyed | Iterable[tuple[str, Any]]") -> None:
        """Add these entries, in place of any that have their keys."""
        for key, entry in entries.items() if isinstance(entries, Mapping | Keyed) else entries:
            self[key] = entry

    def pop(self, key: str) -> Any:
        """Remove an entry, and return it."""
        entry = self[key]
        delattr(self, key)
        return entry

    def clear(self) -> None:
        """Remove all entries."""
        for key in self:
            delattr(self, key)


class ModuleDict(Keyed):
    """A dict whose modules belong to the module that holds it. It has no `forward` of its own."""

    def __init__(self, modules: Mapping[str, Module] | Iterable[tuple[str, Module]] | None = None) -> None:
        super().__init__()
        self.update(modules or {})


class ParameterDict(OfParameters, Keyed):
    """A dict whose parameters belong to the module that holds it."""

    def __init__(self, parameters: Mapping[str, Tensor] | Iterable[tuple[str, Tensor]] | None = None) -> None:
        super().__init__()
        # PyTorch sorts the keys of a plain dict, and an optimizer's state knows a parameter by its position.
        self.update(dict(sorted(parameters.items())) if type(parameters) is dict else parameters or {})
