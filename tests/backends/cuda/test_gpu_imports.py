"""Other systems' models, moved to a GPU, give what those systems give."""

from types import SimpleNamespace

import numpy as np
import pytest

import corundum as cr
import darknet_files
import mxnet_models
import onnx_models
from corundum import mxnet as mx
from graphs import assert_close, normal


def test_an_onnx_model_answers_and_trains(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr("corundum.onnx.reader.module.FEWEST_SAVED_NODES", 0)  # The CPU's program is then on disk.
    proto = onnx_models.classifier()
    module, x = onnx_models.loaded(proto, tmp_path), normal(3, 3, 4, 6)
    onnx_models.assert_as_in_runtime(module, proto, x)
    module(x)[:, 0].sum().backward()
    expected = [parameter.grad.numpy() for parameter in module.parameters()]
    module.to(gpu).zero_grad()
    for batch in (x, x[:2]):
        assert_close(*onnx_models.results(module, cr.asarray(batch, device=gpu)), *onnx_models.in_runtime(proto, batch))
    module(cr.asarray(x, device=gpu))[:, 0].sum().backward()
    for parameter, gradient in zip(module.parameters(), expected, strict=True):
        assert parameter.grad.device == gpu
        assert_close(parameter.grad.numpy(), gradient, 1e-4)
    with pytest.raises(cr.DeviceError, match="cuda:0"):
        module(cr.asarray(x))


def test_onnx_loops_and_branches(gpu, tmp_path):
    proto, inputs = onnx_models.proto(onnx_models.CONTROL_FLOW), (normal(3), np.array(3))
    found = onnx_models.loaded(proto, tmp_path).to(gpu)(*(cr.asarray(x, device=gpu) for x in inputs))
    for ours, theirs in zip(found, onnx_models.in_runtime(proto, *inputs), strict=True):
        assert ours.device == gpu
        assert_close(ours.numpy(), theirs)


def test_a_model_is_exported_from_a_gpu(gpu, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    model, x = cr.nn.Sequential(cr.nn.Linear(4, 6), cr.nn.GroupNorm(2, 6)).to(gpu), cr.asarray(normal(3, 4), device=gpu)
    cr.onnx.export(model, (x,), tmp_path / "model.onnx", input_names=["x"])
    (out,) = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": x.numpy()})
    assert_close(out, model(x).detach().numpy(), 1e-4)


def test_an_mxnet_model(gpu):
    folder = mxnet_models.MODELS
    network, arrays = mx.load(folder / "lenet").to(gpu), np.load(folder / "lenet.npz")
    with cr.no_grad():
        assert_close(network(cr.asarray(arrays["in0:data"], device=gpu)).numpy(), arrays["predict:0"], 1e-4)


def test_a_darknet_model(gpu):
    network, record = darknet_files.recorded("pj_dense_v1")
    darknet_files.assert_close(network.to(gpu).predict(record["x"])[0], record["out0"])


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def test_a_pytorch_model_that_makes_tensors_of_its_own(gpu, torch, tmp_path):
    class Positions(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x + torch.arange(x.shape[1], device=x.device)[:, None]) * torch.tensor([1.0, 2.0])

    model, x = Positions(4, 2), torch.randn(3, 5, 4)
    cr.from_torch(model, x[:2, :3]).to(gpu).save(tmp_path / "model.safetensors")
    imported = cr.load_model(tmp_path / "model.safetensors").to(gpu)
    ours, theirs = cr.compile(imported)(cr.asarray(x.numpy(), device=gpu)), model(x)
    ours.sum().backward(), theirs.sum().backward()
    assert (ours.device, imported.weight.grad.device) == (gpu, gpu)
    assert_close(ours.detach().numpy(), theirs.detach().numpy())
    assert_close(imported.weight.grad.numpy(), model.weight.grad.numpy())


def test_a_pytorch_model_reads_another_librarys_array_on_a_gpu_and_cannot_write_to_it(gpu, torch):
    x = cr.asarray([-1.0, 2.0], device=gpu)
    foreign = SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
    reader, writer = (cr.from_torch(torch.nn.ReLU(inplace), torch.ones(2)) for inplace in (False, True))
    assert (reader(foreign).device, reader(foreign).tolist()) == (gpu, [0, 2])
    with pytest.raises(cr.pytorch.UnsupportedModelError, match="another library's array on a GPU"):
        writer(foreign)
    writer(ours := cr.from_dlpack(foreign))
    assert ours.tolist() == [0, 2]
