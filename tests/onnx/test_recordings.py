"""The recorded models give in ONNX Runtime what Darknet and MXNet gave, in the recorded batch and in a smaller one."""

import numpy as np
import onnx
import pytest

from commands import DARKNET, MXNET
from corundum import darknet, mxnet
from exports import Exported, assert_agree

pytestmark = pytest.mark.filterwarnings("error::corundum.onnx.FixedBatchWarning", "ignore:.*is repeated")

CFGS = sorted(path.stem for path in DARKNET.glob("*.cfg"))
GRAPHS = sorted(path.name.removesuffix("-symbol.json") for path in MXNET.glob("*-symbol.json"))


def load(name):
    return darknet.load(DARKNET / f"{name}.cfg", DARKNET / f"{name}.weights"), np.load(DARKNET / f"{name}.npz")


def check(network, x, outputs, folder):
    exported = Exported(network, x, folder)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    assert_agree(exported(x), outputs, 1e-4)
    pairs = zip((x, *outputs), exported.shapes.values(), strict=True)
    first, *results = (array.take([0], shape.index("batch")) for array, shape in pairs)
    assert_agree(exported(first), results, 1e-4)
    return exported


def test_the_recordings_are_there():
    assert len(CFGS) >= 17
    assert len(GRAPHS) >= 9


@pytest.mark.parametrize("name", CFGS)
def test_darknet(name, tmp_path):
    network, record = load(name)
    exported = check(network, record["x"], [record[key] for key in sorted(record) if key.startswith("out")], tmp_path)
    for kind in {layer.kind for layer in network.summary} & {"gru", "lstm"}:
        assert kind.upper() in exported.operators


@pytest.mark.parametrize("name", ["ab_yolov4_style", "pj_yolov2_style"])  # Each kind of head, and of overlap.
def test_darknet_boxes(name, tmp_path):
    network, record = load(name)
    exported = Exported(network.boxes, (record["x"], float(record["thresh"]), float(record["nms_thresh"])), tmp_path)
    rows = exported(record["x"][:1])[0][0]
    assert_agree([rows[rows[:, 4] > record["thresh"], 4:]], [record["boxes_nms"][:, 4:]], 1e-4)


@pytest.mark.parametrize("name", GRAPHS)
def test_mxnet(name, tmp_path):
    network, record = mxnet.load(MXNET / name), np.load(MXNET / f"{name}.npz")
    outputs = [record[f"predict:{number}"] for number in range(len(network.output_names))]
    exported = check(network, record["in0:data"], outputs, tmp_path)
    assert "NonMaxSuppression" in exported.operators if name == "ssd" else "Where" not in exported.operators


@pytest.mark.parametrize("name", ["ssd", "fcn", "resnet_v1"])
def test_mxnet_at_other_image_sizes(name, tmp_path):
    network, record = mxnet.load(MXNET / name), np.load(MXNET / f"{name}.npz")
    x, axes = record["in0:data"], {"input": {0: "batch", 2: "height", 3: "width"}}
    exported = Exported(network, x[:1, :, 3:, :-5], tmp_path, dynamic_axes=axes)
    assert_agree(exported(x), [record[f"predict:{number}"] for number in range(len(network.output_names))], 1e-4)
