"""A step made concrete for given shapes, dtypes and device."""

from collections.abc import Container, Iterable, Mapping, Sequence
from statistics import median

import numpy as np

from corundum.compiler.backend import Backend, Executable, Storage
from corundum.compiler.lowering import make_plan
from corundum.compiler.passes.memory import ALIGNMENT
from corundum.compiler.report import KernelTime, Profile, explain
from corundum.ir.dtypes import is_floating
from corundum.ir.graph import Graph, Output
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec, StridedSpec
from corundum.ir.symbolic import Scope
from corundum.locks import lock_for
from corundum.wording import quantity


class Blueprint:
    """An ordered list of kernels, each buffer's layout, and one arena. Machine code is made when it first runs."""

    def __init__(self, graph: Graph, backend: Backend, scope: Scope | None = None) -> None:
        self._backend, self._plan = backend, make_plan(graph, backend, scope)
        self._updates, self._late = self._plan.aliases, self._plan.late
        self._executable: Executable | None = None
        self.aliases = tuple(self._plan.aliases)
        """The inputs that a run updates in place, if they are donated."""

    def load(self) -> Executable:
        """Internal: compile the kernels, unless that has been done."""
        if self._executable is None:
            with lock_for(self):
                self._executable = self._executable or self._load()
        return self._executable

    def _load(self) -> Executable:
        return self._backend.load(self._plan)

    @property
    def is_loaded(self) -> bool:
        """Internal: whether `load` has nothing to compile."""
        return self._executable is not None

    def retained(self) -> Mapping[object, int]:
        """Internal: as `Executable.retained`."""
        return {self: self._plan.constant_bytes} if self._executable is None else self._executable.retained()

    @property
    def outputs(self) -> tuple[Spec, ...]:
        """Internal: the spec of each result."""
        return tuple(view.spec for view in self._plan.outputs)

    @property
    def kernels(self) -> int:
        """How many kernels each run launches. Those of a loop's body count once."""
        return sum(each.launch is not None for each in self._plan.instructions)

    @property
    def host_steps(self) -> tuple[str, ...]:
        """The primitives that run in NumPy, for want of a kernel."""
        return tuple(each.label for each in self._plan.listing if each.is_host_step)

    @property
    def flops(self) -> int:
        """Arithmetic operations in one run, by the textbook methods."""
        return sum(each.flops * each.repeats for each in self._plan.instructions)

    @property
    def bytes_moved(self) -> int:
        """What the kernels of one run read and write."""
        return sum(each.nbytes * each.repeats for each in self._plan.instructions)

    @property
    def arena_bytes(self) -> int:
        """The memory for everything between the inputs and the results."""
        return self._plan.arena_bytes

    def run(
        self, inputs: Sequence[Storage], donated: Container[int] = (), spare: Iterable[tuple[int, Storage]] = ()
    ) -> list[Storage]:
        """Internal: one storage per output. The inputs must have the specs and strides that were traced.

        Those in `donated` may be overwritten. So may the `spare` storage offered for an output, unless the run fails.
        """
        reused = {}  # By plain loops, as a comprehension costs a call even when it is empty.
        for number, output in self._updates.items() if donated else ():
            if number in donated:
                reused[output] = inputs[number]
        for output, storage in spare:
            if storage.strided == self._late.get(output):
                reused[output] = storage  # noqa: PERF403
        return (self._executable or self.load()).run(inputs, reused)

    def explain(self) -> str:
        """Print each kernel with what was fused into it and the layouts that it writes, and return the text."""
        text = explain(self._plan)
        print(text)
        return text

    def profile(self, runs: int = 10) -> Profile:
        """Print and return each kernel's median time and GFLOP/s, on made-up inputs: no tensor is touched."""
        if runs < 1:
            raise ValueError(f"A profile needs at least one run, not {runs}.")
        inputs = [self._made_up(strided) for strided in self._plan.inputs]
        reused = {output: inputs[number] for number, output in self._plan.aliases.items()}
        times = [self.load().time_instructions(inputs, reused) for _ in range(runs + 1)][1:]
        rows = zip(self._plan.instructions, map(median, zip(*times, strict=True)), strict=True)
        profile = Profile(
            KernelTime(x.label, str(x.writes[0].spec), seconds, x.flops * x.repeats, x.nbytes * x.repeats)
            for x, seconds in rows
            if not x.control
        )
        print(profile)
        return profile

    def _made_up(self, strided: StridedSpec) -> Storage:
        (shape, dtype, _), strides = strided
        reaches = [max(length - 1, 0) * step for length, step in zip(shape, strides, strict=True)]
        memory = np.full(sum(map(abs, reaches)) + 1 + ALIGNMENT, 0.01 if is_floating(dtype) else 0, dtype)
        memory = memory[-memory.ctypes.data % ALIGNMENT // dtype.itemsize :]  # As a tensor's would be.
        start = -sum(reach for reach in reaches if reach < 0)
        array = np.ndarray(shape, dtype, memory, start * dtype.itemsize, [step * dtype.itemsize for step in strides])
        return self._backend.from_numpy(array, share=True)

    def __repr__(self) -> str:
        return (
            f"<Blueprint of {quantity(self.kernels, 'kernel')}, {self.flops:,} FLOPs, arena {self.arena_bytes:,} bytes>"
        )


def one_node(primitive: Primitive, strided_specs: Sequence[StridedSpec], backend: Backend) -> Blueprint:
    """What an eager call runs."""
    graph = Graph()
    graph.outputs = [
        Output(value) for value in graph.add_node(primitive, [graph.add_input(strided) for strided in strided_specs])
    ]
    return Blueprint(graph, backend)
