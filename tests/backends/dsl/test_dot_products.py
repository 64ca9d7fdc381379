"""Each microkernel for narrow numbers, in the instructions of the CPU that it is meant for."""

import re

import pytest

from corundum.backends.cpu.kernels.gemm.bfloat16 import bfloat16_microkernel
from corundum.backends.cpu.kernels.gemm.integer import integer_microkernels
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import generate
from cpus import CPUS, ZEN4


def assert_inner_loop(microkernel, target, instruction):
    """It has the instruction for every accumulator, and no vector of it goes to the stack."""
    blocks = re.split(r"^\.LBB\w+:", llvm.assembly(generate(microkernel, target), target), flags=re.MULTILINE)
    hottest = max(blocks, key=lambda block: len(re.findall(instruction, block)))
    loop = re.split(r"\b(?:j[a-z]+|b\.[a-z]+)\s", hottest[re.search(instruction, hottest).start() :])[0]
    assert len(re.findall(instruction, loop)) >= microkernel.rows * microkernel.vectors
    assert not re.search(r"mm\d+, -?\d*\(%rsp\)|st[rp]\s+q\d+.*\[sp", loop)


@pytest.mark.parametrize(
    ("cpu", "instruction"),
    [
        ("alderlake", r"\{vex\}\s+vpdpbusd.*ymm"),
        ("skylake", r"vpmaddubsw.*zmm"),
        ("icelake", r"vpdpbusd.*zmm"),
        ("armv8", r"smlal2?\s.*h\["),
        ("neoverse-n1", r"sdot\s.*4b\["),
        ("neoverse-v1", r"usmmla"),
    ],
)
def test_the_integer_microkernels_keep_their_accumulators_in_registers(cpu, instruction):
    assert_inner_loop(integer_microkernels(CPUS[cpu], 768)[-1], CPUS[cpu], instruction)


@pytest.mark.parametrize(("target", "instruction"), [(ZEN4, r"vdpbf16ps.*zmm"), (CPUS["neoverse-v1"], "bfmmla")])
def test_those_for_bfloat16_do_too(target, instruction):
    assert_inner_loop(bfloat16_microkernel(target, 768), target, instruction)
