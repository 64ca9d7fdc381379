import struct
import tracemalloc

import numpy as np
import pytest

import corundum as cr
from corundum import mxnet as mx
from mxnet_models import MODELS, cases, recorded

SAVED = cases("saved_arrays")
VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)
ON_A_GPU_IN_FLOAT32 = struct.pack("<iii", 2, 3, 0)


def file_of(*arrays, names=()):
    listed = b"".join(struct.pack("<Q", len(name)) + name for name in names)
    return struct.pack("<QQQ", 0x112, 0, len(arrays)) + b"".join(arrays) + struct.pack("<Q", len(names)) + listed


@pytest.mark.parametrize("name", SAVED)
def test_mxnets_files_load_and_save_back_byte_for_byte(name, tmp_path):
    case = SAVED[name]
    with mx.np_shape(case.get("np_shape", False)):
        loaded = mx.nd.load(MODELS / case["path"])
        mx.nd.save(tmp_path / "copy", loaded)
    assert (list(loaded) if isinstance(loaded, dict) else None) == case["keys"]
    arrays = list(loaded.values()) if case["keys"] else loaded
    assert [array.stype for array in arrays] == case["stypes"]
    for number, array in enumerate(arrays):
        np.testing.assert_array_equal(array.asnumpy(), recorded(case)[f"array:{number}"], strict=True)
    assert (tmp_path / "copy").read_bytes() == (MODELS / case["path"]).read_bytes()


@pytest.mark.parametrize(
    "header",
    [
        pytest.param(struct.pack("<III", 2, 2, 3), id="no magic number"),
        pytest.param(struct.pack("<IIqq", 0xF993FAC8, 2, 2, 3), id="wide lengths"),
        pytest.param(struct.pack("<IiIqq", 0xF993FAC9, 0, 2, 2, 3), id="storage types"),
        pytest.param(struct.pack("<IiIqq", 0xF993FACA, 0, 2, 2, 3), id="numpy shapes"),
    ],
)
def test_each_format_loads_onto_the_cpu(header):
    loaded = mx.nd.load_frombuffer(file_of(header + ON_A_GPU_IN_FLOAT32 + VALUES.tobytes(), names=[b"w"]))
    np.testing.assert_array_equal(loaded["w"].asnumpy(), VALUES)
    assert loaded["w"].context == mx.cpu()


def row_sparse(rows, values, length=4):
    shapes = struct.pack("<IiIqqIqq", 0xF993FAC9, 1, 2, len(rows), 3, 2, length, 3)
    return file_of(
        shapes + struct.pack(f"<iiiiIq{values.size}f{len(rows)}q", 1, 0, 0, 6, 1, len(rows), *values.flat, *rows)
    )


def test_a_sparse_row_of_zeros_is_saved_back(tmp_path):
    content = row_sparse([1, 3], VALUES * [[0], [1]])
    mx.nd.save(tmp_path / "copy", mx.nd.load_frombuffer(content))
    assert (tmp_path / "copy").read_bytes() == content


@pytest.mark.parametrize("stype", ["csr", "row_sparse"])
def test_a_new_sparse_array_is_saved(stype, tmp_path):
    values = np.array([[0, 0, 0], [1, 0, 2], [0, 0, 0], [0, 3, 0]], np.float32)
    mx.nd.save(tmp_path / "sparse", mx.nd.array(values).tostype(stype))
    (loaded,) = mx.nd.load(tmp_path / "sparse")
    assert loaded.stype == stype
    np.testing.assert_array_equal(loaded.asnumpy(), values)


def test_sparse_indices_must_fit():
    with pytest.raises(cr.FormatError, match="indices do not fit"):
        mx.nd.load_frombuffer(row_sparse([1, 4], VALUES))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param(
            file_of(struct.pack("<III", 2, 1 << 15, 1 << 15) + ON_A_GPU_IN_FLOAT32, names=[b"huge"]),
            r"array 1 of 1 \('huge'\), at offset 48: 4,294,967,296 bytes should follow",
            id="values",
        ),
        pytest.param(struct.pack("<QQQ", 0x112, 0, 1 << 40), "claims 1,099,511,627,776 arrays", id="arrays"),
        pytest.param(row_sparse([0, 1], VALUES, length=1 << 25), "may fill 256 MiB plus", id="sparse"),
    ],
)
def test_a_header_that_claims_too_much_allocates_nothing(content, message):
    tracemalloc.start()
    try:
        with pytest.raises(cr.FormatError, match=message):
            mx.nd.load_frombuffer(content)
        assert tracemalloc.get_traced_memory()[1] < 1 << 22
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", ["dict", "mixed_storage"])
def test_every_truncation_names_an_offset(name):
    content = (MODELS / "files" / f"{name}.nd").read_bytes()
    for length in range(len(content)):
        with pytest.raises(mx.MXNetError, match=r"offset \d+") as caught:
            mx.nd.load_frombuffer(content[:length])
        assert isinstance(caught.value, cr.FormatError)


def test_a_damaged_byte_gives_arrays_or_a_format_error():
    content, refused = (MODELS / "files" / "dict.nd").read_bytes(), 0
    for offset in range(len(content)):
        try:
            mx.nd.load_frombuffer(content[:offset] + bytes([content[offset] ^ 0xFF]) + content[offset + 1 :])
        except cr.FormatError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"version https://git-lfs.github.com/spec/v1", "Git LFS"), (b'{"nodes": []}', "JSON"), (bytes(32), "magic")],
    ids=["pointer", "graph", "zeros"],
)
def test_another_kind_of_file_is_named(content, message):
    with pytest.raises(cr.FormatError, match=message):
        mx.nd.load_frombuffer(content)


def test_a_missing_file_is_both_errors(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        mx.nd.load(tmp_path / "absent")
    assert isinstance(caught.value, mx.MXNetError)
