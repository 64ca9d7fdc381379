"""The kernel that samples by rejection."""

from dataclasses import dataclass

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_ELEMENTS, InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import bool_, float64
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.rejection import Rejection


@dataclass(frozen=True)
class Attempting:
    """A vector makes attempts until its last lane has a sample."""

    primitive: Rejection

    def emit(self, k: Kernel, given: KernelArguments) -> None:
        first = given.chunk * given.piece
        for start, lanes in k.vectors(first, (first + given.piece).minimum(given.count), k.target.lanes(float64)):
            parameter, key = given.parameters.load(start, lanes), k.variable(given.keys.load(start, lanes))
            sample, waiting = k.variable(parameter), k.variable(k.constant(True, bool_, lanes))
            with k.repeat() as loop:
                candidate, rejected, key.value = self.primitive.attempt(key.value, parameter)
                sample.value = waiting.value.select(candidate, sample.value)
                waiting.value &= rejected
                loop.until(~waiting.value.any())
            given.out.store(start, sample.value)


def layouts(_: Rejection, keys: StridedSpec, parameters: StridedSpec) -> LayoutConstraints:
    order = row_major(keys.spec.ndim)
    return LayoutConstraints((order, order), (order,))


def sample(
    steps: InstructionList, primitive: Rejection, chain: CpuFusedOps, keys: BufferView, parameters: BufferView
) -> None:
    (out,), count = chain.written, keys.spec.size
    piece, chunks = cut(count, chunks_for(count, CHUNK_ELEMENTS // 8), steps.target.lanes(float64))
    arguments = {"keys": keys, "parameters": parameters, "out": out, "count": count, "piece": piece}
    steps.launch(chain.label, Attempting(primitive), arguments, chunks, [out])
