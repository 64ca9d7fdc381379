"""What the compiler and tensors need of a kind of device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

from corundum.compiler.plan import FusionGroup, Instruction, LayoutConstraints, Plan
from corundum.ir.dtypes import Array
from corundum.ir.graph import Node
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec, StridedSpec
from corundum.ir.symbolic.evaluation import Values

Evaluator: TypeAlias = Callable[[Primitive, Sequence[Any], Sequence[Spec]], list[Any]]
"""As `Backend.evaluate`, for the primitives and the specs that it was chosen for."""


class Storage(Protocol):
    """An array on a device. It is a value: only a run to which it was donated may overwrite it."""

    spec: Spec
    strided: StridedSpec
    version: int
    """No two contents share a version: it changes whenever the storage is overwritten."""
    shared: bool
    """The memory belongs to another library, which may change it at any time."""
    writer: AbstractContextManager[object] | None
    """A lock that is held while a run may be overwriting the memory. It is set before ownership is tested."""

    def numpy(self) -> Array:
        """The contents, read-only. While the result lives, the storage is not `exclusive`."""

    def exclusive(self) -> bool:
        """Whether the memory is dense, ours, and seen by no other storage or array.

        Who else holds this very storage is for the caller to know.
        """

    def wait(self) -> None:
        """Return once no run is overwriting the memory."""

    def evict(self) -> None:
        """Let the system take back the pages, if it can read them again from a file."""


class Executable(Protocol):
    def run(self, inputs: Sequence[Storage], reused: Mapping[int, Storage]) -> list[Storage]:
        """`reused` gives, for some outputs, the storage to overwrite with them. Several threads may run it at once."""

    def at(self, values: Values) -> "Executable":
        """For a plan with symbolic sizes: what runs it for these values of its symbols."""

    def warm(self, inputs: Sequence[Storage]) -> None:
        """Do what only a first run would have to. Of the inputs, it reads the frozen ones."""

    def time_instructions(self, inputs: Sequence[Storage], reused: Mapping[int, Storage]) -> list[float]:
        """Run once, and return the seconds that each instruction took."""

    def retained(self) -> Mapping[object, int]:
        """The bytes that it keeps alive between runs, by their owner, which other executables may share."""


class Backend(Protocol):
    device: str
    """Its name in specs."""
    alignment: int
    """The bytes that its buffers start on."""
    symbolic: bool
    """Whether its plans may have symbolic sizes. Otherwise each shape gets a plan of its own."""

    def from_numpy(self, array: Array, *, share: bool = False) -> Storage:
        """A dense copy of `array` that keeps the order of its axes in memory, or with `share` that very memory."""

    def evaluate(self, primitive: Primitive, inputs: Sequence[Storage], outputs: Sequence[Spec]) -> list[Storage]:
        """Run one primitive now. `outputs` is what its `specs` gave."""

    def decomposes(self, primitive: Primitive) -> bool:
        """Whether this opaque primitive is to become what its `decompose` gives."""

    def layouts(self, node: Node, inputs: Sequence[StridedSpec]) -> LayoutConstraints | None:
        """What this node's own kernel asks for and gives, or None if it has no kernel."""

    def lower(self, group: FusionGroup) -> list[Instruction]:
        """The kernels that compute a group of fused nodes."""

    def arrange(self, instructions: list[Instruction]) -> list[Instruction]:
        """The instructions of every run, reordered or joined within their phases, before memory is laid out."""

    def load(self, plan: Plan) -> Executable: ...
