"""Plans as tables in a library's image, and the code that expands one into what the pool's driver reads.

A symbolic model has a hundred plans, so they are stored tightly. A command is a list of variable-length integers, and
plans share equal commands. An operand is a slot, a constant and a position among the plan's *numbers*, which generated
code computes from the lengths. The first number is zero.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from corundum.backends.common.buffer_views import round_up
from corundum.backends.cpu.runtime.functions import ObjectCode
from corundum.backends.cpu.runtime.program import KERNEL_SLOT, Command, assemble, codes_of
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.backends.cpu.runtime.workers import COMMAND_WORDS, Opcode
from corundum.backends.dsl.kernel import Code, Kernel, Variable
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.target import Target
from corundum.backends.dsl.value import Register
from corundum.compiler.passes.memory import ALIGNMENT
from corundum.compiler.plan import Address, Role, Slot
from corundum.ir.dtypes import DType, int32, int64, uint8
from corundum.ir.symbolic import Symbolic
from corundum.native.coverage import Variant
from corundum.native.linker import Image, address, compile_functions, compile_kernels
from corundum.native.sizes import emit_sizes
from corundum.native.weights import Block, WeightsFile
from corundum.primitives.checks import Assert
from corundum.primitives.shape.indexing import CheckIndices


class LibrarySlot(IntEnum):
    """These follow `Slot.ARENA`, and after the inputs come the slots of loops and branches."""

    WEIGHTS, IMAGE, NUMBERS, RESULTS, INPUTS = range(Slot.ARENA + 1, Slot.ARENA + 6)


class PlanWord(IntEnum):
    """The record of a plan. All but the count are offsets in the image."""

    SIZES, COUNT, COMMANDS = range(3)


class Number(IntEnum):
    """Each output then has its offset among the results, its rank, and its shape in as many numbers as any needs."""

    ZERO, ARENA_BYTES, RESULT_BYTES, OUTPUTS = range(4)


class Table(NamedTuple):
    """The plans for one target."""

    plans: int
    """The offset of their records."""
    length: int
    blocks: Sequence[Block]
    """What they read of the weights' file."""


class Tables:
    def __init__(self, image: Image, weights: WeightsFile, inputs: int, ranks: Sequence[int]) -> None:
        """`ranks` has the highest of each output."""
        self._image, self._weights, self._inputs, self._ranks = image, weights, inputs, ranks
        self.output_numbers = [Number.OUTPUTS + 2 * i + sum(ranks[:i]) for i in range(len(ranks))]
        """Where those of each output begin."""
        self.most_numbers = self.most_slots = self.most_commands = self.most_operands = 0

    def add(self, variants: Sequence[Variant], target: Target) -> Table:
        codes = list(dict.fromkeys(code for each in variants for code in codes_of(replace(each.plan, prepacks=[]))))
        objects = {code: ObjectCode("", x) for code, x in zip(codes, compile_kernels(codes, target), strict=True)}
        blocks: set[Block] = set()
        encoded = [self._encode(variant, target, objects, blocks) for variant in variants]
        emitters = (
            partial(emit_sizes, conditions=variant.conditions, numbers=numbers)
            for variant, (_, numbers) in zip(variants, encoded, strict=True)
        )
        records = []
        for (commands, _), code in zip(encoded, compile_functions(emitters, self._image.target), strict=True):
            listed = self._image.put(np.array(commands, "<i4").tobytes(), int32.itemsize)
            records += [self._image.link(code).offset, len(commands), listed]
        return Table(self._image.words(records), len(variants), sorted(blocks))

    def _encode(
        self, variant: Variant, target: Target, objects: Mapping[Code, ObjectCode], blocks: set[Block]
    ) -> tuple[list[int], list[tuple[Any, DType]]]:
        """The offsets of the commands, and the numbers. What they read of the file is added to `blocks`."""
        plan, image = variant.plan, self._image
        program = assemble(replace(plan, prepacks=[]), target, objects)
        starts = [0]
        for nbytes in program.results:
            starts.append(starts[-1] + round_up(nbytes, ALIGNMENT))
        fixed = [0, program.arena_bytes, starts[-1]]
        for (result, (spec, _)), rank in zip(program.outputs, self._ranks, strict=True):
            fixed += [starts[result], spec.ndim, *spec.shape, *[0] * (rank - spec.ndim)]
        numbers: list[tuple[Any, DType]] = [(number, int64) for number in fixed]

        def in_file(block: Block) -> Address:
            blocks.add(block)
            return Address(LibrarySlot.WEIGHTS, block.offset)

        # Where the memory behind each of the program's slots is in a library.
        bases = {int(slot): Address(slot, 0) for slot in (Slot.ZERO, Slot.ARENA)}
        bases[Slot.CONSTANTS] = in_file(self._weights.add(np.frombuffer(program.constants, uint8)))
        sources: list[Any] = [*range(self._inputs), *variant.trace.captured]
        used = {operand.slot for command in program.commands for operand in command.operands}
        for slot, (source, (spec, _)) in enumerate(zip(sources, plan.inputs, strict=True), Slot.INPUTS):
            if isinstance(source, Symbolic):
                bases[slot] = Address(LibrarySlot.NUMBERS, int64.itemsize * len(numbers))
                numbers.append((source, spec.dtype))
            elif not isinstance(source, CpuStorage):
                bases[slot] = Address(LibrarySlot.INPUTS + source, 0)
            elif slot in used:
                bases[slot] = in_file(self._weights.add_weight(source))
        for slot, start in enumerate(starts[:-1], Slot.INPUTS + len(sources)):
            bases[slot] = Address(LibrarySlot.RESULTS, start)
        for part, positions in plan.prepacks:
            packed = self._weights.add_packed(part, [sources[position] for position in positions], target)
            bases |= {plan.address_of(view).slot: in_file(x) for view, x in zip(part.outputs, packed, strict=True)}
        variables = [slot for buffer, (slot, _) in plan.addresses.items() if buffer.role is Role.INDIRECT]
        bases |= {slot: Address(own, 0) for own, slot in enumerate(variables, LibrarySlot.INPUTS + self._inputs)}

        positions_of: dict[int, int] = {}

        def operand(slot: int, offset: int) -> tuple[int, int, int]:
            if slot == KERNEL_SLOT:
                return LibrarySlot.IMAGE, image.link(program.kernels[offset].code).offset, Number.ZERO
            own, base = bases[slot]
            constant, number = (0, base + offset) if isinstance(base, Symbolic) else (base, offset)
            if not isinstance(number, Symbolic):
                return own, constant + number, Number.ZERO
            if positions_of.setdefault(id(number), len(numbers)) == len(numbers):
                numbers.append((number, int64))
            return own, constant, positions_of[id(number)]

        commands, checks = [], dict(program.host_steps)
        for position, command in enumerate(program.commands):
            opcode, operands = _without_python(command, bases)
            message = image.text(_failure(checks[position].primitive)) if position in checks else 0
            words = [message, opcode, len(operands), *(word for each in operands for word in operand(*each))]
            commands.append(image.put(_packed(words)))
        self.most_numbers = max(self.most_numbers, len(numbers))
        self.most_slots = max(self.most_slots, LibrarySlot.INPUTS + self._inputs + len(variables))
        self.most_commands = max(self.most_commands, len(commands))
        self.most_operands = max(self.most_operands, sum(len(command.operands) for command in program.commands))
        return commands, numbers


def _without_python(command: Command, bases: Mapping[int, Address]) -> tuple[Opcode, Sequence[Address]]:
    """The opcode and the operands. A slot that is set has its number in the library."""
    opcode, _, (first, *rest) = command
    if opcode in (Opcode.MOVE, Opcode.LOAD):
        return opcode, [Address(Slot.ZERO, bases[first.offset].slot), *rest]
    if opcode == Opcode.REPEAT:  # A C program's signals need no pause.
        return Opcode.JUMP, [first, Address(Slot.ZERO, 1)]
    return opcode, command.operands


def _failure(check: Any) -> str:
    if isinstance(check, Assert):
        return check.problem
    if isinstance(check, CheckIndices):
        if isinstance(check.length, Symbolic):
            return "An index is out of range for its axis."
        kind = "{} classes" if check.labels else "a table of {} embeddings" if check.table else "an axis of length {}"
        return f"An index is out of range for {kind.format(check.length)}."
    return f"An input holds a value that the model does not take: {check.name} has failed."


def _packed(numbers: Iterable[int]) -> bytes:
    """Signed LEB128."""
    data = bytearray()
    for number in numbers:
        while not -64 <= number < 64:
            data.append(number & 127 | 128)
            number >>= 7
        data.append(number & 127)
    return bytes(data)


def _unpack(k: Kernel, cursor: Variable) -> Register:
    number, shift = k.variable(0), k.variable(0)
    with k.repeat() as loop:
        byte = Pointer.at(cursor.value, uint8).load().astype(int64)
        cursor.value += 1
        number.value += (byte < 128).select(byte - (byte & 64) * 2, byte - 128) << shift.value
        loop.until(byte < 128)
        shift.value += 7
    return number.value


def _command(k: Kernel, plan: Pointer, number: Register) -> Variable:
    offset = Pointer.at(address(k, plan.load(int(PlanWord.COMMANDS))), int32).load(number)
    return k.variable(address(k, offset.astype(int64)))


def failure_of(k: Kernel, plan: Pointer, number: Register) -> Register:
    """The address of the text that says why a command has stopped the run."""
    return address(k, _unpack(k, _command(k, plan, number)))


def expand(k: Kernel, plan: Pointer, numbers: Pointer, commands: Pointer, operands: Pointer) -> None:
    written = k.variable(0)
    with k.loop(plan.load(int(PlanWord.COUNT))) as number:
        cursor = _command(k, plan, number)
        _, opcode, count = (_unpack(k, cursor) for _ in range(3))
        commands.store(number * COMMAND_WORDS, opcode)
        commands.store(number * COMMAND_WORDS + 1, (operands + written.value).address)
        with k.loop(count):
            slot, constant, position = (_unpack(k, cursor) for _ in range(3))
            operands.store(written.value, slot)
            operands.store(written.value + 1, constant + numbers.load(position))
            written.value += 2
