"""Small files in place of those that the manual's code opens, written into the working directory."""

import re
import shutil
from pathlib import Path

import corundum as cr
from commands import write_classifier, write_noise
from corundum import darknet
from corundum import mxnet as mx
from mxnet_models import random_parameters

_STEM = "[net] width=16 height=16 channels=3 batch=8 [convolutional] filters=4 size=3 pad=1 [maxpool] stride=2"
_DETECTOR = f"{_STEM} [convolutional] filters=7 activation=linear [yolo] classes=2 anchors=4,6"
_CLASSIFIER = f"{_STEM} [convolutional] filters=10 activation=linear [avgpool] [softmax]"


def _flowers(name):
    for kind in range(5):
        for number in range(4):
            write_noise(f"{name}/kind{kind}/{number}.png", 20 + kind, 20 + number, 3)


def _table(name, header, rows):
    Path(name).write_text("\n".join(",".join(map(str, row)) for row in [header.split(), *rows]))


def _houses(name):
    _table(name, "area rooms price", [(50.5 + i, 2 + i % 3, 1000.5 * i) for i in range(30)])


def _irises(name):
    petals = {"setosa": 1.5, "versicolor": 4.3, "virginica": 5.6}
    _table(name, "petal species", [(length + i / 100, kind) for kind, length in petals.items() for i in range(20)])


def _darknet(name, words):
    Path(name).write_text("\n".join(words.split()))
    darknet.save(darknet.load(name), Path(name).with_suffix(".weights"))


def _mxnet(name):
    pooled = mx.sym.Pooling(mx.sym.var("data"), global_pool=True, pool_type="avg", name="pool")
    hidden = mx.sym.FullyConnected(pooled, num_hidden=8, name="hidden")
    scores = mx.sym.FullyConnected(mx.sym.flatten(hidden, name="flatten0"), num_hidden=1000, name="scores")
    symbol = mx.sym.SoftmaxOutput(scores, name="softmax")
    mx.model.save_checkpoint(name, 0, symbol, *random_parameters(symbol, data=(1, 3, 224, 224)))


def _encoder(name):
    axes = {"input_ids": {0: "batch", 1: "tokens"}}
    names = {"input_names": ["input_ids"], "output_names": ["vectors"]}
    cr.onnx.export(cr.nn.Embedding(100, 8), cr.asarray([[1, 2]]), name, dynamic_axes=axes, **names)


def _run(name):
    Path(name).parent.mkdir()
    write_classifier(name)


_WRITERS = {
    "cat.jpg": lambda name: write_noise(name, 30, 40, 3),
    "dog.jpg": lambda name: write_noise(name, 30, 40, 3),
    "shoe.png": lambda name: write_noise(name, 28, 28, 3),
    "flowers": _flowers,
    "houses.csv": _houses,
    "for-sale.csv": _houses,
    "irises.csv": _irises,
    "new.csv": lambda name: _table(name, "petal", [[1.4]]),
    "yolov3-tiny.cfg": lambda name: _darknet(name, _DETECTOR),
    "darknet19.cfg": lambda name: _darknet(name, _CLASSIFIER),
    "tiny.cfg": lambda name: _darknet(name, _DETECTOR),
    "resnet-18": _mxnet,
    "checkpoint.pth": lambda name: shutil.copy(Path(__file__).parent / "storage" / "pytorch_files" / "zip.pt", name),
    "encoder.onnx": _encoder,
    "run/model.safetensors": _run,
}


def write_those_in(code):
    """The files that the code names, but for a run's folder that it writes itself."""
    for name, write in _WRITERS.items():
        own = write is _run and re.search(r'out(="| )run', code)
        if re.search(rf'[" ]{re.escape(name)}', code) and not own and not any(Path().glob(f"{name}*")):
            write(name)
