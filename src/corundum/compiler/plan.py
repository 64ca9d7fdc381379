"""What the passes hand to each other and to a back end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from corundum.ir.dtypes import Array
from corundum.ir.graph import Node, Value
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Order, Shape, Spec, StridedSpec, Strides, dense_strides
from corundum.ir.symbolic import Scope, is_symbolic, upper_bound
from corundum.primitives.shape.views import View


class Phase(IntEnum):
    PREPARE = auto()  # Depends on frozen inputs alone, and runs again only when one of them has changed.
    COMPUTE = auto()  # With the checks, each as early as its operands allow.
    COLLECTIVE = auto()  # What follows from all-reduces. Those begin as soon as their operands are there.
    COMMIT = auto()  # The only phase that overwrites an input.


class Role(Enum):
    INPUT = auto()
    RESULT = auto()
    CONSTANT = auto()
    PREPACKED = auto()  # Made in the prepare phase, and held by the weight cache between runs.
    ARENA = auto()
    INDIRECT = auto()  # Wherever a slot of its own points, which a loop or a branch sets.


@dataclass(eq=False)
class Buffer:
    nbytes: int
    role: Role = Role.ARENA
    position: int = 0
    """Which input this is, or its offset in the arena in bytes."""
    constant: Array | None = None
    frozen: bool = False
    """It follows from frozen inputs alone, so whatever a back end makes of it alone is made once."""


class Slot(IntEnum):
    """A run's slot table holds the numbers that may differ between runs. These are its first entries."""

    ZERO = 0
    FAULT = 1  # The flag that a failing check sets.
    ARENA = 2
    CONSTANTS = 3
    INPUTS = 4  # The first input. The results follow the inputs, and then come packed weights and indirect buffers.


class Address(NamedTuple):
    """`slots[slot] + offset`, so that no machine code depends on where memory is."""

    slot: int
    offset: int


class BufferView(NamedTuple):
    """A value's elements within a buffer. The offset counts elements."""

    buffer: Buffer
    spec: Spec
    strides: Strides
    offset: int = 0

    @classmethod
    def new(cls, spec: Spec, order: Order | None = None) -> "BufferView":
        return cls(Buffer(spec.nbytes), spec, dense_strides(spec.shape, order))

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def strided(self) -> StridedSpec:
        return StridedSpec(self.spec, self.strides)

    def through(self, primitive: View) -> "BufferView":
        view = primitive.view(self.strided)
        assert view is not None, "the layout pass copies whatever cannot be viewed"
        return BufferView(self.buffer, primitive.infer(self.spec), view[0], self.offset + view[1])


class LayoutConstraints(NamedTuple):
    """The layouts that a primitive's own kernel takes and gives."""

    inputs: tuple[Order | None, ...]
    """The order to copy each input into first, or None to take it in any layout."""
    outputs: tuple[Order, ...]
    channel: int | None = None
    """If the kernel takes an epilogue, the one axis that a reduction in it may keep."""


@dataclass(eq=False)
class FusionGroup:
    """Nodes that run as one kernel: at most one `main_op`, which has a kernel of its own, and its epilogue.

    All of them range over `shape`. Reductions share their `axes`, and nothing in the group uses their results unless
    it is `rowwise`: then they run along one short, innermost axis, and nodes may also have the reduced shape.
    """

    nodes: list[Node]
    shape: Shape
    strides: Strides | None
    """The layout of the values of that shape, or None if any will do."""
    main_op: Node | None = None
    layouts: LayoutConstraints | None = None
    axes: tuple[int, ...] | None = None
    rowwise: bool = False
    phase: Phase = Phase.COMPUTE
    stored: list[Value] = field(default_factory=list)
    """The values that are needed outside the group."""
    views: Mapping[Value, BufferView] = field(default_factory=dict)

    @property
    def inputs(self) -> list[Value]:
        """The values that it reads from memory."""
        made = {value for node in self.nodes for value in node.outputs}
        return list({value: None for node in self.nodes for value in node.inputs if value not in made})


@dataclass(frozen=True)
class Move:
    """Set the slot of the buffer that it writes to the address of the one that it reads, if any, plus `offset`."""

    offset: int


@dataclass(frozen=True)
class Load:
    """Set the slot of the buffer that it writes to the bool that it reads."""


@dataclass(frozen=True)
class Jump:
    """Go to `target` if the first slot that it reads, if any, plus `offset` is positive.

    With no target it is a label.
    """

    target: "Instruction | None"
    offset: int = 0


class Repeat(Jump):
    """A jump that is always taken. If its condition fails, Python first handles signals, and zeroes the slot."""


Control: TypeAlias = Move | Load | Jump


class Movable:
    """A launch that can do the same work in other buffers."""

    def with_views(self, renamed: Callable[[BufferView], BufferView]) -> Self:
        raise NotImplementedError


@dataclass(eq=False)
class Instruction:
    """One kernel launch, one `control` command, or else a host step that runs the reference of its `primitive`."""

    label: str
    reads: tuple[BufferView, ...]
    writes: tuple[BufferView, ...]
    launch: Any = None
    primitive: Primitive | None = None
    """Also given for a check, whose reference says what was wrong when its kernel has failed."""
    flops: int = 0
    chunks: int = 1
    pointwise: frozenset[BufferView] = frozenset()
    """Reads and writes that may share memory if their layouts match, as each element is read before it is written."""
    phase: Phase = Phase.COMPUTE
    action: Callable[..., None] | None = None
    """What a host step runs in place of the reference. It gets the very memory of the reads, and works in it."""
    control: Control | None = None
    conditional: bool = False
    """It is in the body of a loop or a branch."""
    repeats: int = 1
    """How often the scans around it run it."""
    alongside: bool = False
    """No barrier parts it from the launch before it."""

    @property
    def is_host_step(self) -> bool:
        return self.launch is None and self.control is None

    @property
    def nbytes(self) -> int:
        """The least memory traffic that it can do with."""
        if self.control:
            return 0
        return sum(
            min(upper_bound(view.spec.nbytes), upper_bound(view.buffer.nbytes)) for view in (*self.reads, *self.writes)
        )

    @property
    def is_symbolic(self) -> bool:
        """Whether what it does depends on a size that is known only at run time."""
        sizes = [view.buffer.nbytes for view in (*self.reads, *self.writes)]
        return is_symbolic((sizes, self.reads, self.writes, self.launch, self.primitive, self.chunks))

    def may_overwrite(self, old: Buffer, new: BufferView) -> bool:
        """Whether this instruction works if the view that it writes is in a buffer that it may read."""
        layout = (new.shape, new.strides, 0, new.spec.dtype.itemsize)
        return new in self.pointwise and all(
            read in self.pointwise and (read.shape, read.strides, read.offset, read.spec.dtype.itemsize) == layout
            for read in self.reads
            if read.buffer is old
        )


@dataclass
class Plan:
    inputs: list[StridedSpec]
    outputs: list[BufferView]
    instructions: list[Instruction]
    """Those of every run."""
    addresses: dict[Buffer, Address]
    arena_bytes: int
    constant_bytes: int
    prepacks: list["Prepack"]
    aliases: dict[int, int] = field(default_factory=dict)
    """For each input that may be updated in place, the output that replaces it."""
    late: dict[int, StridedSpec] = field(default_factory=dict)
    """The outputs with a buffer to themselves, which is first written when nothing can fail any more."""
    scope: Scope | None = None
    """That of its symbolic sizes, if it has any. Any of its numbers may then be one."""

    @property
    def listing(self) -> list[Instruction]:
        """The prepare phase, then the instructions of every run."""
        return [*(each for prepack in self.prepacks for each in prepack.plan.instructions), *self.instructions]

    @property
    def results(self) -> dict[Buffer, int]:
        """The number of each buffer that a run returns. Outputs may share one."""
        return {buffer: number for number, buffer in enumerate(dict.fromkeys(view.buffer for view in self.outputs))}

    def address_of(self, view: BufferView) -> Address:
        slot, offset = self.addresses[view.buffer]
        return Address(slot, offset + view.offset * view.spec.dtype.itemsize)

    def constants(self) -> Array:
        """The bytes that `Slot.CONSTANTS` points to."""
        memory = np.zeros(self.constant_bytes, np.uint8)
        for buffer, (slot, offset) in self.addresses.items():
            if buffer.constant is not None and slot == Slot.CONSTANTS:
                memory[offset:][: buffer.nbytes].data[:] = buffer.constant.tobytes()
        return memory


class Prepack(NamedTuple):
    """A part of the prepare phase, as a plan whose outputs are the packed buffers."""

    plan: Plan
    sources: tuple[int, ...]
    """Its inputs, as positions among those of the whole plan."""
