"""Packed and folded weights: one copy for each weight and format, however many programs read it.

A *packer* is the small executable that makes one format. An entry is found by its packer and its source storages, so
programs for different shapes, and different compiled functions, share it. It is freed with any of its sources, or with
the last program that uses it.
"""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol
from weakref import WeakValueDictionary, ref

from corundum.locks import lock_for


class Packer(Protocol):
    def new_outputs(self) -> list[Any]:
        """Storages for `run` to fill, whose memory goes back to the system when they are freed."""

    def run(self, inputs: Sequence[Any], reused: dict[int, Any]) -> list[Any]: ...


class Entry:
    __slots__ = ("__weakref__", "_packed", "_versions", "_watchers")

    def __init__(self) -> None:
        self._packed: dict[None, list[Any]] = {}  # A box, which a source's death empties without running Python code.
        self._versions: list[int] | None = None
        self._watchers: list[ref[Any]] = []

    @property
    def nbytes(self) -> int:
        return sum(storage.spec.nbytes for storage in self._packed.get(None, ()))

    def addresses(self, packer: Packer, sources: Sequence[Any]) -> list[int]:
        """Those of the packed buffers. They stay valid and unchanged for as long as the caller holds `sources`.

        A source changes version only while it has a single owner. So no call can be reading a stale entry, and it is
        packed again in the same memory.
        """
        versions = [source.version for source in sources]
        if versions != self._versions:
            self._versions = None
            if not self._packed:
                self._watchers = [ref(source, partial(self._packed.pop, None)) for source in sources]
                self._packed[None] = packer.new_outputs()
            self._packed[None] = packer.run(sources, dict(enumerate(self._packed[None])))
            self._versions = versions
            for source in sources:
                source.evict()
        return [storage.address for storage in self._packed[None]]


_packers: WeakValueDictionary[Hashable, Packer] = WeakValueDictionary()
_entries: WeakValueDictionary[Hashable, Entry] = WeakValueDictionary()


def shared_packer(description: tuple[Any, ...], load: Callable[[], Packer]) -> Packer:
    """The one packer that does what `description` says."""
    with lock_for(description):
        packer = _packers.get(description)
        if packer is None:
            packer = _packers[description] = load()
        return packer


class _Binding(NamedTuple):
    versions: list[int] | None
    addresses: list[int]
    entries: list[Entry]


class PackedWeights:
    """One program's share of the cache. Each prepack is a packer, and the positions of the inputs that it reads."""

    def __init__(self, prepacks: Sequence[tuple[Packer, Sequence[int]]]) -> None:
        self._prepacks = prepacks
        self._frozen = sorted({source for _, sources in prepacks for source in sources})
        self._binding = _Binding(None, [], [])

    @property
    def entries(self) -> list[Entry]:
        """Those that the latest run used, which it keeps alive."""
        return self._binding.entries

    def bind(self, inputs: Sequence[Any]) -> _Binding:
        """The packed buffers for these inputs, packed now if need be. A run holds the result until it has ended."""
        binding, versions = self._binding, [inputs[source].version for source in self._frozen]
        if versions != binding.versions:
            binding = _Binding(versions, [], [])
            for packer, positions in self._prepacks:
                sources = [inputs[position] for position in positions]
                with lock_for(key := (packer, *map(id, sources))):
                    binding.entries.append(entry := _entries.setdefault(key, Entry()))
                    binding.addresses.extend(entry.addresses(packer, sources))
            self._binding = binding
        return binding
