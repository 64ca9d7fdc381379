"""Code for CPUs that this machine is not. Their microkernel shapes run on the host in the kernels' tests."""

import re

import numpy as np
import pytest

from corundum.backends.cpu.backend import CpuBackend
from corundum.backends.cpu.kernels.gemm.microkernel import Microkernel
from corundum.backends.cpu.runtime.workers import Driver, Worker
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import generate
from corundum.compiler.plan import BufferView
from corundum.ir.dtypes import bfloat16, float16, float32, float64, int64, uint8, uint64
from corundum.primitives.elementwise.transcendental import Erf, Tanh
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient
from corundum.primitives.nn.pooling import MaxPool
from corundum.primitives.nn.softmax import Softmax
from corundum.primitives.nn.window import window
from graphs import TARGETS, normal, planned

NAMES = [target.name for target in TARGETS]
MULTIPLY = [r"vfmadd\w+.*ymm", r"vfmadd\w+.*zmm", r"fmla\s+v\d+\.4s", r"mulps"]


def test_features_decide_the_target():
    assert NAMES == ["AVX2", "AVX-512", "NEON", "plain"]
    assert [
        (microkernel.rows, microkernel.columns)
        for microkernel in (Microkernel.for_columns(t, float32, 768) for t in TARGETS)
    ] == [
        (6, 16),
        (8, 32),
        (8, 12),
        (6, 8),
    ]


@pytest.mark.parametrize("small_k", [False, True], ids=["shared", "small_k"])
@pytest.mark.parametrize(("target", "multiply"), list(zip(TARGETS, MULTIPLY, strict=True)), ids=NAMES)
def test_the_microkernel_keeps_its_accumulators_in_registers(target, multiply, small_k):
    launch = planned(MatMul(), normal(301, 64), normal(64, 64), backend=CpuBackend(target))[0]._plan.listing[-1].launch
    microkernel = launch.kernel.microkernel
    source = generate(launch.entry if small_k else microkernel, target)
    blocks = re.split(r"^\.LBB\w+:", llvm.assembly(source, target), flags=re.MULTILINE)
    hottest = max(blocks, key=lambda block: len(re.findall(multiply, block)))
    assert len(re.findall(multiply, hottest)) >= 4 * microkernel.rows * microkernel.vectors
    if target.name != "plain":  # Without FMA, a multiplication needs one more register.
        assert not re.search(r"mm\d+, -?\d*\(%rsp\)|st[rp]\s+q\d+.*\[sp", hottest)


@pytest.mark.parametrize("target", TARGETS, ids=NAMES)
def test_no_conversion_calls_the_compilers_run_time_library(target):
    """Its functions begin with two underscores, and LLVM ends the process when it cannot find one."""

    def conversions(*arrays):
        narrowed = [y.astype(dtype) for x in arrays for y in (x, x.astype(float32)) for dtype in (float16, bfloat16)]
        return [Tanh()(x) for x in narrowed] + [x.astype(dtype) for x in narrowed[:2] for dtype in (float64, int64)]

    arrays = [np.ones((3, 33), dtype) for dtype in (float64, int64, uint64, uint8)]
    for step in planned(conversions, *arrays, backend=CpuBackend(target))[0]._plan.listing:
        assert not re.findall(r"\b__[a-z]\w+", llvm.assembly(generate(step.launch.entry, target), target))


@pytest.mark.parametrize("target", TARGETS, ids=NAMES)
def test_every_family_of_kernels_compiles(target):
    same = window((3, 3), before=1, after=1)

    def network(x, dense, depthwise, pointwise):
        y = Erf()(Convolution(same, 1)(x, dense))
        z = Convolution(window((1, 1)), 1)(Convolution(same, 64)(y, depthwise), pointwise)
        gradients = [ConvolutionWeightGradient(same, groups)(x, y) for groups in (1, 2, 64)]
        return Softmax(1)(MaxPool(same)(z)).astype(float16), y.sum((0, 2, 3)).astype(bfloat16), *gradients

    arrays = normal(8, 64, 12, 12), normal(64, 64, 3, 3), normal(64, 1, 3, 3), normal(20, 64, 1, 1)
    launches = [step.launch for step in planned(network, *arrays, backend=CpuBackend(target))[0]._plan.listing]
    routines = {item for launch in launches for item in launch.flat() if not isinstance(item, BufferView | int)}
    for code in {Worker(), Driver(), *routines, *(launch.entry for launch in launches)}:
        machine_code = llvm.object_code(generate(code, target), target)
        assert int.from_bytes(machine_code[18:20], "little") == (183 if target.is_arm else 62)  # ELF's machine field.
        assert b"__" not in machine_code.split(b".text")[-1], "a call into a run-time library that may be absent"
