import pickle
import struct
import sys
import tarfile
import zipfile
from argparse import Namespace
from contextlib import suppress
from datetime import date, datetime, time, timedelta, timezone
from io import BytesIO
from pathlib import Path, PurePosixPath, PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest

import corundum as cr
from corundum import nn, optim

FOLDER = Path(__file__).with_name("pytorch_files")
SAVED = ["zip.pt", "stream.pt", "protocol5.pt"]
NEXT_LOSSES = [-5.414743423461914, -10.519391059875488, -11.188520431518555]  # What make.py printed.
SIX = np.arange(6, dtype="<f4").tobytes()


class Code(bytes):
    """Instructions of a pickle that leave one value."""


def code(value):
    match value:
        case Code():
            return value
        case tuple() | list():
            return Code(b"(" + b"".join(map(code, value)) + (b"t" if isinstance(value, tuple) else b"l"))
    return Code(pickle.dumps(value, 2)[2:-1])


def name(dotted):
    return Code("c{}\n{}\n".format(*dotted.rsplit(".", 1)).encode())


def call(dotted, *arguments):
    return Code(name(dotted) + code(arguments) + b"R")


def reference(value):
    return Code(code(value) + b"Q")


def tensor(offset=0, shape=(6,), strides=(1,), count=6, kind="torch.FloatStorage", key="0"):
    storage = reference(("storage", name(kind), key, "cuda:0", count))
    return call("torch._utils._rebuild_tensor_v2", storage, offset, shape, strides, False, None)


def pickled(*values):
    return b"".join(b"\x80\x02" + code(value) + b"." for value in values)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights.bin"


def zipped(path, value, entries=None):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for entry, content in ({"data.pkl": pickled(value), "data/0": SIX} | (entries or {})).items():
            archive.writestr(f"any/{entry}", content)
    return path


def tarred():
    storages = pickled(1, (7, "cuda:0", name("torch.cuda.FloatStorage"))) + struct.pack("<q", 6) + SIX
    tensors = pickled(1, (9, 8, name("torch.cuda.FloatTensor"))) + struct.pack("<i4x5q", 2, 2, 2, 1, 2, 1)
    parameter = Code(call("torch.nn.parameter.Parameter") + code((reference("9"), None, None, True, False)) + b"b")
    members = {
        "storages": storages + pickled([(8, 7, 1, 5)]),
        "tensors": tensors,
        "pickle": pickled(call("collections.OrderedDict", [["weight", parameter]])),
    }
    with tarfile.open(fileobj=(file := BytesIO()), mode="w") as archive:
        for member, content in members.items():
            (entry := tarfile.TarInfo(member)).size = len(content)
            archive.addfile(entry, BytesIO(content))
    return file.getvalue()


@pytest.mark.parametrize("file", SAVED)
def test_everything_in_a_checkpoint_loads(file):
    loaded, grid = cr.load(FOLDER / file), np.arange(12, dtype=np.float32).reshape(3, 4)
    views = [grid, grid, grid.T, grid[1:, ::2], grid[2, 3], grid[:0], grid[[1, 1]]]
    for view, expected in zip(loaded["views"], views, strict=True):
        np.testing.assert_array_equal(view.numpy(), expected, strict=True)
    assert len(loaded["dtypes"]) == 11
    for dtype, values in loaded["dtypes"].items():
        assert (str(values.dtype), values.tolist()) == (dtype, [0, 1, 1 if dtype == "bool" else 100])
    assert [each.tolist() for each in loaded["numpy"]] == [0.5, [[0, 3], [1, 4], [2, 5]], ["cat", "é"]]
    assert loaded["plain"] == [None, 2**70, b"\xff", {3}, (4,), "cuda:1", cr.float16, {"a": 1}]
    assert loaded["version"].startswith("2.")
    assert cr.load_metadata(FOLDER / file) == {}


def test_training_goes_on_from_a_checkpoint_as_in_pytorch():
    model = nn.Sequential(nn.Linear(2, 3, bias=False), nn.BatchNorm1d(3))
    optimizer = optim.Adam(model.parameters())
    scheduler, checkpoint = optim.lr_scheduler.MultiStepLR(optimizer, []), cr.load(FOLDER / "zip.pt")
    for key, part in {"model": model, "optimizer": optimizer, "scheduler": scheduler}.items():
        part.load_state_dict(checkpoint[key])
    for expected in NEXT_LOSSES:
        optimizer.zero_grad()
        loss = (model(cr.asarray([[1.0, 2.0], [-1.0, 0.5], [0.0, 3.0]])) ** 3).sum()
        loss.backward()
        optimizer.step()
        scheduler.step()
        assert loss.item() == pytest.approx(expected, rel=1e-4)


def test_tensors_of_one_storage_are_written_apart():
    first, tied, *_, expanded = cr.load(FOLDER / "zip.pt")["views"]
    first[0, 0] = expanded[0, 0] = -1
    assert (tied[0, 0].item(), expanded[1, 0].item()) == (0, 4)


def test_a_tensor_from_a_big_endian_gpu_machine(path):
    entries = {"byteorder": b"big", "data/0": np.arange(6, dtype=">f4").tobytes()}
    assert cr.load(zipped(path, tensor(1, (2,), (3,)), entries)).tolist() == [1, 4]


def test_numpys_scalars_are_keys_as_in_a_table_of_classes(path):
    classes = {np.str_("cat"): 0, np.int64(7): 1, (np.uint8(1), 2): {np.int32(3)}}
    assert cr.load(zipped(path, classes)) == {"cat": 0, 7: 1, (1, 2): {3}}


def test_the_first_format(path):
    path.write_bytes(tarred())
    assert cr.load(path)["weight"].tolist() == [[2, 4], [3, 5]]


def test_an_expanded_tensor_and_a_list_held_many_times_take_no_memory(path):
    assert cr.load(zipped(path, tensor(5, (2**20, 2**20), (0, 0))))[-1, -1].item() == 5
    doubled = cr.load(zipped(path, Code(b"]" + b"q\x01h\x01\x86" * 100)))
    assert doubled[0] is doubled[1]


def test_nothing_is_imported_or_called(path, tmp_path, monkeypatch):
    marker = tmp_path / "ran"
    (tmp_path / "payload.py").write_text(f"open({str(marker)!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    for value, named in [
        (call("payload.Model"), "payload.Model"),
        (call("os.mkdir", str(marker)), "os.mkdir"),
        (Code(code("os") + code("mkdir") + b"\x93" + code((str(marker),)) + b"R"), "os.mkdir"),
        (Code(b"(" + code(str(marker)) + b"ios\nmkdir\n"), "os.mkdir"),
    ]:
        with pytest.raises(cr.FormatError, match=f"{path.name} cannot be loaded: .*'{named}'"):
            cr.load(zipped(path, [tensor(), value]))
    assert not marker.exists()
    assert "payload" not in sys.modules


REFUSED = {
    "offset": (tensor(offset=1), {}, "past the end"),
    "stride": (tensor(strides=(2,)), {}, "past the end"),
    "negative": (tensor(5, strides=(-1,)), {}, "no whole number"),
    "short storage": (tensor(count=7), {}, "past the end"),
    "no storage": (tensor(key="1"), {}, "lacks 'data/1'"),
    "overflow": (tensor(shape=(2**62, 4), strides=(0, 0)), {}, "no tensor can have"),
    "overlap": (tensor(0, (2,) * 40, (1,) * 40, 41), {"data/0": bytes(164)}, "times its size in memory"),
    "complex": (tensor(kind="torch.ComplexFloatStorage"), {}, "ComplexFloatStorage"),
    "objects": (call("numpy.dtype", "O8", False, True), {}, "dtype 'O8'"),
    "a class": (name("numpy.ndarray"), {}, "numpy.ndarray"),
    "cycle": (Code(b"]q\x01h\x01a"), {}, "hold themselves"),
    "deep key": (Code(b"})" + b"\x85" * 100 + b"Ns"), {}, "has a key"),
    "long key": (Code(b"}(" + b"N" * 65 + b"tNs"), {}, "key of 65 parts"),
    "repeats": (Code(b"(" + b"N" * 9000 + b"lq\x01" + call("builtins.set", Code(b"h\x01")) * 300), {}, "16 steps"),
    "endless text": (Code(b"\x8e" + struct.pack("<q", 2**60)), {}, "damaged"),
    "copies": (Code(code("x" * 2**17) + b"q\x01" + call("builtins.bytes", Code(b"h\x01")) * 3000), {}, "in memory"),
    "namespace": (Code(call("argparse.Namespace") + code({1: 2}) + b"b"), {}, "name is no string"),
    "path's state": (Code(call("pathlib.PosixPath", "a") + code({"_str": 2}) + b"b"), {}, "state that it cannot"),
    "long paths": (call("pathlib.PosixPath", Code(code("a/" * 2**12) + b"q\x01" + b"h\x01" * 99)), {}, "16 steps"),
    "date": (call("datetime.date", b"\x07\xe8\x02\x63"), {}, "day"),
    "script": (None, {"constants.pkl": b""}, "TorchScript"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_loaded_is_named(path, case):
    value, entries, problem = REFUSED[case]
    with pytest.raises(cr.FormatError, match=problem):
        cr.load(zipped(path, value, entries))


def test_a_small_archive_cannot_hold_an_endless_pickle(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data.pkl", b"]" * 2**20 + b".")
    with pytest.raises(cr.FormatError, match="16 steps"):
        cr.load(path)


@pytest.mark.parametrize("file", ["zip.pt", "stream.pt", "tar"])
def test_damage_raises_only_format_errors(path, file):
    content, rng = tarred() if file == "tar" else (FOLDER / file).read_bytes(), np.random.default_rng(0)
    for place in rng.choice(np.flatnonzero(np.frombuffer(content, np.uint8)), 60):
        path.write_bytes(content[:place])
        with pytest.raises(cr.FormatError):
            cr.load(path)
        path.write_bytes(content[:place] + bytes([content[place] ^ 1 << rng.integers(8)]) + content[place + 1 :])
        with suppress(cr.FormatError):
            cr.load(path)


ARGUMENTS = Namespace(
    lr=0.1,
    out=Path("runs", "a"),
    data=[PureWindowsPath("C:/data"), PurePosixPath("/data")],
    model=SimpleNamespace(sizes=range(2, 9, 3), part=slice(None, 4), root=1 - 2j),
    started=datetime(2024, 2, 29, 3, 4, 5, 6, timezone(timedelta(hours=-5))),
    others=(date(2024, 1, 2), time(3, 4), timedelta(1, 2, 3)),
)


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_scripts_arguments_load_as_data(path, protocol):
    assert cr.load(zipped(path, None, {"data.pkl": pickle.dumps(ARGUMENTS, protocol)})) == ARGUMENTS


def test_and_as_pytorch_saves_them(path):
    torch = pytest.importorskip("torch")
    torch.save({"args": ARGUMENTS, "more": Namespace(dtype=torch.half, mean=torch.ones(2))}, path)
    loaded = cr.load(path)
    assert (loaded["args"], loaded["more"].dtype, loaded["more"].mean.tolist()) == (ARGUMENTS, cr.float16, [1, 1])


def test_a_path_of_python_3_13(path):
    assert cr.load(zipped(path, call("pathlib._local.PosixPath", "a/b"))) == PurePosixPath("a/b")
