"""A program that is loaded and ready to run, on any number of threads at once. Between host steps a run is native."""

from array import array
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from corundum.backends.common.weight_cache import PackedWeights, shared_packer
from corundum.backends.cpu.runtime import context as contexts
from corundum.backends.cpu.runtime import memory
from corundum.backends.cpu.runtime.context import ExecutionContext
from corundum.backends.cpu.runtime.functions import load
from corundum.backends.cpu.runtime.pool import borrowed, finish_deferred, shared_pool
from corundum.backends.cpu.runtime.program import KERNEL_SLOT, Program
from corundum.backends.cpu.runtime.slots import SlotTables
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.backends.cpu.runtime.workers import COMMAND_WORDS, Opcode
from corundum.compiler.passes.overlap import abandon_collectives
from corundum.compiler.plan import Address, Slot
from corundum.interrupts import deliver_signals
from corundum.ir.dtypes import Array
from corundum.ir.errors import LinAlgError
from corundum.ir.spec import StridedSpec
from corundum.ir.symbolic import symbolic_in
from corundum.ir.symbolic.evaluation import Hole, Values, evaluator, fill

_ARENA, _FAULT = int(Slot.ARENA), int(Slot.FAULT)  # Looking up an enum's member is slow.


class CpuExecutable:
    def __init__(self, program: Program) -> None:
        self._inputs, self._results, self._outputs = list(program.inputs), list(program.results), list(program.outputs)
        self._arena_bytes, self._deferrable = program.arena_bytes, program.deferrable
        self._host_steps, self._labels = dict(program.host_steps), [command.label for command in program.commands]
        self._jumps = {i: each.operands for i, each in enumerate(program.commands) if each.opcode >= Opcode.JUMP}
        self._constants, constants_address = memory.fresh(len(program.constants))
        self._constants[:] = np.frombuffer(program.constants, np.uint8)
        self._link(program)
        packers = [
            (shared_packer((type(self), each), partial(type(self), each)), sources)
            for each, sources in program.prepacks
        ]
        self._weights = PackedWeights(packers)
        self._tables = SlotTables(program, constants_address, self._weights)
        self._first_result = Slot.INPUTS + len(program.inputs)
        self._numbers: Sequence[int] = ()
        """Those that fill the program's holes."""
        if program.sizes is None:
            self._place(self._operands)
            contexts.register(self, program.arena_bytes)
        else:
            self._evaluate = evaluator(program.sizes)
            self._sized = [[i for i, x in enumerate(each) if symbolic_in(x, Hole)] for each in self._signature()]

    def _signature(self) -> tuple[list[Any], ...]:
        return list(self._inputs), list(self._results), list(self._outputs)

    def _link(self, program: Program) -> None:
        """Lay out the commands' operands as words, and note which of them are holes."""
        self._functions = [load(kernel) for kernel in program.kernels]
        words, commands, holes = list[int](), list[tuple[int, int]](), list[tuple[int, int]]()
        for command in program.commands:
            commands.append((command.opcode, 8 * len(words)))
            for slot, offset in command.operands:
                if isinstance(offset, Hole):
                    holes.append((len(words) + 1, offset.position))
                    words += slot, 0
                else:
                    words += (0, self._functions[offset].address) if slot == KERNEL_SLOT else (slot, offset)
        self._operands, self._count = np.array(words, np.int64), len(commands)
        self._commands, self._holes = (np.array(pairs, np.int64).reshape(-1, 2) for pairs in (commands, holes))

    def _place(self, operands: Array) -> None:
        """Make the table that the pool's driver reads: for each command, its opcode and the address of its operands."""
        self._operands, self._table = operands, self._commands + np.array([0, memory.address_of(operands)])
        self._table_address = memory.address_of(self._table)

    def admits(self, values: Values) -> bool:
        return self._evaluate(values) is not None

    def takes(self, inputs: list[StridedSpec]) -> bool:
        return inputs == self._inputs

    def at(self, values: Values) -> "CpuExecutable":
        if (numbers := self._evaluate(values)) is None:
            raise ValueError(f"The program was not compiled for the sizes {values}.")
        sized, signature, operands = copy(self), self._signature(), self._operands.copy()
        for items, positions in zip(signature, self._sized, strict=True):
            for position in positions:
                items[position] = fill(items[position], numbers)
        sized._inputs, sized._results, sized._outputs = signature
        sized._numbers, sized._arena_bytes = numbers, fill(self._arena_bytes, numbers)
        words, holes = self._holes.T
        operands[words] = np.array(numbers, np.int64)[holes]
        sized._place(operands)
        contexts.register(self, sized._arena_bytes)
        return sized

    def warm(self, inputs: Sequence[Any]) -> None:
        self._weights.bind(inputs)
        contexts.touch(self._arena_bytes)

    def retained(self) -> dict[object, int]:
        return {self: self._constants.size} | {entry: entry.nbytes for entry in self._weights.entries}

    def new_outputs(self) -> list[CpuStorage]:
        return [
            CpuStorage.within(*memory.for_weights(self._results[result]), strided) for result, strided in self._outputs
        ]

    def _prepare(self, inputs: Sequence[Any], reused: Mapping[int, Any]) -> tuple[list[Any], "array[int]", object]:
        """The outputs of one run, its slot table, and what keeps the packed weights in that alive."""
        slots, packed = self._tables.fill(inputs, self._inputs)
        outputs: list[Any] = []
        blocks, first = {}, self._first_result
        for result, strided in self._outputs:
            if reused and (storage := reused.get(len(outputs))) is not None:
                slots[first + result] = storage.address
            else:
                if result not in blocks:
                    blocks[result] = memory.allocate(self._results[result])
                block, address = blocks[result]
                storage, slots[first + result] = CpuStorage.within(block, address, strided), address
            outputs.append(storage)
        return outputs, slots, packed

    def run(self, inputs: Sequence[Any], reused: Mapping[int, Any]) -> list[Any]:
        outputs, slots, _packed = self._prepare(inputs, reused)
        watchers = self._deferrable and self._deferrable.watch(inputs, outputs, reused)
        context = contexts.acquire(self._arena_bytes)
        slots[_ARENA] = context.arena_address
        # The earlier run's deferred launches end when this one starts, and until then need what was held for them.
        _earlier, context.deferred = context.deferred, watchers and (self, slots, watchers)
        try:
            if reused:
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
        pool = borrowed.team or shared_pool()
        return start + pool.run(table, stop - start, slots.buffer_info()[0], context.scratch_address, deferred)

    def _run_on_host(self, number: int, slots: "array[int]") -> None:
        """A host step; or a check that has failed, whose reference raises the error."""
        if (step := self._host_steps.get(number)) is None:
            raise IndexError(f"The check {self._labels[number]} has failed.")
        step = fill(step, self._numbers) if self._numbers else step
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
        _outputs, slots, _packed = self._prepare(inputs, reused)
        context, seconds, number = contexts.acquire(self._arena_bytes), [0.0] * self._count, 0
        slots[_ARENA] = context.arena_address
        on_host = {i for i, step in self._host_steps.items() if self._commands[i, 0] == Opcode.HOST and not step.action}
        while number < self._count:
            if number in self._jumps:  # Made-up inputs might keep a `While` going for ever, so it takes one step.
                distance, (slot, offset) = self._jumps[number]
                taken = self._commands[number, 0] == Opcode.JUMP and slots[slot] + offset > 0
                number += distance.offset if taken else 1
                continue
            start = perf_counter()
            self._launch(number, number + 1, slots, context)
            if number in on_host:
                with suppress(LinAlgError):  # Made-up matrices are singular. Other ranks may not be timing.
                    self._run_on_host(number, slots)
            seconds[number] += perf_counter() - start
            slots[_FAULT] = 0  # Made-up indices may fail their check, which then hands on zeros.
            number += 1
        contexts.release(context)
        return seconds


def _array(address: Address, strided: StridedSpec, slots: "array[int]") -> Array:
    return memory.array_at(slots[address.slot] + address.offset, strided)
