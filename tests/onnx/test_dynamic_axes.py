"""One file serves every length, on both sides of each clamp, or the export says which line forbids that."""

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from exports import Applying, Exported, normal

pytestmark = pytest.mark.filterwarnings("error")

SEQUENCES = {"input": {0: "batch", 1: "n"}}
IMAGES = {"input": {0: "batch", 2: "height", 3: "width"}}
TABLE = cr.asarray(normal(30, 4))


def written(x):
    y = x.copy()
    y[:, -3:] = 0
    y[:, ::2] *= 2
    y[:2, :8] += 1
    return y


def checked(x):
    assert x.shape[1] <= 100
    if len(x) > 50:
        raise RuntimeError("too many")
    return -x


FAITHFUL = {
    "last": lambda x: x[:, -8:],
    "first": lambda x: x[:2, :8],
    "middle": lambda x: x[:, 2:-2],
    "backward": lambda x: cr.concat([x[:, 7::-2], x[:, -3:1:-1], x[:, ::-1]], axis=1),
    "differences": lambda x: x[:, 2:] - x[:, :-2],
    "written": written,
    "positions": lambda x: x + TABLE[: x.shape[1]],
    "cut if long": lambda x: x[:, -8:] if x.shape[1] > 8 else x,
    "apart further on": lambda x: x[:, :20] if x.shape[1] > 10 else x,
    "min": lambda x: x[:, : min(x.shape[1], 8)],
    "chosen": lambda x: cr.where(cr.asarray(len(x)) == 1, x, -x),
    "checked": checked,
    "floats": lambda x: x[:, : round(x.shape[1] * 0.7)] * x.shape[1] ** -0.5 / (len(x) % 1.5 + 0.5),
    "whole blocks": lambda x: F.pad(x, (0, 0, 0, -x.shape[1] % 4)).reshape(len(x), -1, 16),
    "rolled": lambda x: cr.roll(x, 3, axis=1),
    "strided": lambda x: F.conv1d(x.mT, TABLE[:12].reshape(4, 4, 3), stride=2, padding=1),
}


@pytest.mark.parametrize("name", FAITHFUL)
def test_sequences(name, tmp_path):
    exported = Exported(Applying(FAITHFUL[name]), normal(1, 5, 4), tmp_path, dynamic_axes=SEQUENCES)
    for batch, length in ((1, 1), (1, 2), (3, 3), (2, 4), (2, 7), (2, 8), (1, 9), (3, 30)):
        exported.check(normal(batch, length, 4))


REFUSED = {
    "one length": lambda x: x * 2 if x.shape[1] == 5003 else x,
    "a narrow band": lambda x: x * 2 if 70_000 < x.shape[1] < 70_002 else x,
    "both at once": lambda x: -x if (x.shape[1] > 9) + (len(x) > 9) == 2 else x,
    "a product": lambda x: -x if len(x) * x.shape[1] > 10**6 else x,
    "a remainder": lambda x: -x if x.shape[1] % 37 == 11 else x,
    "a ratio": lambda x: -x if x.shape[1] / len(x) > 400.5 else x,
    "equal axes": lambda x: -x if len(x) == x.shape[1] else x,
    "one sample": lambda x: -x if len(x) == 1 else x,
    "no steps": lambda x: x.sum(1) if x.shape[1] else cr.ones((len(x), 4)),
    "behind a check": lambda x: x.reshape(len(x), -1, 28) if x.shape[1] > 100 else x,
    "behind a window": lambda x: (y := F.max_pool1d(x.mT, 2)) * (-1 if x.shape[1] < 4 else y.shape[1]),
    "squeezed": lambda x: x.squeeze(),
    "a loop": lambda x: sum(x[:, i] for i in range(x.shape[1])),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_branch_is_refused_with_its_line(name, tmp_path):
    with pytest.raises(cr.onnx.ExportError, match=rf'test_dynamic_axes.py:\d+ +"{name}"'):
        cr.onnx.export(Applying(REFUSED[name]), normal(2, 5, 4), tmp_path / "model.onnx", dynamic_axes=SEQUENCES)
    assert not list(tmp_path.iterdir())


def test_the_steps_of_a_recurrence_are_cut_in_the_file_too(tmp_path):
    gru = nn.GRU(4, 3, batch_first=True)
    exported = Exported(Applying(lambda x: gru(x[:, -16:])[1], gru=gru), normal(2, 20, 4), tmp_path)
    assert exported.shapes["input"] == ["batch", "steps", 4]
    for shape in ((1, 1), (2, 15), (1, 16), (3, 17)):
        exported.check(normal(*shape, 4))


def test_an_example_with_an_empty_past(tmp_path):
    module = Applying(lambda past, x: (cr.concat([past, x], axis=1) if past.shape[1] else x).sum(1))
    axes = {"input_0": {1: "past"}, "input_1": {1: "new"}}
    exported = Exported(module, (normal(1, 0, 4), normal(1, 3, 4)), tmp_path, dynamic_axes=axes)
    exported.check(normal(1, 0, 4), normal(1, 1, 4))
    exported.check(normal(1, 5, 4), normal(1, 2, 4))


def test_axes_of_one_name_are_equally_long(tmp_path):
    with pytest.raises(cr.onnx.ExportError, match="n is both 2 and 3"):
        Exported(nn.ReLU(), normal(2, 3), tmp_path, dynamic_axes={"input": {0: "n", 1: "n"}})


def restored(x):
    small = F.conv2d(x, weight := TABLE[:9].reshape(2, 2, 3, 3), stride=2, padding=1)
    return F.conv_transpose2d(small, weight, stride=2, padding=1, output_padding=1)[..., : x.shape[2], : x.shape[3]] + x


LAYERS = {
    "ceiling": (nn.MaxPool2d(3, 2, 1, ceil_mode=True), ["MaxPool"]),
    "average": (nn.AvgPool2d(3, 2, 1), ["AveragePool"]),
    "average inside": (nn.AvgPool2d(3, 2, 1, count_include_pad=False), None),
    "adaptive": (nn.AdaptiveAvgPool2d((3, 2)), None),
    "bicubic": (nn.Upsample(scale_factor=1.5, mode="bicubic"), ["Resize"]),
    "nearest": (nn.Upsample((8, 8)), None),
    "border": (Applying(lambda x: F.pad(x, (1, 2, 0, 3), "replicate")), ["Pad"]),
    "restored": (Applying(restored), None),
}


@pytest.mark.parametrize("name", LAYERS)
def test_images(name, tmp_path):
    layer, operators = LAYERS[name]
    exported = Exported(layer, normal(1, 2, 8, 8), tmp_path, dynamic_axes=IMAGES)
    assert operators in (None, exported.operators)
    for batch, *image in ((1, 1, 1), (1, 2, 3), (2, 8, 8), (3, 16, 13)):
        exported.check(normal(batch, 2, *image))


class UNet(nn.Module):
    def __init__(self, join):
        super().__init__()
        self.down, self.up, self.join = nn.Conv2d(2, 3, 3, padding=1), nn.Conv2d(5, 1, 3, padding=1), join

    def forward(self, x):
        return self.up(cr.concat([x, self.join(self.down(F.max_pool2d(x, 2)), x)], axis=1))


def centred(small, skip):
    large = F.interpolate(small, scale_factor=2)
    down, across = skip.shape[2] - large.shape[2], skip.shape[3] - large.shape[3]
    return F.pad(large, (across // 2, across - across // 2, down // 2, down - down // 2))


def resized_if_need_be(small, skip):
    large = F.interpolate(small, scale_factor=2)
    return large if large.shape[2:] == skip.shape[2:] else F.interpolate(large, skip.shape[2:], mode="bilinear")


JOINS = {
    "resized": lambda small, skip: F.interpolate(small, skip.shape[2:], mode="bilinear"),
    "centred": centred,
    "resized if need be": resized_if_need_be,
    "doubled": lambda small, _: F.interpolate(small, scale_factor=2),
}


@pytest.mark.parametrize("join", JOINS)
def test_a_u_net(join, tmp_path):
    exported = Exported(UNet(JOINS[join]), normal(1, 2, 8, 8), tmp_path, dynamic_axes=IMAGES)
    assert exported.shapes["output"] == ["batch", 1, "height", "width"]
    assert "Resize" in exported.operators
    assert "Gather" not in exported.operators
    for batch, *image in ((1, 2, 2), (2, 12, 6), *([] if join == "doubled" else [(1, 3, 9), (2, 8, 7)])):
        exported.check(normal(batch, 2, *image))


def test_an_encoder_with_a_mask(tmp_path):
    table, layer = nn.Embedding(9, 4), nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()

    def encode(ids):
        return layer(table(ids) + TABLE[: ids.shape[1]], src_key_padding_mask=ids == 0).mean(1)

    module = Applying(encode, table=table, layer=layer)
    exported = Exported(module, np.ones((1, 1), np.int64), tmp_path, dynamic_axes=SEQUENCES)
    for batch, length in ((1, 1), (3, 2), (2, 30)):
        exported.check(np.arange(1, batch * length + 1).reshape(batch, length) % 9)


def test_a_size_that_could_overflow_is_refused(tmp_path):
    hashed = Applying(lambda x: x * ((x.shape[1] * 6364136223846793005 + 1) % 1000))
    with pytest.raises(cr.onnx.ExportError, match="could overflow"):
        cr.onnx.export(hashed, normal(2, 5, 4), tmp_path / "model.onnx", dynamic_axes=SEQUENCES)
