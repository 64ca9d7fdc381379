"""The check that stops a run before any state changes, if numbers have overflowed or an argument is wrong."""

from dataclasses import dataclass

from corundum.backends.codegen.kernel import Kernel
from corundum.backends.cpu.kernels.fusion.fused_ops import Chain
from corundum.backends.cpu.kernels.instructions import Steps
from corundum.backends.cpu.runtime.launch import Given
from corundum.compiler.plan import Layouts, Place
from corundum.ir.spec import Form
from corundum.primitives.checks import Alarm


@dataclass(frozen=True)
class FaultIfSet:
    def emit(self, k: Kernel, given: Given) -> None:
        flag = given.flag.load()
        given.out.store(0, flag)
        with k.when(flag):
            given.fault.store_release(0, k.index(1))


def layouts(_: Alarm, flag: Form) -> Layouts:
    return Layouts((None,), ((),))


def check(steps: Steps, primitive: Alarm, chain: Chain, flag: Place) -> None:
    (out,) = chain.written
    steps.launch(chain.label, FaultIfSet(), {"flag": flag, "out": out}, 1, [out], primitive=primitive)
