import copy

import numpy as np
import pytest

import corundum as cr
from corundum import mxnet as mx
from corundum.data import read_image
from corundum.mxnet.recordio import IRHeader, MXIndexedRecordIO, MXRecordIO, pack, pack_img, unpack, unpack_img


def test_a_file_appears_whole_when_its_writer_is_closed_or_dropped(tmp_path):
    writer = MXRecordIO(tmp_path / "a.rec", "w")
    writer.write(b"one")
    writer.write(b"")
    assert not (tmp_path / "a.rec").exists()
    del writer
    reader = MXRecordIO(str(tmp_path / "a.rec"), "r")
    assert [reader.read() for _ in range(3)] == [b"one", b"", None]
    reader.reset()
    assert reader.read() == b"one"
    with pytest.raises(mx.MXNetError, match="not open for writing"):
        reader.write(b"two")


def test_indexed_files(tmp_path):
    paths = tmp_path / "a.idx", tmp_path / "a.rec"
    with MXIndexedRecordIO(*paths, "w") as writer:
        for key in (7, 3, 5):
            writer.write_idx(key, b"x" * key)
    assert paths[0].read_text() == "7\t0\n3\t16\n5\t28\n"
    reader = copy.deepcopy(MXIndexedRecordIO(*paths, "r"))  # As a loader's worker gets it.
    assert (reader.keys, reader.read_idx(3), reader.read()) == ([7, 3, 5], b"xxx", b"xxxxx")
    paths[1].write_bytes(paths[1].read_bytes()[:28])
    with pytest.raises(mx.MXNetError, match="offset 28") as caught:
        MXIndexedRecordIO(*paths, "r").read_idx(5)
    assert isinstance(caught.value, cr.FormatError)


def test_headers():
    assert unpack(pack(IRHeader(9, 4, 2574, 0), b"xy")) == ((0, 4.0, 2574, 0), b"xy")
    header, _ = unpack(pack([0, [1, 2, 3], 1, 0], b""))
    assert (header.flag, header.label.tolist()) == (3, [1, 2, 3])


@pytest.mark.parametrize("channels", [(), (3,), (4,)])
def test_images_come_back_as_they_were_packed(channels):
    image = np.random.default_rng(0).integers(0, 256, (4, 5, *channels), np.uint8)
    record = pack_img((0, 1, 2, 0), image, img_fmt=".png")
    np.testing.assert_array_equal(unpack_img(record)[1], image, strict=True)
    assert [unpack_img(record, iscolor)[1].shape for iscolor in (0, 1)] == [(4, 5), (4, 5, 3)]


def test_images_are_blue_first():
    record = pack_img((0, 1, 2, 0), np.full((8, 8, 3), [200, 100, 0], np.uint8))
    np.testing.assert_allclose(read_image(unpack(record)[1])[0, 0], [0, 100, 200], atol=2)
    np.testing.assert_allclose(unpack_img(record, 1)[1][0, 0], [200, 100, 0], atol=2)
