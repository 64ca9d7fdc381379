"""A process that is alone, or that cannot find the others."""

import os
import subprocess
import sys

import numpy as np
import pytest

import corundum as cr
from corundum import distributed, nn
from corundum.distributed.launch import launched_size


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        ({}, 1),
        ({"PMI_SIZE": "4"}, 4),
        ({"OMPI_COMM_WORLD_SIZE": "8", "SLURM_STEP_NUM_TASKS": "2"}, 8),
        ({"PMI_SIZE": "1", "SLURM_STEP_NUM_TASKS": "2"}, 1),
        ({"SLURM_STEP_NUM_TASKS": "3"}, 3),
        ({"SLURM_NTASKS": "3", "SLURM_PROCID": "0"}, 1),  # The script of sbatch itself.
        ({"PMI_SIZE": "4", "CORUNDUM_MPI": "0"}, 1),
        ({"PMI_SIZE": ""}, 1),
        ({"PMI_PORT": "host:1", "PMI_ID": "0"}, None),
        ({"PMI_PORT": "host:1", "PMI_ID": "0", "SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"PMIX_RANK": "0"}, None),
        ({"PMIX_RANK": "0", "SLURM_STEP_NUM_TASKS": "1"}, 1),
        ({"PMIX_RANK": "1", "SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"PALS_RANKID": "3"}, None),
        ({"PMIX_MCA_gds": "hash"}, 1),
        ({"CORUNDUM_MPI": "1"}, None),
        ({"WORLD_SIZE": "2", "RANK": "0", "SLURM_STEP_NUM_TASKS": "1"}, 2),
        ({"WORLD_SIZE": "2"}, 1),
    ],
)
def test_launchers_are_known_by_their_variables(monkeypatch, variables, size):
    monkeypatch.setattr(os, "environ", variables)
    assert launched_size() == size


def python(code, **variables):
    return subprocess.run([sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True)


def test_a_process_that_is_alone_never_loads_mpi():
    code = """import sys, numpy as np, corundum as cr
cr.fit(cr.nn.Linear(2, 1), (np.ones((4, 2)), np.ones(4)), epochs=1)
print(cr.distributed.get_rank(), cr.distributed.get_world_size(), "mpi4py" in sys.modules)"""
    assert python(code).stdout == "0 1 False\n"


def test_a_rank_without_the_extra_says_so_and_writes_nothing(tmp_path):
    code = f"""import sys; sys.modules["mpi4py"] = None
from corundum.cli import main; main(["train", "--out", {str(tmp_path / "run")!r}])"""
    result = python(code, PMI_SIZE="4")
    assert result.returncode == 1
    assert result.stderr.startswith("Error: This is one of 4 processes")
    assert 'pip install ".[mpi]"' in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.skipif(sys.platform == "win32", reason="The mpi extra brings no MPI library on Windows.")
def test_a_launcher_that_the_library_does_not_know_is_an_error():
    result = python("import corundum; corundum.distributed.get_rank()", MV2_COMM_WORLD_SIZE="2")
    assert "RankError: The launcher started 2 processes, but" in result.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="The mpi extra brings no MPI library on Windows.")
@pytest.mark.parametrize("rank", ["0", "1"])
def test_no_rank_of_a_launcher_that_gives_no_size_goes_on_alone(rank):
    result = python("import corundum; corundum.distributed.get_rank()", PALS_RANKID=rank)
    assert "RankError: The launcher started this process as a rank, but" in result.stderr


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_launcher_that_gives_no_size_is_joined(mpiexec, ranks):
    code = "import corundum as cr; print(f'{cr.distributed.sum_over_ranks(cr.ones(())).item()} ranks')"
    command = [mpiexec, "-pmi-port", "-n", str(ranks), sys.executable, "-c", code]
    output = subprocess.check_output(command, stdin=subprocess.DEVNULL, text=True, timeout=240)
    assert output.count(f"{ranks}.0 ranks") == ranks


def test_alone_nothing_changes_and_a_step_stays_one_native_call():
    model = nn.Linear(3, 1)
    distributed.replicate(model)
    distributed.barrier()

    @cr.compile
    def step(x):
        model(x).sum().backward()
        distributed.average_gradients(model)
        return distributed.sum_over_ranks(x)

    np.testing.assert_array_equal(step(cr.ones((4, 3))), np.ones((4, 3)))
    assert (model.weight.grad.tolist(), step.blueprint().host_steps) == ([[4, 4, 4]], ())


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda model: distributed.average_gradients(model, share=32), ValueError, "from 0 to 1, not 32"),
        (lambda model: distributed.average_gradients(iter(())), ValueError, "used up their iterator"),
        (lambda model: distributed.average_gradients(cr.optim.SGD(model.parameters())), TypeError, "takes a module"),
        (lambda model: distributed.replicate(model.state_dict()), TypeError, "a module or tensors, not a str"),
        (lambda model: distributed.sum_over_ranks(1.5), TypeError, "takes a tensor"),
        (cr.compile(distributed.replicate), cr.TraceError, "outside the compiled step"),
        (cr.compile(lambda model: distributed.barrier()), cr.TraceError, "outside the compiled step"),
    ],
)
def test_mistakes_show_before_there_is_a_cluster(call, error, message):
    with pytest.raises(error, match=message):
        call(nn.Linear(2, 2))
