"""The file of an imported model. `DESCRIPTION` is written by hand, in version 1 of the format, and needs no PyTorch."""

import copy
import json
import subprocess
import sys

import numpy as np
import pytest

import corundum as cr


def node(operator, *args, **kwargs):
    return [operator, list(args), kwargs, 0, True]


def ref(number):
    return {"ref": number}


DESCRIPTION = {
    "modules": [["Net", [["layer", 1], ["again", 1]]], ["Linear", []]],
    "tensors": [[[1, "weight", "parameter"]], [[0, "calls", "buffer"]]],
    "frozen": [1],
    "signature": [["x", "POSITIONAL_OR_KEYWORD"], ["scale", "KEYWORD_ONLY", True, 1.0]],
    "sources": ["net.py:7  return self.layer(x)"],
    "variants": [
        {
            "situation": [["dict", "", ["x"], [["leaf"]]], [["float32", 2]], "00", ["float32*2"]],
            "conditions": [[node("input", 0), node("size", ref(0), 0), node("lt", ref(1), 9)], [ref(2)]],
            "meanings": ["x.shape[0] < 9"],
            "graph": [
                [
                    *(node("input", position) for position in range(3)),
                    node("linear.default", ref(0), ref(1)),
                    node("custom_gradient", {"graph": [[node("input", 0)], [ref(0)]]}, [ref(3)], [], ref(3)),
                    node("getitem", ref(4), 0),
                    node("_to_copy.default", ref(5), dtype={"dtype": "float64"}),
                    node("add.Tensor", ref(2), 1),
                ],
                [[ref(6)], [ref(7)]],
            ],
            "result": ["output", "Scores", ["loss", "logits"], [["constant", None], ["leaf"]]],
            "written": [2],
        }
    ],
}


def write(path, text, version="1"):
    tensors = {"layer.weight": np.array([[1, 2], [3, 4]], np.float32), "calls": np.zeros((), np.float32)}
    cr.save(tensors, path, metadata={"imported_version": version, "imported_model": text})
    return path


def test_it_opens_runs_and_is_saved_again_without_pytorch(tmp_path):
    script = """
import sys
sys.modules["torch"] = None
import corundum as cr
cr.load_model(sys.argv[1]).save(sys.argv[1])
model = cr.load_model(sys.argv[1])
result = model(cr.ones((1, 2)), scale=1.0)
print(result.logits.tolist(), result[0].dtype, result.loss, model.calls.item(), *model.state_dict())
"""
    path = write(tmp_path / "model.safetensors", json.dumps(DESCRIPTION))
    printed = subprocess.run([sys.executable, "-c", script, path], check=True, capture_output=True, text=True).stdout
    assert printed.strip() == "[[3.0, 7.0]] float64 None 1.0 calls layer.weight again.weight"


def test_errors_of_a_call_name_the_condition_or_the_line(tmp_path):
    model = cr.load_model(write(tmp_path / "model.safetensors", json.dumps(DESCRIPTION)))
    with pytest.raises(
        cr.pytorch.UnsupportedModelError, match=r"needs x.shape\[0\] < 9, and the shapes are \[\[9, 2\]\]"
    ):
        model(cr.ones((9, 2)))
    with pytest.raises(cr.pytorch.UnsupportedModelError, match="not imported in training mode"):
        copy.deepcopy(model).train()(cr.ones((1, 2)))
    with pytest.raises(cr.ShapeError, match="In linear.default, at net.py:7"):
        model(cr.ones((1, 3)))
    assert model.calls == 0


DOUBLING = [["Net", [["a", number + 1], ["b", number + 1]]] for number in range(60)] + [["Net", []]]


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        (["variants", 0, "graph", 0, 3, 0], "os.system", "the operator 'os.system', which this corundum lacks"),
        (["variants", 0, "graph", 0, 3, 1, 0], ref(3), "the argument"),
        (["variants", 0, "graph", 0, 0, 1, 0], 3, "an input's number"),
        (["variants", 0, "graph", 0, 6, 2, "dtype"], {"dtype": "object"}, "the argument"),
        (["variants", 0, "conditions", 0, 2, 0], "zeros.default", "a condition"),
        (["variants", 0, "result", 2, 0], "x=print(1)", "cannot be a class"),
        (["variants", 0, "written"], [], "list of results"),
        (["modules", 1, 1], [["root", 0]], "the tree of modules"),
        (["modules"], DOUBLING, "the size of the tree"),
        (["contrary"], [[0, [], [2]]], "the list of modes"),
        (["signature", 0, 0], "", "a parameter's name"),
        (["tensors", 1, 0, 1], "absent", "lacks 'absent'"),
        (["modules", 0, 1, 1, 0], "train", "already has an attribute"),
    ],
)
def test_a_bad_description_is_refused(place, value, message, tmp_path):
    parent = description = copy.deepcopy(DESCRIPTION)
    for key in place[:-1]:
        parent = parent[key]
    parent[place[-1]] = value
    with pytest.raises(cr.FormatError, match=message):
        cr.load_model(write(tmp_path / "model.safetensors", json.dumps(description)))


def test_a_newer_version_is_refused(tmp_path):
    with pytest.raises(cr.FormatError, match="version 2 of the imported model format"):
        cr.load_model(write(tmp_path / "model.safetensors", "{}", "2"))
