"""The kernel that samples by rejection."""

from dataclasses import dataclass

from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import CHUNK_ELEMENTS, InstructionList, chunks_for, cut
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.dtypes import bool_, float64
from corundum.ir.spec import StridedSpec, row_major
from corundum.primitives.rejection import Rejection


@dataclass(frozen=True)
class RejectionSampler:
    """A vector makes attempts until its last lane has a sample."""

    primitive: Rejection

    def emit(self, k: Kernel, args: KernelArguments) -> None:
        first = args.chunk * args.piece
        for start, lanes in k.vectors(first, (first + args.piece).minimum(args.count), k.target.lanes(float64)):
            parameter, key = args.parameters.load(start, lanes), k.variable(args.keys.load(start, lanes))
            sample, waiting = k.variable(parameter), k.variable(k.constant(True, bool_, lanes))
            with k.repeat() as loop:
                candidate, rejected, key.value = self.primitive.attempt(key.value, parameter)
                sample.value = waiting.value.select(candidate, sample.value)
                waiting.value &= rejected
                loop.until(~waiting.value.any())
            args.out.store(start, sample.value)


def layouts(_: Rejection, keys: StridedSpec, parameters: StridedSpec) -> LayoutConstraints:
    order = row_major(keys.spec.ndim)
    return LayoutConstraints((order, order), (order,))


def sample(
    instructions: InstructionList, primitive: Rejection, fused: CpuFusedOps, keys: BufferView, parameters: BufferView
) -> None:
    (out,), count = fused.written, keys.spec.size
    piece, chunks = cut(count, chunks_for(count, CHUNK_ELEMENTS // 8), instructions.target.lanes(float64))
    arguments = {"keys": keys, "parameters": parameters, "out": out, "count": count, "piece": piece}
    instructions.launch(fused.label, RejectionSampler(primitive), arguments, chunks, [out])
