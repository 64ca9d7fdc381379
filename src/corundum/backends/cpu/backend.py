"""The CPU as a device."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from operator import attrgetter
from typing import Any

from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.backends.cpu.runtime.pool import get_num_threads
from corundum.backends.cpu.runtime.program import compile_program
from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.backends.dsl import llvm
from corundum.backends.dsl.target import Target
from corundum.compiler.blueprint import Blueprint, one_node
from corundum.compiler.control_flow import control_flow_layouts, lower_control_flow
from corundum.compiler.passes.barriers import form_stages
from corundum.compiler.passes.memory import ALIGNMENT
from corundum.compiler.passes.overlap import overlap_collectives
from corundum.compiler.passes.rollback import add_rollbacks
from corundum.compiler.plan import FusionGroup, Instruction, LayoutConstraints, Plan
from corundum.ir.dtypes import Array, float32
from corundum.ir.graph import Node
from corundum.ir.primitive import Kind, Primitive
from corundum.ir.spec import Spec, StridedSpec
from corundum.primitives.control_flow import ControlFlow
from corundum.primitives.shape.views import Transfer

SMALL_ELEMENTS = 1 << 15
SMALL_FLOPS = 1 << 18
"""Below both, NumPy is done before a blueprint has started. Its BLAS also stays on one thread."""
_STAGED_THREADS = 4  # Fewer are kept busy by one launch at a time.

# Every eager call uses these. Looking up an enum's member, or a comprehension, takes as long as a small sum does.
_VIEW, _ELEMENTWISE = Kind.VIEW, Kind.ELEMENTWISE
_array_of, _strided_of = attrgetter("array"), attrgetter("strided")


def _is_laborious(primitive: Primitive, inputs: Sequence[CpuStorage], outputs: Sequence[Spec]) -> bool:
    """Whether small results take much reading or arithmetic."""
    specs = []
    for storage in inputs:
        if prod(storage.spec.shape) * primitive.slowness >= SMALL_ELEMENTS:
            return True
        specs.append(storage.spec)
    return primitive.flops(specs, outputs) >= SMALL_FLOPS


def _kernels() -> Any:
    """The generators load with the first plan, to keep `import corundum` quick."""
    from corundum.backends.cpu import kernels  # noqa: PLC0415

    return kernels


class CpuBackend:
    """Fulfils `Backend`. The target is this machine, unless a test asks for another's microkernels."""

    device, alignment, symbolic = "cpu", ALIGNMENT, True

    def __init__(self, target: Target | None = None) -> None:
        self._target, self.winograd = target, True
        self._one_node = lru_cache(1024)(self._plan_one_node)

    @property
    def target(self) -> Target:
        return self._target or llvm.host()

    @property
    def microkernel(self) -> str:
        shape = _kernels().Microkernel.for_columns(self.target, float32, 768)
        return f"{shape.rows} x {shape.columns} float32"

    def from_numpy(self, array: Array, *, share: bool = False) -> CpuStorage:
        return CpuStorage.sharing(array) if share else CpuStorage.copy_of(array)

    def evaluate(self, primitive: Primitive, inputs: Sequence[Any], outputs: Sequence[Spec]) -> list[Any]:
        large = prod(outputs[0].shape) * primitive.slowness >= SMALL_ELEMENTS
        if primitive.kind is _VIEW:
            if type(primitive) is Transfer:
                return [self.from_numpy(inputs[0].numpy())]
            if not large:
                return [CpuStorage.of(primitive.reference(inputs[0].array), outputs[0], inputs[0].shared)]
            if view := inputs[0].through(primitive, outputs[0]):
                return [view]
        if large or (primitive.kind is not _ELEMENTWISE and _is_laborious(primitive, inputs, outputs)):
            blueprint = self._one_node(primitive, tuple(map(_strided_of, inputs)), self.winograd)
            if blueprint:
                for storage in inputs:
                    if storage.writer is not None:
                        storage.wait()
                return blueprint.run(inputs)
        return list(map(CpuStorage.of, primitive.compute(list(map(_array_of, inputs)), outputs), outputs))

    def _plan_one_node(self, primitive: Primitive, strided_specs: tuple[StridedSpec, ...], _: bool) -> Blueprint | None:
        """None if NumPy would have to do the work anyway."""
        blueprint = one_node(primitive, strided_specs, self)
        return None if blueprint.host_steps else blueprint

    def decomposes(self, primitive: Primitive) -> bool:
        return False

    def layouts(self, node: Node, inputs: Sequence[StridedSpec]) -> LayoutConstraints | None:
        if isinstance(node.primitive, ControlFlow):
            return control_flow_layouts(node)
        return _kernels().layouts(node, inputs)  # type: ignore[no-any-return]

    def lower(self, group: FusionGroup) -> list[Instruction]:
        if group.main_op and isinstance(group.main_op.primitive, ControlFlow):
            return lower_control_flow(group, self)
        return _kernels().lower(group, self.target, self.winograd, get_num_threads())  # type: ignore[no-any-return]

    def arrange(self, instructions: list[Instruction]) -> list[Instruction]:
        instructions, threads = add_rollbacks(overlap_collectives(instructions)), get_num_threads()
        return form_stages(instructions, 4 * threads) if threads >= _STAGED_THREADS else instructions

    def load(self, plan: Plan) -> CpuExecutable:
        return CpuExecutable(compile_program(plan, self.target))
