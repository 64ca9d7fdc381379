"""Modules that hold other modules in order."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, overload

from corundum.nn.module import Module


class Ordered(Module):
    """A list of modules, each an attribute that is named by its position unless it was given a name."""

    def _layers(self) -> list[Module]:
        return [value for value in vars(self).values() if isinstance(value, Module)]

    def _name_at(self, index: int) -> str:
        entries = self._own(Module)
        if not -len(entries) <= operator.index(index) < len(entries):
            raise IndexError(f"Index {index} is out of range for a {type(self).__name__} of {len(entries)} modules.")
        return entries[index][0]

    def _checked(self, module: Module) -> Module:
        if not isinstance(module, Module):
            advice = " Unpack it with *." if isinstance(module, list | tuple) else ""
            raise TypeError(f"{type(self).__name__} holds modules, not {module!r}.{advice}")
        return module

    def _renumber(self, layers: list[Module]) -> None:
        for name, _ in self._own(Module):
            delattr(self, name)
        self.extend(layers)

    def __len__(self) -> int:
        return len(self._layers())

    def __iter__(self) -> Iterator[Module]:
        return iter(self._layers())

    @overload
    def __getitem__(self, index: int) -> Any: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Any:
        return self._part(index) if isinstance(index, slice) else getattr(self, self._name_at(index))

    def _part(self, index: slice) -> "Ordered":
        return type(self)().extend(self._layers()[index])

    def __setitem__(self, index: int, module: Module) -> None:
        setattr(self, self._name_at(index), self._checked(module))

    def __delitem__(self, index: int | slice) -> None:
        layers = self._layers()
        del layers[index]
        self._renumber(layers)

    def append(self, module: Module) -> Self:
        return self.extend([module])

    def extend(self, modules: Iterable[Module]) -> Self:
        number = len(self)
        for module in [self._checked(module) for module in modules]:
            while str(number) in vars(self):  # A slice keeps its names, so they need not begin at zero.
                number += 1
            setattr(self, str(number), module)
        return self

    def insert(self, index: int, module: Module) -> Self:
        layers = self._layers()
        layers.insert(index, self._checked(module))
        self._renumber(layers)
        return self

    def pop(self, index: int = -1) -> Module:
        module: Module = self[index]
        del self[index]
        return module

    def __iadd__(self, modules: Iterable[Module]) -> Self:
        return self.extend(modules)


class ModuleList(Ordered):
    """A list whose modules belong to the module that holds it. It has no `forward` of its own."""

    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(() if modules is None else modules)


class Sequential(Ordered):
    """Applies each module to the result of the one before. One mapping, in place of the modules, gives them names."""

    def __init__(self, *modules: Module | Mapping[str, Module]) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], Mapping):
            for name, module in modules[0].items():
                self.add_module(name, self._checked(module))
        else:
            self.extend(modules)  # type: ignore[arg-type]

    def _part(self, index: slice) -> "Sequential":
        return Sequential(dict(self._own(Module)[index]))

    def forward(self, *inputs: Any) -> Any:
        """Several inputs go to the first module as one tuple, as they travel between the graph layers."""
        x = inputs[0] if len(inputs) == 1 else inputs
        for layer in self._layers():
            x = layer(x)
        return x
