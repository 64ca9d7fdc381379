"""The slot tables of a program's runs. Most inputs are weights, whose slots are filled once for all runs and shapes."""

from array import array
from collections.abc import Sequence
from typing import Any

from corundum.backends.common.weight_cache import PackedWeights
from corundum.backends.cpu.runtime.program import Program
from corundum.compiler.plan import Slot
from corundum.ir.spec import StridedSpec


class SlotTables:
    def __init__(self, program: Program, constants_address: int, weights: PackedWeights) -> None:
        self._weights, self._frozen = weights, program.frozen
        others = sorted(set(range(len(program.inputs))).difference(program.frozen))
        self._others = [(position, Slot.INPUTS + position) for position in others]
        self._head = [0, 0, 0, constants_address]
        self._results, self._variables = [0] * len(program.results), [0] * program.variables
        self._template: tuple[list[int] | None, array[int], object] = None, array("q"), None
        """The versions of the frozen inputs in the latest run, its slots, and its packed weights."""

    def fill(self, inputs: Sequence[Any], specs: list[StridedSpec]) -> tuple["array[int]", object]:
        """A table that lacks only the arena and the results, and what keeps the packed weights in it alive."""
        if len(inputs) != len(specs):
            _require(inputs, specs)
        (known, template, packed), versions = self._template, []
        for position in self._frozen:  # A comprehension costs a call.
            versions.append(inputs[position].version)  # noqa: PERF401
        if versions != known:
            _require(inputs, specs)
            packed, addresses = self._weights.bind(inputs), [storage.address for storage in inputs]
            template = array("q", [*self._head, *addresses, *self._results, *packed.addresses, *self._variables])
            self._template = versions, template, packed
        slots = template[:]
        for position, slot in self._others:
            storage = inputs[position]
            if storage.strided is not specs[position]:
                _require(inputs, specs)
            slots[slot] = storage.address
        return slots, packed


def _require(inputs: Sequence[Any], specs: list[StridedSpec]) -> None:
    found = [storage.strided for storage in inputs]
    if found != specs:
        raise ValueError("These are not the inputs that the program was compiled for.")
    specs[:] = found  # The very same objects need no comparing next time.
