"""The check that stops a run before any state changes, if numbers have overflowed or an argument is wrong."""

from dataclasses import dataclass

from corundum.backends.cpu.kernels.fusion.fused_ops import CpuFusedOps
from corundum.backends.cpu.kernels.instructions import InstructionList
from corundum.backends.cpu.runtime.launch import KernelArguments
from corundum.backends.dsl.kernel import Kernel
from corundum.compiler.plan import BufferView, LayoutConstraints
from corundum.ir.spec import StridedSpec
from corundum.primitives.checks import Assert


@dataclass(frozen=True)
class FaultIfSet:
    def emit(self, k: Kernel, args: KernelArguments) -> None:
        flag = args.flag.load()
        args.out.store(0, flag)
        with k.when(flag):
            args.fault.store_release(0, k.index(1))


def layouts(_: Assert, flag: StridedSpec) -> LayoutConstraints:
    return LayoutConstraints((None,), ((),))


def check(instructions: InstructionList, primitive: Assert, fused: CpuFusedOps, flag: BufferView) -> None:
    (out,) = fused.written
    instructions.launch(fused.label, FaultIfSet(), {"flag": flag, "out": out}, 1, [out], primitive=primitive)
