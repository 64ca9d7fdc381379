import gzip
import json
import os
import pickle
import struct
import zlib
from contextlib import suppress

import numpy as np
import pytest
import safetensors.numpy

import corundum as cr
from corundum import nn, optim
from corundum.ir.dtypes import ALL
from corundum.storage import tensor_file


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tensors.safetensors"


def handmade(header: dict, payload: bytes = b"") -> bytes:
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + payload


def parse(content: bytes) -> tuple[dict, bytes]:
    (length,) = struct.unpack_from("<Q", content)
    return json.loads(content[8 : 8 + length]), content[8 + length :]


def assert_same(tensor, expected):
    assert isinstance(tensor, cr.Tensor)
    np.testing.assert_array_equal(np.asarray(tensor), np.asarray(expected), strict=True)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)], ids=str)
@pytest.mark.parametrize("dtype", ALL, ids=str)
def test_every_dtype_comes_back(path, dtype, shape):
    array = np.random.default_rng(0).integers(3, size=shape).astype(dtype)
    cr.save({"x": cr.asarray(array)}, path)
    assert_same(cr.load(path)["x"], array)


def test_the_file_is_plain_row_major_safetensors(path):
    array = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    cr.save({"layer.weight": cr.permute_dims(cr.asarray(array), (2, 0, 1))}, str(path), metadata={"note": "héllo"})
    header, payload = parse(path.read_bytes())
    described = f'[["layer.weight","F32",[4,2,3],{zlib.crc32(payload)}]]'
    assert json.loads(header["__metadata__"].pop("corundum.checksum")) == {
        "tensors": f"{zlib.crc32(described.encode()):08x}",
        "metadata": {"note": f"{zlib.crc32('héllo'.encode()):08x}", "corundum.version": f"{zlib.crc32(b'1'):08x}"},
    }
    assert header == {
        "__metadata__": {"format": "pt", "corundum.version": "1", "note": "héllo"},
        "layer.weight": {"dtype": "F32", "shape": [4, 2, 3], "data_offsets": [0, 96]},
    }
    assert payload == array.transpose(2, 0, 1).tobytes()
    assert cr.load_metadata(path) == {"note": "héllo"}


def test_views_and_arrays_are_saved_by_value(path):
    array = np.arange(12, dtype=np.int32).reshape(3, 4)
    x = cr.asarray(array)
    cr.save({"step": x[::-1, ::2], "wide": cr.broadcast_to(x[0], (2, 4)), "swapped": array.astype(">i4")}, path)
    loaded = cr.load(path)
    assert_same(loaded["step"], array[::-1, ::2])
    assert_same(loaded["wide"], array[[0, 0]])
    assert_same(loaded["swapped"], array)


def test_tied_tensors_load_under_both_names(path):
    weight = nn.Linear(3, 2).weight
    cr.save({"embed": weight, "head": weight}, path)
    loaded = cr.load(path)
    assert_same(loaded["embed"], weight.detach())
    assert_same(loaded["head"], weight.detach())
    assert not loaded["head"].requires_grad


def test_loaded_tensors_outlive_their_file(path):
    cr.save({"x": cr.ones((5000,))}, path)
    loaded = cr.load(path)
    path.write_bytes(b"")
    assert_same(loaded["x"], np.ones(5000, np.float32))


def test_nested_containers_keep_their_types(path):
    plain = {"betas": (0.9, 0.999), 3: [None, True, "text", 2**70, float("inf")], "empty": {}, "tensor": "a"}
    tensors = {0: cr.asarray(1), "0": cr.asarray(2), "a.b": cr.asarray(3), "a": {"b": cr.asarray(4)}}
    cr.save({"plain": plain, "rate": np.float32(0.5), "__metadata__": cr.asarray(5), **tensors}, path)
    loaded = cr.load(path)
    assert repr(loaded["plain"]) == repr(plain)
    assert loaded["rate"] == 0.5
    values = loaded[0], loaded["0"], loaded["a.b"], loaded["a"]["b"], loaded["__metadata__"]
    assert [int(value) for value in values] == [1, 2, 3, 4, 5]


def test_an_empty_dict_comes_back(path):
    cr.save({}, path)
    assert cr.load(path) == {}


def test_training_resumes_exactly_from_saved_state(path):
    def build(seed):
        cr.manual_seed(seed)
        model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(16, 3))
        return model, optim.Adam(model.parameters(), lr=0.01 * seed)

    def step(model, optimizer):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images), cr.asarray([0, 1, 2])).backward()
        optimizer.step()

    images = cr.asarray(np.random.default_rng(0).standard_normal((3, 2, 4, 4), np.float32))
    first, second = build(1), build(2)
    step(*first)
    for saved, fresh in zip(first, second, strict=True):
        cr.save(saved.state_dict(), path)
        fresh.load_state_dict(cr.load(path))
    step(*first)
    step(*second)
    for name, expected in first[0].state_dict().items():
        assert_same(second[0].state_dict()[name], expected)


@pytest.mark.parametrize("metadata", [{}, {"__metadata__": {"format": "pt"}}])
def test_another_writers_file_loads(path, metadata):
    entry = {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}
    path.write_bytes(handmade({"x": entry, **metadata}, bytes.fromhex("803f 40c0")))
    assert_same(cr.load(path)["x"], np.array([1, -3], cr.bfloat16))
    assert cr.load_metadata(path) == metadata.get("__metadata__", {})


def entry(dtype="F32", shape=(1,), size=4):
    return {"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}


def with_metadata(key, value):
    return handmade({"__metadata__": {key: value}, **entry()}, bytes(4))


DAMAGED = {
    "empty": (b"", "it is empty"),
    "text": (b"<html>Not found</html>", "in another format"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
    "gzip": (gzip.compress(handmade({})), "gzip"),
    "huge header": (struct.pack("<Q", 2**60) + b"{}", "damaged or cut short"),
    "huge tensor": (handmade(entry(shape=[2**40], size=2**42)), "damaged or cut short"),
    "impossible shape": (handmade(entry(shape=[0, 2**62, 2**62], size=0)), "damaged or cut short"),
    "wrong shape": (handmade(entry(shape=[2]), bytes(4)), "damaged or cut short"),
    "trailing bytes": (handmade(entry(), bytes(5)), "damaged or cut short"),
    "foreign dtype": (handmade(entry("F8_E4M3", size=1), bytes(1)), "'x' has the dtype F8_E4M3"),
    "newer": (with_metadata("corundum.version", "2"), "version 2 .* up to version 1. Upgrade"),
    "no version": (with_metadata("corundum.version", "one"), "'one' is not a version"),
    "structure not json": (with_metadata("corundum.structure", "{"), "nest"),
    "structure not a dict": (with_metadata("corundum.structure", '{"tensor":"x"}'), "nest"),
    "structure lacks tensor": (with_metadata("corundum.structure", '{"dict":[["a",{"tensor":"y"}]]}'), "nest"),
    "structure bad key": (with_metadata("corundum.structure", '{"dict":[[[],1]]}'), "nest"),
    "structure too deep": (with_metadata("corundum.structure", "[" * 100_000), "nest"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_file_is_named_with_its_cause(path, case):
    content, cause = DAMAGED[case]
    path.write_bytes(content)
    with pytest.raises(cr.FormatError, match=f"{path.name}.*{cause}"):
        cr.load(path)


def test_every_truncation_is_noticed(path):
    cr.save({"x": cr.ones((3,))}, path)
    content = path.read_bytes()
    for length in range(len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(cr.FormatError):
            cr.load(path)


def test_a_pickle_is_refused_and_never_run(tmp_path):
    marker, path = tmp_path / "ran", tmp_path / "model.pt"

    class Payload:
        def __reduce__(self):
            return marker.touch, ()

    path.write_bytes(pickle.dumps(Payload()))
    with pytest.raises(cr.FormatError, match="never unpickles"):
        cr.load(path)
    assert not marker.exists()


def test_a_missing_file_is_not_called_damaged(path):
    with pytest.raises(FileNotFoundError, match=path.name):
        cr.load(path)


@pytest.mark.parametrize(
    ("tensors", "metadata", "error", "message"),
    [
        (nn.ReLU(), None, TypeError, r"model.state_dict\(\)"),
        ({"a": [1, {2}]}, None, TypeError, "'a.1' is of type set"),
        ({(1, 2): 3}, None, TypeError, "Keys are strings or integers"),
        ({"a": np.array([None])}, None, TypeError, "object is not one of corundum's dtypes"),
        ({}, {"epoch": 3}, TypeError, "strings to strings"),
        ({}, {"corundum.version": "7"}, ValueError, "reserved"),
    ],
)
def test_what_cannot_be_saved_leaves_no_file(path, tensors, metadata, error, message):
    with pytest.raises(error, match=message):
        cr.save(tensors, path, metadata=metadata)
    assert not any(path.parent.iterdir())


@pytest.mark.parametrize("mmap", [False, True])
def test_no_flipped_bit_changes_what_is_loaded(path, mmap):
    cr.save({"a": np.ones((1, 2), np.float32), "b": np.arange(2, dtype=np.int32), "n": 7}, path, metadata={"k": "v"})
    content, expected, loads = path.read_bytes(), repr(cr.load(path)), 0
    for place in range(len(content)):
        damaged = path.with_name(str(place))
        damaged.write_bytes(content[:place] + bytes([content[place] ^ 1 << place % 3]) + content[place + 1 :])
        with suppress(cr.FormatError):
            assert repr(cr.load(damaged, mmap=mmap)) == expected
            assert cr.load_metadata(damaged)["k"] == "v"
            loads += 1
    assert loads < 40, "only the names of the checksum and the format may change"


def test_another_tool_may_rewrite_a_file_but_not_change_it_under_the_old_checksum(path):
    cr.save({"a": np.ones(3, np.int8), "z": np.ones(64, np.int8), "m": np.ones(1)}, path)
    with safetensors.safe_open(path, "numpy") as file:
        tensors, metadata = {name: file.get_tensor(name).copy() for name in file.keys()}, file.metadata()  # noqa: SIM118
    safetensors.numpy.save_file(tensors, path, metadata | {"author": "someone"})
    assert (list(cr.load(path)), cr.load_metadata(path)) == (["a", "m", "z"], {"author": "someone"})
    safetensors.numpy.save_file(tensors | {"m": np.zeros(1)}, path, metadata)
    with pytest.raises(cr.FormatError, match="another tool changed its tensors .* key 'corundum.checksum'"):
        cr.load(path)
    del metadata["corundum.checksum"]
    safetensors.numpy.save_file(tensors | {"m": np.zeros(1)}, path, metadata)
    assert cr.load(path)["m"].tolist() == [0]


@pytest.mark.parametrize("value", ["pt", "mine"])
def test_a_users_own_format_entry_is_kept(path, value):
    cr.save({}, path, metadata={"format": value})
    assert cr.load_metadata(path) == {"format": value}


@pytest.mark.skipif(os.name != "posix", reason="Windows cannot replace an open file")
def test_a_file_that_is_replaced_while_it_is_opened_loads_as_one_whole(path, monkeypatch):
    def replaced_first(*arguments, **options):
        monkeypatch.undo()
        path.with_name("new").replace(path)
        return safetensors.safe_open(*arguments, **options)

    path.write_bytes(handmade(entry("U8", [4]), b"\1\2\3\4"))
    path.with_name("new").write_bytes(handmade(entry("U8", [2], 2), b"\5\6"))
    monkeypatch.setattr(tensor_file, "safe_open", replaced_first)
    assert cr.load(path)["x"].tolist() == [5, 6]


def test_any_byte_of_a_bool_is_true_and_unaligned_tensors_are_copied(path):
    header = {"x": entry("BOOL", [3], 3)["x"], "y": {"dtype": "F32", "shape": [1], "data_offsets": [3, 7]}}
    text = json.dumps(header).encode().ljust(128)
    path.write_bytes(struct.pack("<Q", 128) + text + b"\0\1\7" + struct.pack("<f", 0.5))
    loaded = cr.load(path, mmap=True)
    assert (loaded["x"].numpy().tobytes(), loaded["y"].tolist()) == (b"\0\1\1", [0.5])


def test_a_header_that_could_not_be_read_again_is_not_written(path, monkeypatch):
    monkeypatch.setattr(tensor_file, "_MAX_HEADER_BYTES", 1000)
    with pytest.raises(ValueError, match="Keep long lists of numbers in arrays"):
        cr.save({"losses": [0.5] * 1000}, path)
    assert not path.exists()
