"""The emulated GPU is of use only if it catches wrong kernels."""

from dataclasses import dataclass

import numpy as np
import pytest

from corundum.backends import gpu_backend
from corundum.backends.cuda.runtime import modules
from corundum.backends.cuda.runtime.driver_calls import Parameters
from corundum.backends.cuda.runtime.launch import Entry
from corundum.backends.dsl.threads import THREADS
from corundum.ir.dtypes import float32
from emulation.assembler import cubin
from emulation.memory import Violation


@dataclass(frozen=True)
class Reversing:
    """Reverses a block's elements through its shared memory, unless it has a `mistake`."""

    mistake: str | None

    def emit(self, k, given):
        board = k.shared(float32, THREADS)
        board.store(k.thread, given.x.load(k.thread + (self.mistake == "overrun")))
        if self.mistake == "misaligned":
            given.x.store(1, given.x.load(0, 4))
        if self.mistake != "race":
            with k.when(k.thread < 64 if self.mistake == "divergent" else True):
                k.barrier()
        given.x.store(k.thread, board.load(THREADS - 1 - k.thread))


def reversed_by(emulated, mistake):
    x = emulated.memory.array(emulated.memory.allocate(4 * THREADS, 1), (THREADS,), float32, (1,))
    x[:], parameters = np.arange(THREADS), Parameters(3)
    parameters.words[2] = x.ctypes.data
    with gpu_backend("cuda").gpu as gpu:
        parameters.launch(modules.function_of(gpu, Entry(Reversing(mistake), (("x", float32),))), 1, gpu.stream)
        assert x[0] == 0  # Nothing runs before somebody waits.
        gpu.synchronize()
    return x.tolist() == list(reversed(range(THREADS)))


def test_a_missing_barrier_gives_a_wrong_result(emulated):
    assert reversed_by(emulated, None)
    assert not reversed_by(emulated, "race")


@pytest.mark.parametrize(
    ("mistake", "report"),
    [("overrun", "outside"), ("misaligned", "misaligned access"), ("divergent", "different barriers")],
)
def test_a_broken_rule_is_reported(emulated, mistake, report):
    with pytest.raises(Violation, match=report):
        reversed_by(emulated, mistake)


def test_nvidias_compiler_judges_the_ptx():
    _, ptx = modules.ptx_of(Entry(Reversing(None), (("x", float32),)))
    assert cubin(ptx, "sm_90").startswith(b"\x7fELF")
    with pytest.raises(Violation, match="does not compile for sm_80"):
        cubin(ptx.replace(b"bar.sync", b"bar.sink"), "sm_80")


def test_the_real_bindings_judge_the_arguments(emulated):
    with gpu_backend("cuda").gpu as gpu, pytest.raises(TypeError):
        emulated.cuStreamSynchronize([gpu.stream])
