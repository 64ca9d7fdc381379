import gzip
import struct
import tracemalloc

import numpy as np
import pytest

from corundum.data import read_idx
from corundum.ir.errors import FormatError
from idx_files import CODES, encode

WHOLE = encode(np.arange(24, dtype=np.uint8).reshape(2, 3, 4))


def test_bytes_are_big_endian(tmp_path):
    (tmp_path / "file").write_bytes(bytes.fromhex("00000b02 00000001 00000002 0102 fffe"))
    np.testing.assert_array_equal(read_idx(tmp_path / "file"), np.array([[258, -2]], np.int16), strict=True)


@pytest.mark.parametrize("shape", [(), (0, 4), (2, 3, 5)], ids=str)
@pytest.mark.parametrize("dtype", CODES)
def test_every_dtype_and_shape(tmp_path, dtype, shape):
    array = np.random.default_rng(0).uniform(0, 127, shape).astype(dtype)
    (tmp_path / "file").write_bytes(encode(array))
    np.testing.assert_array_equal(read_idx(str(tmp_path / "file")), array, strict=True)


@pytest.mark.parametrize(("name", "pack"), [("unpacked.gz", bytes), ("packed-ubyte", gzip.compress)])
def test_compression_is_told_by_content(tmp_path, name, pack):
    content = pack(WHOLE)
    (tmp_path / name).write_bytes(content)
    assert read_idx(tmp_path / name).ravel().tolist() == list(range(24))


DAMAGED = {
    "empty": (b"", "is empty"),
    "text": (b"<html>", "not an IDX file: it starts with 3c 68 74 6d"),
    "unknown dtype": (b"\0\0\x07\x01", "not an IDX file"),
    "short header": (WHOLE[:9], "ends inside its header"),
    "short": (WHOLE[:-1], r"cut short.*uint8\[2, 3, 4\], which is 24 bytes, but only 23 follow"),
    "long": (WHOLE + b"\n", "too long"),
    "too many axes": (b"\0\0\x08\xff" + bytes(4 * 255), "impossible array"),
    "short gzip": (gzip.compress(WHOLE)[:-12], "gzip"),
    "wrong checksum": (gzip.compress(WHOLE)[:-8] + bytes(8), "gzip"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_a_damaged_file_is_named_with_its_cause(tmp_path, case):
    content, cause = DAMAGED[case]
    (tmp_path / "images").write_bytes(content)
    with pytest.raises(FormatError, match=f"images.*{cause}"):
        read_idx(tmp_path / "images")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(("shape", "held"), [((1000, 1000, 1000), 100), ((1, 1, 1), 20_000_000)])
def test_memory_follows_the_smaller_of_claim_and_content(tmp_path, pack, shape, held):
    (tmp_path / "file").write_bytes(pack(b"\0\0\x08\x03" + struct.pack(">3I", *shape) + bytes(held)))
    tracemalloc.start()
    try:
        with pytest.raises(FormatError):
            read_idx(tmp_path / "file")
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
