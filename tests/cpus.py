"""CPUs with instructions for narrow numbers, and two ways to run what was planned for one that this machine is not."""

from math import prod
from pathlib import Path
from unittest import mock

import numpy as np

import corundum as cr
from corundum.backends.dsl import llvm
from corundum.backends.dsl.target import Target
from corundum.compiler.blueprint import Blueprint
from corundum.compiler.symbolic import Blueprints
from corundum.ir.spec import StridedSpec
from corundum.ir.symbolic import Scope
from corundum.native import targets
from graphs import TARGETS, FencedBackend, FencedExecutable, at_each_shape, referenced, trace
from libraries import STRICT, Function, needs, run

_AVX2, _AVX512, _NEON, _PLAIN = TARGETS


def _with(target, cpu, features):
    return Target.of(target.triple, cpu, f"{target.features},{features}")


CPUS = {
    "haswell": _AVX2,
    "alderlake": _with(_AVX2, "alderlake", "+avxvnni"),
    "skylake": _AVX512,
    "icelake": _with(_AVX512, "icelake-server", "+avx512vnni"),
    "sse2": _PLAIN,
    "armv8": _NEON,
    "neoverse-n1": _with(_NEON, "neoverse-n1", "+dotprod"),
    "neoverse-v1": _with(_NEON, "neoverse-v1", "+dotprod,+i8mm,+bf16"),
}
ZEN4 = _with(_AVX512, "znver4", "+avx512vnni,+avx512bf16")
emulates_arm = needs("qemu-aarch64", "aarch64-linux-gnu-gcc")


class PlannedFor(FencedBackend):
    """The target's own plan and microkernels, in this machine's instructions, which are the target's if it has them."""

    def load(self, plan):
        return at_each_shape(FencedExecutable, plan, self.target.running_on(llvm.host()))


def at_several_sizes(function, calls, axes, backend, frozen):
    """The results of `calls` by one plan, in which these `axes` of the first operand are symbolic."""
    scope, calls = Scope(), [[backend.from_numpy(np.asarray(x)) for x in arrays] for arrays in calls]
    first, *others = calls[0]
    shape = [scope.symbol(f"n{i}", n, (2, 1 << 20)) if i in axes else n for i, n in enumerate(first.spec.shape)]
    symbolic = mock.Mock(
        strided=StridedSpec(first.spec.with_shape(shape), tuple(prod(shape[i + 1 :]) for i in range(len(shape))))
    )
    graph, scope.open = trace(function, [symbolic, *others], frozen), False
    plans = Blueprints(graph, scope, lambda graph, own: Blueprint(graph, backend, own), symbolic=True)
    results = [plans.at(tuple(inputs[0].spec.shape[i] for i in axes)).run(inputs)[0].numpy() for inputs in calls]
    assert len(plans.planned()) == 1
    return results


def emulated(cases, target, cpu, folder):
    """The result of each function of an input and weights, from a library that runs on qemu's `cpu`."""

    def together(*inputs):
        return tuple(function(x, *own) for (function, *_), x, own in zip(cases, inputs, weights, strict=True))

    weights = [[cr.asarray(np.asarray(x)) for x in case[2:]] for case in cases]
    inputs, library = tuple(np.ascontiguousarray(case[1]) for case in cases), folder / "libmodel.o"
    with mock.patch.object(targets, "TARGETS", {"emulated": target}):
        cr.native.export(Function(together), inputs, library, target="emulated")
    source = Path(__file__).with_name("run_raw.c")
    run("aarch64-linux-gnu-gcc", *STRICT, source, f"-I{folder}", library, "-lm", "-pthread", "-o", folder / "run")
    (folder / "inputs").write_bytes(b"".join(x.tobytes() for x in inputs))
    run("qemu-aarch64", "-cpu", cpu, "-L", "/usr/aarch64-linux-gnu", "./run", cwd=folder)
    with (folder / "outputs").open("rb") as file:
        like = [referenced(*case)[0] for case in cases]
        return [np.frombuffer(file.read(x.nbytes), x.dtype).reshape(x.shape) for x in like]
