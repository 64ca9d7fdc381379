"""What the passes hand to each other and to a back end."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, IntEnum, auto
from typing import Any, NamedTuple

from corundum.ir.dtypes import Array
from corundum.ir.graph import Node, Value
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Order, Shape, Spec, StridedSpec, Strides, dense_strides
from corundum.primitives.shape.views import View


class Phase(IntEnum):
    PREPARE = auto()  # Depends on stable inputs alone, and runs again only when one of them has changed.
    COMPUTE = auto()  # With the checks, each as early as its operands allow.
    COLLECTIVE = auto()  # What follows from sums over ranks. Those begin as soon as their operands are there.
    COMMIT = auto()  # The only phase that overwrites an input.


class Role(Enum):
    INPUT = auto()
    RESULT = auto()
    CONSTANT = auto()
    PREPACKED = auto()  # Prepared once, and held by the blueprint between runs.
    ARENA = auto()


@dataclass(eq=False)
class Buffer:
    nbytes: int
    role: Role = Role.ARENA
    position: int = 0
    """Which input or result this is; for the other roles, its offset in bytes in the memory of its role."""
    constant: Array | None = None
    frozen: bool = False
    """It follows from stable inputs alone, so whatever a back end makes of it alone is made once."""


class BufferView(NamedTuple):
    """Where a value lies. The offset counts elements."""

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
    """The terms of a primitive's own kernel."""

    inputs: tuple[Order | None, ...]
    """The order to copy each input into first, or None to take it as it lies."""
    outputs: tuple[Order, ...]
    channel: int | None = None
    """If the kernel can go on with elementwise nodes, the one axis that a reduction among those may keep."""


@dataclass(eq=False)
class FusionGroup:
    """Nodes that run as one kernel: at most one `main_op`, which has a kernel of its own, and its epilogue.

    All of them range over `shape`. Reductions share their `axes`, and nothing in the group uses their results unless
    it is `rowwise`: then they run along one short, innermost axis, and nodes may also have the reduced shape.
    """

    nodes: list[Node]
    shape: Shape
    strides: Strides | None
    """How the values of that shape lie in memory, or None if it is all the same to them."""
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
        return list(dict.fromkeys(value for node in self.nodes for value in node.inputs if value not in made))


@dataclass(eq=False)
class Instruction:
    """One kernel launch; or, with no `launch`, a host step that runs the reference of its `primitive`."""

    label: str
    reads: tuple[BufferView, ...]
    writes: tuple[BufferView, ...]
    launch: Any = None
    primitive: Primitive | None = None
    """Also given for a check, whose reference says what was wrong when its kernel has failed."""
    flops: int = 0
    chunks: int = 1
    pointwise: frozenset[BufferView] = frozenset()
    """Reads and writes that may share memory if they lie alike, as each element is read before it is written."""
    phase: Phase = Phase.COMPUTE
    action: Callable[..., None] | None = None
    """What a host step runs in place of the reference. It gets the very memory of the reads, and works in it."""

    @property
    def nbytes(self) -> int:
        """The least memory traffic that it can do with."""
        return sum(min(view.spec.nbytes, view.buffer.nbytes) for view in (*self.reads, *self.writes))

    def may_overwrite(self, old: Buffer, new: BufferView) -> bool:
        """Whether this step works if the place that it writes lies in a buffer that it may read."""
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
    steps: list[Instruction]
    frozen: list[int]
    """The inputs that the prepare phase reads."""
    aliases: dict[int, int]
    """For each input that may be updated in place, the output that replaces it."""
    late: dict[int, StridedSpec]
    """The forms of the outputs with a buffer to themselves, which is first written when nothing can fail any more."""
    nbytes: dict[Role, int]
    """The size of the arena, of what is kept, and of the constants."""
