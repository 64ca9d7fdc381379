"""A segment's weights, which Dynamo passes to every call, as corundum's tensors over the same memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any
from weakref import ref

import torch
from torch.utils.weak import WeakIdKeyDictionary

from corundum.jit import Compiled
from corundum.pytorch.tensors import borrowed
from corundum.tensor import Tensor

_address = torch.Tensor.data_ptr
_version = attrgetter("_version")


class LiveWeights:
    """They are arguments of the compiled function, so each run reads them anew. Only the wrappers are kept."""

    def __init__(self, required: Sequence[bool]) -> None:
        self._required = required
        self._latest: tuple[list[int], list[Tensor]] = [], []

    def of(self, weights: Sequence[torch.Tensor]) -> list[Tensor]:
        """Dynamo's guards have checked all but the addresses."""
        addresses, tensors = self._latest
        if (now := list(map(_address, weights))) != addresses:
            tensors = [
                borrowed(x, shared=False).requires_grad_(on) for x, on in zip(weights, self._required, strict=True)
            ]
            self._latest = now, tensors
        return tensors


@dataclass(eq=False)
class Frozen:
    """A compiled function captures these tensors, and so packs them once. Any instance fits the same trace."""

    tensors: tuple[Tensor, ...]


@dataclass(eq=False)
class _Entry:
    frozen: Frozen
    stamps: list[Any]
    watchers: list[Any]
    versioned: list[int]


_frozen: Any = WeakIdKeyDictionary()
"""For each weight, its stamp and its tensor. Graphs for other shapes find the same one, and share what it packs to."""


def _frozen_tensor(weight: torch.Tensor) -> Tensor:
    stamp = _address(weight), weight.shape, weight.stride(), weight.dtype, weight.is_inference() or _version(weight)
    if (found := _frozen.get(weight)) is None or found[0] != stamp:
        found = _frozen[weight] = stamp, borrowed(weight, shared=False)
    return found[1]  # type: ignore[no-any-return]


class FrozenWeights:
    """One set for each module that the graph serves. It is packed again when PyTorch can tell that it has changed."""

    def __init__(self) -> None:
        self._entries: dict[tuple[int, ...], _Entry] = {}
        self._packed: Any = WeakIdKeyDictionary()

    def of(self, weights: Sequence[torch.Tensor]) -> Frozen:
        key = tuple(map(id, weights))
        if (entry := self._entries.get(key)) is None or entry.stamps != _stamps(weights, entry.versioned):
            entries, versioned = self._entries, [i for i, x in enumerate(weights) if not x.is_inference()]
            watchers = [ref(weight, lambda _: entries.pop(key, None)) for weight in weights]
            frozen = Frozen(tuple(map(_frozen_tensor, weights)))
            entry = entries[key] = _Entry(frozen, _stamps(weights, versioned), watchers, versioned)
        return entry.frozen

    def keep_packed(self, frozen: Frozen, compiled: Compiled[Any]) -> None:
        """A program holds only the packed weights of its latest run, and equal layers may share one graph."""
        if len(self._entries) > 1:
            self._packed[frozen] = compiled.blueprint().retained()


def _stamps(weights: Sequence[torch.Tensor], versioned: Sequence[int]) -> list[int]:
    return [*map(_address, weights), *map(_version, map(weights.__getitem__, versioned))]
