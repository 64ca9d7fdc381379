"""The commands on what `from_torch`'s module saves."""

import json

import numpy as np
import pytest

import corundum as cr
from commands import assert_fails
from corundum.cli import bench

torch = pytest.importorskip("torch")


class Tagger(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding(5, 3)

    def forward(self, ids, factor=1, *, extra):
        vectors = self.table(ids) * factor
        return {"vectors": vectors, "others": [None, vectors.sum(2) * extra["mask"]]}


@pytest.mark.usefixtures("folder")
def test_nested_arguments_and_results_are_flat_arrays(corundum, monkeypatch):
    torch.manual_seed(0)
    model, ids, mask = Tagger().eval(), torch.tensor([[1, 4, 2], [0, 3, 3]]), torch.rand(2, 3)
    cr.from_torch(model, (ids, 2), {"extra": {"mask": mask}}).save("tagger.safetensors")
    np.savez("inputs.npz", **{"extra.mask": mask.numpy(), "ids": ids.numpy()})
    outputs = json.loads(corundum("predict", "tagger.safetensors", "inputs.npz", "--json").out)
    expected = model(ids, 2, extra={"mask": mask})["others"][1].detach().numpy()
    np.testing.assert_allclose(outputs["output_1"], expected, atol=1e-5)

    monkeypatch.setattr(bench, "in_subprocess", lambda function, *arguments: function(*arguments))
    shapes = ["--input-shape", "4,6"] * 2
    report = json.loads(corundum("bench", "tagger.safetensors", *shapes, "--seconds", "0", "--json").out)
    assert [run["runtime"] for run in report["runs"]] == ["corundum", "ONNX Runtime"]
    assert report["difference"] < 1e-5
    assert "[4, 6, 3], [4, 6]" in corundum("inspect", "tagger.safetensors", *shapes).out
    assert "takes extra.mask [batch, 6]" in corundum("convert", "tagger.safetensors", "tagger.onnx", *shapes).out
    assert_fails(corundum("bench", "tagger.safetensors"), "does not say the shape of ids and extra.mask")
    assert_fails(corundum("train", "--data", ".", "--model", "tagger.safetensors"), "train it with fit")
