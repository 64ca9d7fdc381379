"""Short scripts that run alike on MXNet and on corundum. Each yields what it sees.

`python tests/mxnet/scripts.py`, with MXNet 1.9.1 installed, records what MXNet yields in `recordings/scripts.json`.
"""

import copy
import importlib
import json
import pickle
import random
import struct
import tempfile
import zlib
from functools import partial
from pathlib import Path

import numpy as np

RECORDING = Path(__file__).parent / "recordings" / "scripts.json"
SCRIPTS = {}


def script(function):
    SCRIPTS[function.__name__] = function
    return function


def plain(item):
    """What was yielded, as JSON holds it."""
    if hasattr(item, "asnumpy"):
        values = item.asnumpy()
        kind = f"{item.stype} {values.dtype}{list(values.shape)} on {item.context}"
        return [kind, *plain(values.ravel().tolist())]
    if isinstance(item, (list, tuple)):
        return [plain(each) for each in item]
    item = item.item() if isinstance(item, np.generic) else item
    return float(f"{item:.7g}") if isinstance(item, float) else item


def run(mx, name):
    return [plain(item) for item in SCRIPTS[name](mx)]


def wave(mx, *shape, phase=0.0, dtype="float32"):
    return mx.nd.array(np.sin(np.arange(np.prod(shape)) * 1.7 + phase + 0.3).reshape(shape), dtype=dtype)


def counting(mx, *shape):
    return mx.nd.arange(int(np.prod(shape))).reshape(shape)


@script
def creation(mx):
    nd = mx.nd
    yield nd.array([[1, 2]]), nd.array(np.arange(2)), nd.array(np.ones(2)), nd.array(nd.ones(2, dtype="int32"))
    yield nd.zeros(2), nd.ones((1, 2), dtype=np.float16), nd.full((2,), 2.5, dtype="int32"), nd.empty((2, 1)).shape
    yield nd.arange(3), nd.arange(1, 2, 0.4, repeat=2), nd.arange(5, 0, -2, dtype="int64")
    yield nd.eye(2), nd.eye(2, 3, 1), nd.linspace(0, 1, 3), nd.linspace(0, 1, 2, endpoint=False)
    yield repr(counting(mx, 2, 2)), repr(nd.ones(1, dtype="uint8")), nd.ones(1).dtype is np.float32
    with mx.cpu(1):
        yield nd.ones(1), nd.ones(1) + 1, nd.array([1]), str(mx.current_context())
    yield nd.ones(1, mx.cpu(2)), nd.ones(1).as_in_context(mx.cpu(1)), nd.random.uniform(1, 1, ctx=mx.cpu(3))


@script
def arithmetic(mx):
    x, y, whole = wave(mx, 2, 3), wave(mx, 3, phase=1), mx.nd.array([-7, 0, 5], dtype="int32")
    yield x + y, x - y, x * y, x / y, x % y, abs(x) ** y, -x
    yield 2 + x, 2 - x, 2 * x, 2 / x, 2 % x, 2**x, x**2, np.float32(2) * x
    yield x > y, x >= 0, x < y, 0 <= x, x == x, x != y  # noqa: SIM300
    yield whole / 2, whole * 1.5, whole % 3, whole > 0.5, -whole
    yield mx.nd.maximum(x, 0), mx.nd.minimum(0, x), mx.nd.maximum(x, y), mx.nd.power(2, x), mx.nd.add(1, 2)
    yield mx.nd.greater(0, x), mx.nd.logical_and(x > 0, y > 0), mx.nd.true_divide(x, 2), mx.nd.maximum(1, 2)
    before = x
    x += y
    x *= 2
    x -= 1
    x /= 3
    yield before, x is before


@script
def methods(mx):
    x = wave(mx, 2, 1, 3)
    yield x.sum(), x.sum(2), x.mean(axis=(0, 2), keepdims=True), x.max(0), x.argmax(2), x.norm(), x.clip(0, 0.5)
    yield x.T, x.transpose((1, 0, 2)), x.swapaxes(0, 2), x.flatten(), x.squeeze(), x.expand_dims(-1), x.flip(2)
    yield x.reshape(-1), x.reshape(3, 2), x.reshape((0, -1)), x.reshape(shape=(-1, 0), reverse=True)
    yield x.broadcast_to((2, 2, 2, 3)), x.tile((1, 2, 1)), x.repeat(2, 1), x.split(2, axis=0), x.slice_axis(2, 1, None)
    yield x.astype("float16"), (x * 9).astype(np.int8), x.astype("float32", copy=False) is x, x.softmax(), x.topk(k=2)
    yield len(x), x.size, x.ndim, x.shape, list(x), x[0, 0, 1].asscalar(), bool(x[0, 0, 0])
    yield mx.nd.concatenate([x, x]), mx.nd.moveaxis(x, 0, 2), mx.nd.split_v2(x, (1,), axis=2), mx.nd.concat(x, x)
    yield x.copyto(mx.nd.zeros((2, 1, 3), dtype="float64")), pickle.loads(pickle.dumps(x)), copy.deepcopy(x)  # noqa: S301


INDICES = (
    *(1, -1, np.s_[:], np.s_[1:], np.s_[::-1], np.s_[::2], np.s_[1, 2], np.s_[1, 0, 1], np.s_[1, 1:], np.s_[:, 1]),
    *(np.s_[..., 0], np.s_[1:2, 1:3], np.s_[None, 1], np.s_[1, ..., None], np.s_[0, 1, :1], np.s_[:, :, ::-1]),
    *([2, 0], np.s_[[0, 2], [1, 0]], np.s_[:, [1]], np.array([[0], [2]]), np.s_[1, [0, 2]]),
)


@script
def indexing(mx):
    for index in INDICES:
        x = counting(mx, 3, 3, 2)
        part = x[index]
        yield part
        part += 100
        yield x  # Changed only if the part is a view.
        x[index] = -1
        yield x
    x = counting(mx, 3, 2)
    yield x[mx.nd.array([2, 0])], x[mx.nd.array([2, 0]), mx.nd.array([0, 1])]
    x[:] = [7, 8]
    x[1] = np.array([1.5, 2.5])
    x[:, 0] = mx.nd.array([3, 4, 5])
    x[2][1] = 9
    x[0] *= 2
    yield x


@script
def views(mx):
    x = counting(mx, 3, 4).copy()
    flat, row, detached, copied = x.reshape(-1), x[1], x.detach(), x.flatten()
    across, square = flat[3:9], x.reshape(2, 6)[1].reshape(3, 2)
    across[1:5] = 0
    square[2] = -1
    row += 0.5
    mx.nd.negative(x[0], out=x[2])
    x.expand_dims(0, inplace=True)[0, 0, 0] = 9
    yield x, flat, row, detached, copied, across, square
    states = mx.nd.zeros((2, 4))
    mx.nd.sgd_mom_update(x[0], x[1], states[1], lr=0.5, momentum=0.9, out=x[0])
    yield x, states
    verdict = mx.nd.zeros(1)
    yield mx.nd.all_finite(x, init_output=False, out=verdict), mx.nd.all_finite(x, out=verdict.copy())


@script
def gradients(mx):
    autograd, x, y = mx.autograd, wave(mx, 2, 3), wave(mx, 3, phase=1)
    x.attach_grad()
    y.attach_grad("add")
    kept = x.grad
    for _ in range(2):
        with autograd.record():
            z = (x[1] * y + x.reshape(3, 2)[:, 0]).exp() + x.T[2].sum() + x.astype("float64").astype("float32")[0]
        z.backward()
        yield kept, y.grad
    with autograd.record():
        z = mx.nd.BlockGrad(x) * y + (x > 0)
    z.backward(mx.nd.ones((2, 3)) * 2, retain_graph=True)
    z.backward()
    yield x.grad, y.grad
    with autograd.record():
        with autograd.pause():
            constant = x * 2
            yield autograd.is_recording(), autograd.is_training()
        z = x * constant * x.detach() * x.copy()
        yield autograd.is_recording(), autograd.is_training()
    yield autograd.grad(z, [x]), x.grad
    x[:] = x - 0.5
    buffer = mx.nd.zeros(3)
    autograd.mark_variables([y], [buffer])
    with autograd.record(train_mode=False):
        first, second = (x * y).sum(), mx.nd.Dropout(x * x)
    autograd.backward([first, second])
    yield x.grad, buffer


@script
def custom_gradient(mx):
    class Scaled(mx.autograd.Function):
        def forward(self, x, y):
            self.save_for_backward(y)
            return x * y, x + 1

        def backward(self, product, other):
            return product * self.saved_tensors[0] * 10 + other, product * 0 + 7

    x, y = wave(mx, 3), wave(mx, 3, phase=2)
    x.attach_grad()
    y.attach_grad()
    with mx.autograd.record():
        product, other = Scaled()(x * 2, y)
        total = product * 3 + other
    total.backward()
    yield total, x.grad, y.grad, Scaled()(x, y)


@script
def sparse(mx):
    sparse = mx.nd.sparse
    matrix = sparse.csr_matrix(([1, 2, 3], [1, 0, 2], [0, 1, 1, 3]), shape=(3, 4))
    rows = sparse.row_sparse_array(([[1, 2], [3, 4]], [0, 2]), shape=(4, 2))
    yield matrix, matrix.data, matrix.indices, matrix.indptr, matrix[1:], matrix[0], matrix.tostype("default")
    yield rows, rows.data, rows.indices, sparse.retain(rows, mx.nd.array([2])), rows.copy(), rows.astype("float64")
    yield rows * 2, rows + 1, rows + rows, rows.sqrt(), mx.nd.exp(rows), sparse.dot(matrix, rows.tostype("default"))
    yield sparse.zeros("csr", (1, 2)), mx.nd.zeros((1, 2), stype="row_sparse"), sparse.csr_matrix(np.eye(2))
    weight, updater = mx.nd.ones((4, 2)), mx.optimizer.get_updater(mx.optimizer.SGD(momentum=0.5, wd=0.1))
    updater(0, rows, weight)
    yield weight


def descent(name, settings, mx):
    dtype = "float16" if settings.get("multi_precision") else "float32"
    common = {"wd": 0.1, "rescale_grad": 0.7, "clip_gradient": 0.5, "param_idx2name": {0: "a_weight", 1: "a_bias"}}
    optimizer = mx.optimizer.create(name, learning_rate=0.1, **common, **settings)
    optimizer.set_lr_mult({"a_bias": 2})
    updater, weights = mx.optimizer.get_updater(optimizer), [wave(mx, 3, phase=i, dtype=dtype) for i in range(2)]
    for step in range(3):
        optimizer.set_learning_rate(0.1 / (step + 1))
        for index, weight in enumerate(weights):
            updater(index, wave(mx, 3, phase=2 + step + index, dtype=dtype), weight)
    yield weights, optimizer.num_update


OPTIMIZERS = (
    *((name, {}) for name in ("sgd", "adam", "adamax", "nadam", "ftml", "lamb", "rmsprop", "ftrl", "adagrad")),
    *(("adadelta", {}), ("signum", {"wd_lh": 0.1}), ("signum", {"momentum": 0}), ("adam", {"multi_precision": True})),
    *(("sgd", {"momentum": 0.9}), ("nag", {"momentum": 0.9}), ("lamb", {"upper_bound": 0.5})),
    ("rmsprop", {"centered": True, "clip_weights": 0.8}),
)
for _name, _settings in OPTIMIZERS:
    SCRIPTS["-".join(["optimizer", _name, *_settings])] = partial(descent, _name, _settings)


@script
def schedules(mx):
    schedules, warm = mx.lr_scheduler, {"base_lr": 1, "warmup_steps": 3, "warmup_begin_lr": 0.1}
    for schedule in (
        schedules.FactorScheduler(3, 0.5, 0.2, base_lr=1),
        schedules.MultiFactorScheduler([4, 7], 0.1, **warm),
        schedules.PolyScheduler(9, pwr=3, final_lr=0.05, **warm),
        schedules.CosineScheduler(9, final_lr=0.05, warmup_mode="constant", **warm),
    ):
        yield [schedule(update) for update in range(12)]
    optimizer = mx.optimizer.SGD(learning_rate=1, lr_scheduler=schedules.FactorScheduler(1, 0.5), begin_num_update=1)
    weight = mx.nd.zeros(1)
    for _ in range(3):
        optimizer.update(0, weight, mx.nd.ones(1), None)
        yield weight, optimizer.learning_rate


@script
def metrics(mx):
    metric = mx.metric
    scores = [wave(mx, 7, 2, phase=phase).softmax() for phase in range(3)]
    labels = [wave(mx, 7, phase=phase * 2) > 0 for phase in range(3)]
    of_classes = ["acc", "ce", "nll_loss", "f1", "mcc", "loss", metric.Perplexity(0), metric.F1(average="micro")]
    of_classes += [metric.MCC(average="micro"), metric.np(lambda label, pred: pred[:, 0].sum())]
    of_values = ["mae", "mse", "rmse", "pearsonr", metric.PearsonCorrelation(average="micro")]
    for names, outputs in ((of_classes, scores), (of_values, [each[:, 0] for each in scores])):
        measured = metric.create(names)
        for label, output in zip(labels, outputs):  # noqa: B905 - MXNet runs on Python 3.9.
            measured.update_dict({"label": label}, {"output": output})
        yield measured.get_name_value()
    top = metric.create("top_k_accuracy", top_k=2)
    top.update([mx.nd.array([0, 1, 2, 3, 3])], [wave(mx, 5, 4)])
    top.reset_local()
    top.update([mx.nd.array([2, 2, 2])], [wave(mx, 3, 4)])
    yield top.get(), top.get_global(), metric.create(metric.Accuracy(axis=2).get_config()).axis


@script
def initializers(mx):
    init = mx.init
    mixed = init.Mixed(["up", "lstm", ".*"], [init.Bilinear(), init.LSTMBias(2), init.Constant(3)])
    loaded = init.Load({"arg:saved_weight": wave(mx, 2)}, mixed)
    shapes = {"up_weight": (1, 1, 4, 4), "up2_weight": (1, 1, 3, 5), "lstm_weight": 8, "saved_weight": 2}
    for name, shape in {**shapes, "a_weight": 2, "a_bias": 2, "a_gamma": 2, "a_beta": 2}.items():
        array = mx.nd.full(shape, 9)
        loaded(init.InitDesc(name), array)
        yield array
    init.Zero()(init.InitDesc("state", {"__init__": init.Constant(4).dumps()}), array)
    yield array, init.Xavier("gaussian").dumps(), init.create(init.MSRAPrelu(slope=0).dumps()).magnitude


def pixels(mx, *shape, phase=0.0):
    return (wave(mx, *shape, phase=phase) * 100 + 128).astype("uint8")


def png(pixels):
    """Without Pillow or OpenCV's Python module, which MXNet does not bring."""
    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 8, 2, 0, 0, 0)
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(b"\0" + row.tobytes() for row in pixels)), b"IEND"
    framed = (struct.pack(f">I{len(chunk)}sI", len(chunk) - 4, chunk, zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@script
def image_operators(mx):
    image, x = mx.nd.image, pixels(mx, 2, 2, 4, 3)
    yield image.normalize(image.to_tensor(x), mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4)), image.to_tensor(x[0])
    yield image.crop(x, 1, 0, 2, 1), image.flip_left_right(x[0]), image.flip_top_bottom(x[0])
    yield image.resize(x, (3, 1), interp=0), image.resize(x[0].astype("float32"), 3, keep_ratio=True)
    graph = mx.sym.load_json(mx.sym.image.to_tensor(mx.sym.image.resize(mx.sym.var("x"), 5)).tojson())
    yield graph.infer_shape(x=x.shape)[1], graph.infer_type(x="uint8")[1] == [np.float32]


@script
def image_iterator(mx):
    with tempfile.TemporaryDirectory() as folder:
        paths = {"path_imgidx": f"{folder}/a.idx", "path_imgrec": f"{folder}/a.rec"}
        records = mx.recordio.MXIndexedRecordIO(*paths.values(), "w")
        for number in range(4):
            content = png(pixels(mx, 4, 5, 3, phase=number).asnumpy())
            records.write_idx(number, mx.recordio.pack((0, number, number, 0), content))
            Path(folder, f"{number} a.png").write_bytes(content)
        records.close()
        Path(folder, "a.lst").write_text("".join(f"{n}\t{n + 5}\t{n}\t{n} a.png\n" for n in range(4)))
        jitters = dict.fromkeys(["brightness", "contrast", "saturation", "hue", "pca_noise", "rand_gray"], 0.4)
        for options in (
            {**paths, "shuffle": True, "rand_crop": True, "rand_mirror": True, "mean": True, "std": True, **jitters},
            {**paths, "last_batch_handle": "roll_over", "resize": 2, "inter_method": 0},
            {"path_imglist": f"{folder}/a.lst", "path_root": folder, "label_width": 2, "last_batch_handle": "discard"},
            {"imglist": [[n, f"{n} a.png"] for n in range(4)], "path_root": folder, "num_parts": 2, "part_index": 1},
        ):
            random.seed(0)
            np.random.seed(0)  # noqa: NPY002
            batches = mx.image.ImageIter(2 if "imglist" in options else 3, (3, 1, 2), **options)
            for _ in range(2):
                yield [(batch.data[0] + 10, batch.label[0], batch.pad) for batch in batches]
                batches.reset()


@script
def other_spellings(mx):
    x, data = counting(mx, 2, 3), mx.sym.var("data")
    yield mx.__version__, mx.nd.histogram(x, 2, (0, 4)), mx.nd.histogram(x, mx.nd.array([0, 1, 9]))
    yield x.split_v2((1,), 1), mx.sym.split_v2(data, 3, axis=1).eval(data=x)
    yield mx.contrib.nd.box_iou(counting(mx, 1, 4), counting(mx, 1, 4)), mx.contrib.symbol.box_iou.__name__
    yield importlib.import_module(f"{mx.__name__}.ndarray.contrib").MultiBoxPrior.__name__
    yield mx.nd.random.uniform_like(x, 2, 2), mx.nd.random.poisson_like(x, 0), mx.nd.random.gamma_like(x).shape
    yield mx.sym.random.uniform_like(data, low=3, high=3).eval(data=x), mx.sym.random.randn(2, 1).infer_shape()[1]
    yield mx.sym.random.exponential(4, (1,)).attr("lam"), len(mx.sym.random.multinomial(data))


@script
def models(mx):
    hidden = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=2, name="hidden")
    net, x = mx.sym.SoftmaxOutput(hidden, name="softmax"), wave(mx, 3, 2)
    weights, store = {"hidden_weight": wave(mx, 2, 2), "hidden_bias": wave(mx, 2)}, mx.kv.create("device")
    module = mx.mod.Module(net, context=[mx.cpu()], work_load_list=None)
    module.fit(mx.io.NDArrayIter(x, mx.nd.ones(3), 3), kvstore=store, arg_params=weights, num_epoch=1)
    yield store.type, store.rank, store.num_workers, module._symbol.name, module._arg_params["hidden_weight"]
    old = mx.model.FeedForward(hidden, arg_params={**weights, "spare": x}, aux_params={}, allow_extra_params=True)
    yield old.predict(mx.io.NDArrayIter(x, batch_size=2)).tolist()
    block = mx.gluon.SymbolBlock(hidden, mx.sym.var("data"))
    for name, parameter in block.collect_params().items():
        parameter._load_init(weights[name], ctx=mx.cpu())
    yield block(x)
    block.collect_params().reset_ctx(mx.cpu(1))
    block.params["hidden_bias"].set_data(mx.nd.ones(2))
    yield block(x.as_in_context(mx.cpu(1))), block.params["hidden_bias"].data()


if __name__ == "__main__":
    mxnet = importlib.import_module("mxnet")
    lines = [f"{json.dumps(name)}: {json.dumps(run(mxnet, name), separators=(',', ':'))}" for name in SCRIPTS]
    RECORDING.write_text("{\n" + ",\n".join(lines) + "\n}\n")
