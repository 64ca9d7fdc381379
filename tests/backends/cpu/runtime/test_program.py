import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from corundum.backends.cpu import BACKEND
from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.backends.cpu.runtime.program import Program, compile_program
from corundum.backends.dsl import llvm
from corundum.ir.errors import FormatError
from corundum.primitives.elementwise.arithmetic import Relu
from corundum.primitives.linalg.factorizations import Cholesky
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.indexing import CheckIndices, Take
from graphs import assert_close, normal, planned


def network(x, first, second):
    return MatMul()(Relu()(MatMul()(x, first) + 0.5), second)


ARRAYS = normal(37, 64), normal(64, 96), normal(96, 10)


def program_of(function, *arrays, **roles):
    return compile_program(planned(function, *arrays, **roles)[0]._plan, llvm.host())


READER = """
import sys
import numpy as np
from corundum.backends.cpu import BACKEND
from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.backends.cpu.runtime.program import Program

program = Program.from_bytes(open("program", "rb").read())
(result,) = CpuExecutable(program).run([BACKEND.from_numpy(x) for x in np.load("inputs.npz").values()], {})
np.save("result", result.numpy())
assert not {"corundum.jit", "corundum.tensor", "corundum.backends.cpu.kernels"} & sys.modules.keys()
"""


def test_a_new_process_runs_it_from_bytes_with_no_tracer_generators_or_cache(tmp_path):
    program = program_of(network, *ARRAYS, frozen=[1, 2])
    assert len(program.prepacks) == 2
    (tmp_path / "program").write_bytes(program.to_bytes())
    np.savez(tmp_path / "inputs.npz", *ARRAYS)
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = os.environ | {"CORUNDUM_CACHE_DIR": str(tmp_path / "empty"), "PYTHONPATH": paths}
    subprocess.run([sys.executable, "-c", READER], cwd=tmp_path, env=environment, check=True)
    x, first, second = (array.astype(np.float64) for array in ARRAYS)
    assert_close(np.load(tmp_path / "result.npy"), np.maximum(x @ first + 0.5, 0) @ second)


def test_it_comes_back_equal_with_its_updates_in_place():
    program = program_of(lambda state, x: state + x, normal(200_000), normal(200_000, seed=1), replaces=[0])
    assert (program.aliases, program.deferrable.launches) == (((0, 0),), 1)
    assert Program.from_bytes(program.to_bytes()) == program


def test_a_failed_check_is_named_without_its_primitive():
    table, positions = normal(5, 3), np.array([1, 9])
    program = program_of(lambda table, i: Take()(table, CheckIndices(5)(i)), table, positions)
    with pytest.raises(IndexError, match="check_indices has failed"):
        CpuExecutable(Program.from_bytes(program.to_bytes())).run(list(map(BACKEND.from_numpy, (table, positions))), {})


@pytest.mark.parametrize("position", range(3), ids=["an argument", "a packed weight", "a bias"])
def test_a_later_run_checks_and_follows_each_input(position):
    arrays = [normal(5, 64), normal(64, 96), normal(96)]
    blueprint, inputs = planned(lambda x, w, b: MatMul()(x, w) + b, *arrays, frozen=(1, 2))
    blueprint.run(inputs)
    inputs[position] = BACKEND.from_numpy(arrays[position][:-1])
    with pytest.raises(ValueError, match="not the inputs"):
        blueprint.run(inputs)
    arrays[position] = -arrays[position]
    inputs[position] = BACKEND.from_numpy(arrays[position])
    x, w, b = (each.astype(np.float64) for each in arrays)
    assert_close(blueprint.run(inputs)[0].numpy(), x @ w + b)


def test_host_steps_are_refused_by_name():
    with pytest.raises(ValueError, match="has cholesky"):
        program_of(Cholesky(), np.eye(3)).to_bytes()


def test_damaged_and_foreign_bytes_are_refused():
    program = program_of(network, *ARRAYS)
    with pytest.raises(FormatError, match="checksum"):
        Program.from_bytes(program.to_bytes()[:-1])
    with pytest.raises(FormatError, match="another CPU"):
        Program.from_bytes(replace(program, machine="another").to_bytes())
