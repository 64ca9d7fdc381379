"""A GPU as a device."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from corundum.backends import cuda
from corundum.backends.cuda import kernels
from corundum.backends.cuda.kernels.multi_tensor import merge_launches
from corundum.backends.cuda.runtime.device import Device
from corundum.backends.cuda.runtime.executable import CudaExecutable
from corundum.backends.cuda.runtime.memory import ALIGNMENT
from corundum.backends.cuda.runtime.storage import CudaStorage
from corundum.compiler.blueprint import Blueprint, one_node
from corundum.compiler.plan import FusionGroup, Instruction, LayoutConstraints, Plan
from corundum.ir.dtypes import Array
from corundum.ir.graph import Node
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec, StridedSpec
from corundum.primitives.shape.views import Transfer, View


class CudaBackend:
    """Fulfils `Backend`."""

    alignment, symbolic = ALIGNMENT, False

    def __init__(self, index: int) -> None:
        self.gpu = Device(index)
        self.device = self.gpu.label
        self._one_node = lru_cache(1024)(self._plan_one_node)

    def from_numpy(self, array: Array, *, share: bool = False) -> CudaStorage:
        """A GPU cannot share the array's memory, so with `share` the copy has its very strides."""
        return CudaStorage.mirroring(self.gpu, array) if share else CudaStorage.copy_of(self.gpu, array)

    def borrow(self, handle: Array) -> CudaStorage:
        return CudaStorage.borrowing(self.gpu, handle)

    def evaluate(self, primitive: Primitive, inputs: Sequence[Any], outputs: Sequence[Spec]) -> list[Any]:
        for storage in inputs:
            storage.wait()
        if isinstance(primitive, Transfer):
            return [self.from_numpy(inputs[0].numpy())]
        if isinstance(primitive, View) and (view := inputs[0].through(primitive, outputs[0])):
            return [view]
        return self._one_node(primitive, tuple([storage.strided for storage in inputs]), cuda.is_tf32_enabled()).run(
            inputs
        )

    def _plan_one_node(self, primitive: Primitive, strided_specs: tuple[StridedSpec, ...], _: object) -> Blueprint:
        return one_node(primitive, strided_specs, self)

    def decomposes(self, primitive: Primitive) -> bool:
        return hasattr(primitive, "decompose") and not kernels.has_kernel(primitive)

    def layouts(self, node: Node, inputs: Sequence[StridedSpec]) -> LayoutConstraints | None:
        return kernels.layouts(node, inputs)

    def lower(self, group: FusionGroup) -> list[Instruction]:
        return kernels.lower(group, self.gpu, cuda.is_tf32_enabled())

    def arrange(self, instructions: list[Instruction]) -> list[Instruction]:
        return merge_launches(instructions)

    def load(self, plan: Plan) -> CudaExecutable:
        return CudaExecutable(plan, self.gpu)
