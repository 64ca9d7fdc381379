"""A compiled step as plain data: object code, a table of commands, sizes and constants.

It holds no address, closure or tensor. So threads share it, and another process can read it from bytes and run it.
"""

import hashlib
import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from corundum.backends.common.disk_cache import name_of
from corundum.backends.cpu.runtime.deferred import Deferrable
from corundum.backends.cpu.runtime.functions import ObjectCode, functions_of
from corundum.backends.cpu.runtime.pool import get_num_threads
from corundum.backends.cpu.runtime.workers import Opcode
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Code
from corundum.backends.dsl.target import Target
from corundum.collector import gc_paused
from corundum.compiler.plan import Address, BufferView, Instruction, Jump, Load, Move, Plan, Repeat, Role, Slot
from corundum.ir.dtypes import as_dtype
from corundum.ir.errors import FormatError
from corundum.ir.spec import Spec, StridedSpec
from corundum.ir.symbolic.evaluation import Hole, lift, source_of

KERNEL_SLOT = -1
"""In place of a slot: the offset is an index into `Program.kernels`, and loading replaces it by that code's address."""

_CHECKSUM_BYTES = 32


class Command(NamedTuple):
    opcode: Opcode
    label: str
    operands: tuple[Address, ...] = ()
    """Each is `slots[slot] + offset`. Slot 0 holds zero, which makes an operand a plain number."""


class HostStep(NamedTuple):
    """What Python does for a command: all of a host step, or the raising of a failed check's error."""

    primitive: Any
    action: Any
    reads: tuple[tuple[Address, StridedSpec], ...]
    writes: tuple[tuple[Address, StridedSpec], ...]


@dataclass(frozen=True)
class Program:
    machine: str
    """A hash of the release, LLVM's version and the CPU's features that the code is for."""
    kernels: tuple[ObjectCode, ...]
    commands: tuple[Command, ...]
    constants: bytes
    arena_bytes: int
    inputs: tuple[StridedSpec, ...]
    frozen: tuple[int, ...]
    """The inputs that seldom change. They include all that are packed."""
    results: tuple[int, ...]
    """The size of each buffer that a run returns."""
    outputs: tuple[tuple[int, StridedSpec], ...]
    """Each output's result, and how it is laid out there."""
    aliases: tuple[tuple[int, int], ...]
    """Pairs of an input and an output that may be written over it."""
    deferrable: Deferrable | None
    prepacks: tuple[tuple["Program", tuple[int, ...]], ...]
    """How the packed weights are made: each a program, and the inputs that it reads. Their slots come next."""
    variables: int
    """How many slots come after those, for loops and branches to set."""
    sizes: str | None = None
    """With symbolic sizes, the source of the function that gives the numbers for the holes in the other fields."""
    host_steps: tuple[tuple[int, HostStep], ...] = field(default=(), repr=False)
    """By the number of their command. These alone are Python's objects, and `to_bytes` leaves them out."""

    def to_bytes(self) -> bytes:
        payload = json.dumps(_encoded(self)).encode()
        return hashlib.sha256(payload).digest() + payload

    @staticmethod
    def from_bytes(data: bytes) -> "Program":
        """The bytes hold machine code, so run the result only if they come from where a library might."""
        checksum, payload = data[:_CHECKSUM_BYTES], data[_CHECKSUM_BYTES:]
        if checksum != hashlib.sha256(payload).digest():
            raise FormatError("These bytes are not a program, or are damaged: their checksum does not match.")
        encoded = json.loads(payload)
        if encoded["Program"][0] != _machine(llvm.host()):
            raise FormatError("This program was compiled by another release of corundum, or for another CPU.")
        return _decoded(encoded)  # type: ignore[no-any-return]


def _machine(target: Target) -> str:
    return name_of("cpu", str(target))


def codes_of(plan: Plan) -> list[Code]:
    """Its kernels, and the routines that they call."""
    launches = [each.launch for each in plan.listing if each.launch]
    routines = (x for launch in launches for x in launch.flat() if not isinstance(x, BufferView | int))
    return list(dict.fromkeys([*(launch.entry for launch in launches), *routines]))


def compile_program(plan: Plan, target: Target) -> Program:
    codes = codes_of(plan)
    functions = functions_of(codes, target, get_num_threads())
    return assemble(plan, target, {code: each.source for code, each in zip(codes, functions, strict=True)})


@gc_paused()
def assemble(plan: Plan, target: Target, objects: Mapping[Code, ObjectCode]) -> Program:
    """`objects` has the machine code for all of `codes_of(plan)`."""
    kernels: dict[Code, int] = {}

    def operand(argument: BufferView | int | Code) -> Address:
        if isinstance(argument, BufferView):
            return plan.address_of(argument)
        if isinstance(argument, int):
            return Address(Slot.ZERO, argument)
        return Address(KERNEL_SLOT, kernels.setdefault(argument, len(kernels)))

    numbers = {instruction: number for number, instruction in enumerate(plan.instructions)}

    def control(instruction: Instruction) -> tuple[Opcode, int, Address]:
        slot, offset = plan.address_of(instruction.reads[0]) if instruction.reads else Address(Slot.ZERO, 0)
        match instruction.control:
            case Move(added):
                return Opcode.MOVE, plan.address_of(instruction.writes[0]).slot, Address(slot, offset + added)
            case Load():
                return Opcode.LOAD, plan.address_of(instruction.writes[0]).slot, Address(slot, offset)
            case Jump(Instruction() as target, added):
                opcode = Opcode.REPEAT if isinstance(instruction.control, Repeat) else Opcode.JUMP
                return opcode, numbers[target] - numbers[instruction], Address(slot, added)
        return Opcode.JUMP, 1, Address(Slot.ZERO, 0)  # A label.

    def command(instruction: Instruction) -> Command:
        if instruction.control:
            opcode, number, address = control(instruction)
            return Command(opcode, instruction.label, (operand(int(number)), address))
        if (launch := instruction.launch) is None:
            return Command(Opcode.HOST, instruction.label)
        arguments = launch.entry, instruction.chunks, launch.rounds, *launch.flat()
        return Command(
            Opcode.ALONGSIDE if instruction.alongside else Opcode.LAUNCH,
            instruction.label,
            tuple(map(operand, arguments)),
        )

    def host_step(instruction: Instruction) -> HostStep:
        sides = instruction.reads, instruction.writes
        reads, writes = (tuple((plan.address_of(view), view.strided) for view in views) for views in sides)
        return HostStep(instruction.primitive, instruction.action, reads, writes)

    commands, results = tuple(map(command, plan.instructions)), plan.results
    program = Program(
        machine=_machine(target),
        kernels=tuple(objects[code] for code in kernels),
        commands=commands,
        constants=plan.constants().tobytes(),
        arena_bytes=plan.arena_bytes,
        inputs=tuple(plan.inputs),
        frozen=tuple(
            slot - Slot.INPUTS for x, (slot, _) in plan.addresses.items() if x.role is Role.INPUT and x.frozen
        ),
        results=tuple(buffer.nbytes for buffer in results),
        outputs=tuple((results[view.buffer], view.strided) for view in plan.outputs),
        aliases=tuple(plan.aliases.items()),
        deferrable=Deferrable.of(plan),
        prepacks=tuple((assemble(each.plan, target, objects), each.sources) for each in plan.prepacks),
        variables=sum(buffer.role is Role.INDIRECT for buffer in plan.addresses),
        host_steps=tuple((number, host_step(each)) for number, each in enumerate(plan.instructions) if each.primitive),
    )
    if plan.scope is None:
        return program
    program, sizes = lift(program)
    return replace(program, sizes=source_of(plan.scope, sizes))


_RECORDS: dict[str, Any] = {
    kind.__name__: kind for kind in (Address, Command, Deferrable, Hole, ObjectCode, Program, StridedSpec)
}


def _encoded(item: Any) -> Any:
    """For JSON. A record becomes an object whose one key is its type."""
    if isinstance(item, Program):
        if names := sorted({command.label for command in item.commands if command.opcode == Opcode.HOST}):
            raise ValueError(f"A program with host steps needs Python's objects, and this one has {', '.join(names)}.")
        return {"Program": [_encoded(getattr(item, each.name)) for each in fields(item) if each.name != "host_steps"]}
    if isinstance(item, Spec):
        return {"Spec": [_encoded(item.shape), item.dtype.name]}
    if isinstance(item, bytes):
        return {"bytes": b64encode(item).decode()}
    if isinstance(item, tuple):
        parts = list(map(_encoded, item))
        return parts if type(item) is tuple else {type(item).__name__: parts}
    return item


def _decoded(item: Any) -> Any:
    match item:
        case {"Spec": [shape, dtype]}:
            return Spec(_decoded(shape), as_dtype(dtype))
        case {"bytes": text}:
            return b64decode(text)
        case dict():
            ((kind, parts),) = item.items()
            return _RECORDS[kind](*map(_decoded, parts))
        case list():
            return tuple(map(_decoded, item))
    return item
