"""The emulated libraries against the real packages, and our calls against what of those runs without a GPU."""

import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from cuda import pathfinder

import corundum as cr
import cudnn_plans
from corundum.backends.cuda.libraries import cudnn as calls
from corundum.backends.cuda.libraries.loading import load
from emulation import cublaslt, cudnn


def methods(kind):
    return [name for name, item in vars(kind).items() if inspect.isfunction(item) and not name.startswith("_")]


def parameters(function):
    return list(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", methods(cublaslt.CublasLt))
def test_emulated_cublaslt_has_the_real_signatures(name):
    assert parameters(getattr(cublaslt.CublasLt, name))[1:] == parameters(getattr(cublaslt.real, name))


@pytest.mark.parametrize("name", [name for name in methods(cudnn.Graph) if hasattr(cudnn.real.pygraph, name)])
def test_emulated_cudnn_graphs_take_no_more_than_the_real_ones(name):
    emulated = parameters(getattr(cudnn.Graph, name))
    assert emulated == parameters(getattr(cudnn.real.pygraph, name))[: len(emulated)]


@pytest.mark.parametrize("name", ["create_handle", "set_stream"])
def test_emulated_cudnn_handles_have_the_real_signatures(name):
    assert parameters(getattr(cudnn.Cudnn, name))[1:] == parameters(getattr(cudnn.real, name))


def test_a_missing_library_names_the_extra(monkeypatch):
    def find_nothing(name):
        raise pathfinder.DynamicLibNotFoundError(name)

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", find_nothing)
    with pytest.raises(cr.DeviceError, match=r"library cublasLt.*pip install \".\[cuda\]\""):
        load("nvmath.bindings.cublasLt", "cublasLt")


def test_missing_bindings_name_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "cudnn", None)
    with pytest.raises(cr.DeviceError, match=r"cudnn is missing.*pip install \".\[cuda\]\""):
        load("cudnn")


def test_the_extra_has_every_library_that_is_loaded():
    project = tomllib.loads((Path(cudnn_plans.__file__).parents[1] / "pyproject.toml").read_text())["project"]
    named = {re.match(r"[\w-]+", line)[0] for line in project["optional-dependencies"]["cuda"]}
    packages = {"cudart": "nvidia-cuda-runtime", "nvrtc": "nvidia-cuda-nvrtc", "cudnn": "nvidia-cudnn-cu13"}
    assert {packages[library] for library in calls.LIBRARIES} <= named


def test_the_real_cudnn_plans_for_a_described_gpu():
    """In a process of its own, as the script loads a stand-in for the driver."""
    try:
        load("cudnn", *calls.LIBRARIES)
    except cr.DeviceError:
        pytest.skip("needs cuDNN itself, from the cuda extra, but no GPU")
    cases = ["--case=stem", "--case=odd", "--case=split-heads"]
    done = subprocess.run([sys.executable, cudnn_plans.__file__, "H100", *cases], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
