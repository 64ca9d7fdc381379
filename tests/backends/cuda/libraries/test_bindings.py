"""The emulated libraries against the real packages, and our calls against what of those runs without a GPU."""

import inspect
import json
import sys
from types import SimpleNamespace

import pytest
from cuda import pathfinder

import corundum as cr
from corundum.backends.cuda.libraries import cudnn as calls
from corundum.backends.cuda.libraries.loading import load
from corundum.ir.dtypes import FLOATING
from corundum.primitives.nn.window import Window, window
from emulation import cublaslt, cudnn

STREAM = 5
H100 = {
    "deviceName": "NVIDIA H100 80GB HBM3",
    "deviceVer": 900,
    "driverVer": 13000,
    "multiProcessorCount": 132,
    "maxSharedMemoryPerBlock": 48 << 10,
    "maxSharedMemoryPerBlockOptin": 227 << 10,
    "reservedSharedMemoryPerBlock": 1 << 10,
    "maxRegistersPerSM": 1 << 16,
    "regsPerBlock": 1 << 16,
    "maxCtasPerSM": 32,
    "maxThreadsPerSM": 2048,
    "maxThreadsPerBlock": 1024,
    "maxBlockSize": [1024, 1024, 64],
    "maxGridSize": [2**31 - 1, 65535, 65535],
    "warpSize": 32,
    "totalGlobalMem": 80 << 30,
    "l2CacheSize": 50 << 20,
    "memoryBusWidth": 5120,
    "smClockRateKHz": 1980000,
    "memClockRateKHz": 2619000,
    "supportCoopLaunch": 1,
    **dict.fromkeys(
        ["smCountOrigin", "oversizedSharedMemoryPerBlock", "pciDeviceId", "isTccDriver", "cudaDeviceId"], 0
    ),
}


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


@pytest.fixture
def described_h100(monkeypatch):
    """The real cuDNN, which can validate a graph and build its plan for a GPU that it is only told of."""
    try:
        real = load("cudnn", "cudart", "cudnn")
    except cr.DeviceError:
        pytest.skip("needs cuDNN itself, from the cuda extra, but no GPU")
    properties, graph = real.create_device_properties(json.dumps(H100)), real.pygraph
    monkeypatch.setattr(real, "pygraph", lambda handle, **types: graph(device_property=properties, **types))
    return SimpleNamespace(cudnn=real, handle=real.Handle(0, 0, STREAM))


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize("dtype", FLOATING, ids=str)
@pytest.mark.parametrize(
    ("x", "weight", "geometry"),
    [
        ((32, 64, 32, 32), (64, 64, 3, 3), window((3, 3), before=1, after=1)),
        ((32, 96, 48, 48), (96, 1, 3, 3), window((3, 3), stride=2, before=1, after=1)),
        ((2, 18, 6, 5), (4, 9, 3, 2), Window((3, 2), (2, 1), (1, 2), (1, 0), (2, 1))),
        ((1, 1, 1, 11), (1, 1, 1, 4), Window((1, 4), (1, 3), (1, 1), (0, 5), (0, 0))),
        ((1, 4, 4, 3, 4), (6, 2, 2, 3, 2), window((2, 3, 2), dilation=2, before=2)),
    ],
)
def test_the_real_cudnn_has_an_engine_that_we_accept(described_h100, x, weight, geometry, dtype, tf32):
    y = (x[0], weight[0], *geometry.positions(x[2:]))
    passes = {
        calls.FORWARD: (x, weight, y),
        calls.INPUT_GRADIENT: (y, weight, x),
        calls.WEIGHT_GRADIENT: (x, y, weight),
    }
    for operation, shapes in passes.items():
        prepared = calls.PreparedConvolution(calls.Convolve(operation, shapes, geometry, dtype, tf32), described_h100)
        assert 0 <= prepared.workspace <= calls.LEAST_WORKSPACE_LIMIT
        # The front end takes our bare addresses, and goes on until cuDNN looks at the null handle.
        with pytest.raises(cr.DeviceError, match=r"cuDNN failed in conv_.*handle"):
            prepared.enqueue([1 << 20, 2 << 20, 3 << 20], 4 << 20, STREAM)
