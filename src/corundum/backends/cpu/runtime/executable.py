"""A program that is loaded and ready to run, on any number of threads at once. Between host steps a run is native."""

from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from corundum.backends.common.weight_cache import PackedWeights, shared_packer
from corundum.backends.cpu.runtime import context as contexts
from corundum.backends.cpu.runtime import memory
from corundum.backends.cpu.runtime.context import ExecutionContext
from corundum.backends.cpu.runtime.functions import load
from corundum.backends.cpu.runtime.pool import COMMAND_WORDS, Opcode, finish_deferred, shared_pool
from corundum.backends.cpu.runtime.program import KERNEL_SLOT, Program
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.compiler.passes.overlap import abandon_collectives
from corundum.compiler.plan import Address, Slot
from corundum.interrupts import deliver_signals
from corundum.ir.dtypes import Array
from corundum.ir.errors import LinAlgError
from corundum.ir.spec import StridedSpec

_ARENA, _FAULT = int(Slot.ARENA), int(Slot.FAULT)  # Looking up an enum's member is slow.


class CpuExecutable:
    def __init__(self, program: Program) -> None:
        self._inputs, self._results, self._outputs = list(program.inputs), program.results, program.outputs
        self._arena_bytes, self._deferrable = program.arena_bytes, program.deferrable
        self._host_steps, self._labels = dict(program.host_steps), [command.label for command in program.commands]
        self._variables = [0] * program.variables
        self._jumps = {i: each.operands for i, each in enumerate(program.commands) if each.opcode >= Opcode.JUMP}
        firsts = {result: output for output, (result, _) in reversed(list(enumerate(program.outputs)))}
        self._firsts = [firsts[result] for result in range(len(program.results))]
        """An output in each result."""
        self._constants, self._constants_address = memory.fresh(len(program.constants))
        self._constants[:] = np.frombuffer(program.constants, np.uint8)
        self._link(program)
        packers = [
            (shared_packer((type(self), each), partial(type(self), each)), sources)
            for each, sources in program.prepacks
        ]
        self._weights = PackedWeights(packers)
        contexts.register(self, program.arena_bytes)

    def _link(self, program: Program) -> None:
        """Make the table that the pool's driver reads: for each command, its opcode and the address of its operands."""
        self._functions = [load(kernel) for kernel in program.kernels]
        self._operands, starts = array("q"), []
        for command in program.commands:
            starts.append(len(self._operands))
            for slot, offset in command.operands:
                self._operands.extend((0, self._functions[offset].address) if slot == KERNEL_SLOT else (slot, offset))
        operands, self._table = self._operands.buffer_info()[0], array("q")
        for command, start in zip(program.commands, starts, strict=True):
            self._table.extend((command.opcode, operands + 8 * start))
        self._table_address, self._count = self._table.buffer_info()[0], len(program.commands)

    def retained(self) -> dict[object, int]:
        return {self: self._constants.size} | {entry: entry.nbytes for entry in self._weights.entries}

    def new_outputs(self) -> list[CpuStorage]:
        return [CpuStorage.within(*memory.fresh(self._results[result]), strided) for result, strided in self._outputs]

    def _storages(self, reused: Mapping[int, Any]) -> list[Any]:
        """For each output, the storage that it overwrites, or a new one."""
        outputs, blocks = list(map(reused.get, range(len(self._outputs)))), {}
        for output, storage in enumerate(outputs):
            if storage is None:
                result, strided = self._outputs[output]
                if result not in blocks:
                    blocks[result] = memory.allocate(self._results[result])
                outputs[output] = CpuStorage.within(*blocks[result], strided)
        return outputs

    def _slots(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> tuple["array[int]", object]:
        """The slot table of one run, and what keeps the packed weights in it alive."""
        specs = [storage.strided for storage in inputs]
        if specs != self._inputs:
            raise ValueError("These are not the inputs that the program was compiled for.")
        self._inputs = specs  # The very same objects compare faster next time.
        packed = self._weights.bind(inputs)
        addresses = [storage.address for storage in (*inputs, *map(outputs.__getitem__, self._firsts))]
        return array("q", [0, 0, 0, self._constants_address, *addresses, *packed.addresses, *self._variables]), packed

    def run(self, inputs: Sequence[Any], reused: Mapping[int, Any]) -> list[Any]:
        outputs = self._storages(reused)
        slots, _packed = self._slots(inputs, outputs)
        watchers = self._deferrable and self._deferrable.watch(inputs, outputs, reused)
        context = contexts.acquire(self._arena_bytes)
        slots[_ARENA] = context.arena_address
        # The earlier run's deferred launches end when this one starts, and until then need what was held for them.
        _earlier, context.deferred = context.deferred, watchers and (self, slots, watchers)
        try:
            for storage in reused.values():
                storage.renew()
            deferred, done = self._deferrable.launches if watchers and self._deferrable else 0, 0
            while (done := self._launch(done, self._count, slots, context, deferred)) < self._count:
                if done in self._jumps:  # A loop that may never end.
                    deliver_signals()
                    distance, work = self._jumps[done]
                    slots[work.slot], done = 0, done + distance.offset
                else:
                    self._run_on_host(done, slots)
                    done += 1
        except BaseException as error:
            finish_deferred()
            abandon_collectives((step.primitive for step in self._host_steps.values()), error)  # They use the arena.
            raise
        finally:
            contexts.release(context)
        return outputs

    def _launch(self, start: int, stop: int, slots: "array[int]", context: ExecutionContext, deferred: int = 0) -> int:
        """Run commands natively, and return the number of the one that needs Python, or else `stop`."""
        table = self._table_address + 8 * COMMAND_WORDS * start
        return start + shared_pool().run(table, stop - start, slots.buffer_info()[0], context.scratch_address, deferred)

    def _run_on_host(self, number: int, slots: "array[int]") -> None:
        """A host step; or a check that has failed, whose reference raises the error."""
        if (step := self._host_steps.get(number)) is None:
            raise IndexError(f"The check {self._labels[number]} has failed.")
        operands = [_array(*view, slots) for view in step.reads]
        if step.action:
            step.action(*operands)
            return
        results = step.primitive.compute(operands, [strided.spec for _, strided in step.writes])
        if slots[_FAULT]:
            raise IndexError("An index was out of range, and another thread has changed it since.")
        for view, result in zip(step.writes, results, strict=True):
            _array(*view, slots)[...] = result

    def time_instructions(self, inputs: Sequence[Any], reused: Mapping[int, Any]) -> list[float]:
        slots, _packed = self._slots(inputs, _outputs := self._storages(reused))
        context, seconds, number = contexts.acquire(self._arena_bytes), [0.0] * self._count, 0
        slots[_ARENA] = context.arena_address
        while number < self._count:
            if number in self._jumps:  # Made-up inputs might keep a `While` going for ever, so it takes one step.
                distance, (slot, offset) = self._jumps[number]
                taken = self._table[COMMAND_WORDS * number] == Opcode.JUMP and slots[slot] + offset > 0
                number += distance.offset if taken else 1
                continue
            start = perf_counter()
            self._launch(number, number + 1, slots, context)
            if self._table[COMMAND_WORDS * number] == Opcode.HOST and not self._host_steps[number].action:
                with suppress(LinAlgError):  # Made-up matrices are singular. Other ranks may not be timing.
                    self._run_on_host(number, slots)
            seconds[number] += perf_counter() - start
            slots[_FAULT] = 0  # Made-up indices may fail their check, which then hands on zeros.
            number += 1
        contexts.release(context)
        return seconds


def _array(address: Address, strided: StridedSpec, slots: "array[int]") -> Array:
    return memory.array_at(slots[address.slot] + address.offset, strided)
