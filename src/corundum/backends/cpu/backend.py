"""The CPU as a device."""

from collections.abc import Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.backends.cpu.runtime.pool import get_num_threads
from corundum.backends.cpu.runtime.program import compile_program
from corundum.backends.cpu.runtime.storage import CpuStorage, unmeasured
from corundum.backends.dsl import llvm
from corundum.backends.dsl.target import Target
from corundum.compiler.backend import Evaluator
from corundum.compiler.blueprint import Blueprint, one_node
from corundum.compiler.control_flow import control_flow_layouts, lower_control_flow
from corundum.compiler.passes.barriers import form_stages
from corundum.compiler.passes.memory import ALIGNMENT
from corundum.compiler.passes.overlap import overlap_collectives
from corundum.compiler.passes.rollback import add_rollbacks
from corundum.compiler.plan import FusionGroup, Instruction, LayoutConstraints, Plan
from corundum.ir.dtypes import Array, float32
from corundum.ir.graph import Node
from corundum.ir.primitive import Kind, Primitive, as_outputs, quiet_context
from corundum.ir.spec import Spec, StridedSpec
from corundum.primitives.control_flow import ControlFlow
from corundum.primitives.shape.views import Transfer

SMALL_ELEMENTS = 1 << 15
SMALL_FLOPS = 1 << 18
"""Below both, NumPy is done before a blueprint has started. Its BLAS also stays on one thread."""
_STAGED_THREADS = 4  # Fewer are kept busy by one launch at a time.

_array_of, _spec_of, _strided_of = map(attrgetter, ("array", "spec", "strided"))


def _is_large(primitive: Primitive, specs: Sequence[Spec]) -> bool:
    return any(spec.size * primitive.slowness >= SMALL_ELEMENTS for spec in specs)


def _in_numpy(primitive: Primitive, inputs: Sequence[CpuStorage], outputs: Sequence[Spec]) -> list[Any]:
    return list(map(unmeasured, primitive.compute(list(map(_array_of, inputs)), outputs), outputs))


def _by_reference(primitive: Primitive, inputs: Sequence[CpuStorage], outputs: Sequence[Spec]) -> list[Any]:
    """`_in_numpy`, less the steps that most small calls do not need: it has one output, and widens no input."""
    arrays, spec = [], outputs[0]
    for storage in inputs:
        arrays.append(storage.memory if storage.writer is None else storage.array)  # noqa: PERF401
    result = quiet_context().run(primitive.reference, *arrays)
    if type(result) is not np.ndarray or result.dtype is not spec.dtype:
        (result,) = quiet_context().run(as_outputs, result, outputs)
    return [unmeasured(result, spec)]


def _small_view(primitive: Primitive, inputs: Sequence[CpuStorage], outputs: Sequence[Spec]) -> list[Any]:
    return [unmeasured(primitive.reference(inputs[0].array), outputs[0], inputs[0].shared)]


def _transferred(_: Primitive, inputs: Sequence[Any], __: Sequence[Spec]) -> list[Any]:
    return [CpuStorage.copy_of(inputs[0].numpy())]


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
        return self.evaluator(primitive, list(map(_spec_of, inputs)), outputs)(primitive, inputs, outputs)

    def evaluator(self, primitive: Primitive, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> Evaluator:
        if type(primitive) is Transfer:
            return _transferred
        if _is_large(primitive, outputs[:1]):
            return self._large_view if primitive.kind is Kind.VIEW else self._by_kernels
        if primitive.kind is Kind.VIEW:
            return _small_view
        if primitive.kind is not Kind.ELEMENTWISE and (
            _is_large(primitive, inputs) or primitive.flops(inputs, outputs) >= SMALL_FLOPS
        ):
            return self._by_kernels
        if len(outputs) > 1 or isinstance(primitive, ControlFlow) or primitive.widens(x.dtype for x in inputs):
            return _in_numpy
        return _by_reference

    def runs_reference(self, primitive: Primitive, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> bool:
        """Whether this eager call is small and on the CPU, so that its primitive's reference does the work."""
        by_reference = _small_view, _in_numpy, _by_reference
        return outputs[0].device == "cpu" and self.evaluator(primitive, inputs, outputs) in by_reference

    def _large_view(self, primitive: Primitive, inputs: Sequence[Any], outputs: Sequence[Spec]) -> list[Any]:
        view = inputs[0].through(primitive, outputs[0])
        return [view] if view else self._by_kernels(primitive, inputs, outputs)

    def _by_kernels(self, primitive: Primitive, inputs: Sequence[Any], outputs: Sequence[Spec]) -> list[Any]:
        blueprint = self._one_node(primitive, tuple(map(_strided_of, inputs)), self.winograd)
        if blueprint is None:
            return _in_numpy(primitive, inputs, outputs)
        for storage in inputs:
            if storage.writer is not None:
                storage.wait()
        return blueprint.run(inputs)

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
