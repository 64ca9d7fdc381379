import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import corundum as cr
from corundum.data import Labelled, RecordFile, write_record
from corundum.data.recordio import read_index, read_labels

MAGIC = bytes.fromhex("0a23d7ce")
RECORDS = [b"a", MAGIC, b"", b"abc" + MAGIC, b"abcd" + MAGIC + MAGIC + b"e"]


def written(path):
    with path.open("wb") as file:
        return [write_record(file, record) for record in RECORDS]


def test_the_bytes_of_a_record_in_three_parts():
    file = io.BytesIO()
    write_record(file, RECORDS[-1])
    assert file.getvalue() == MAGIC.join([b"", b"\4\0\0\x20abcd", b"\0\0\0\x40", b"\1\0\0\x60e\0\0\0"])


def test_records_come_back_in_order_and_by_offset_on_threads(tmp_path):
    offsets = written(tmp_path / "a.rec")
    with RecordFile(tmp_path / "a.rec") as file, ThreadPoolExecutor(4) as threads:
        assert list(file) == RECORDS
        assert list(file.offsets()) == offsets
        assert [record for record, _ in threads.map(file.read, offsets * 100)] == RECORDS * 100


def test_damage_names_the_offset(tmp_path):
    path = tmp_path / "a.rec"
    offsets, content = written(path), path.read_bytes()
    for length in set(range(len(content))) - set(offsets):
        path.write_bytes(content[:length])
        with pytest.raises(cr.FormatError, match=r"cut short.* offset \d+"):
            list(RecordFile(path))
    for position, byte in [(0, 0), (6, 255), (7, 0x60)]:  # The magic word, the length and the kind.
        place = offsets[2] + position
        path.write_bytes(content[:place] + bytes([byte]) + content[place + 1 :])
        with pytest.raises(cr.FormatError, match=f"damaged.* at offset {offsets[2]}"):
            list(RecordFile(path))


def test_labels():
    assert (
        Labelled(1.0, b"xy", 2, 3).packed()
        == bytes.fromhex("00000000 0000803f 02" + "00" * 7 + "03" + "00" * 7) + b"xy"
    )
    packed = Labelled(np.array([1, 2.5]), b"xy", 7).packed()
    label, *rest = Labelled.unpack(packed)
    assert (label.tolist(), rest) == ([1, 2.5], [b"xy", 7, 0])
    with pytest.raises(cr.FormatError, match="cannot hold the 2 labels"):
        Labelled.unpack(packed[:30])
    with pytest.raises(cr.FormatError, match="too short"):
        Labelled.unpack(b"xy")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_files_as_people_save_them(tmp_path, encoding):
    path = tmp_path / "list"
    path.write_bytes("3\t0\r\n\r\n 5  24 \r\n".encode(encoding))
    assert read_index(path, int) == [(3, 0), (5, 24)]
    path.write_bytes("3\t1.5\t2\tmy cat.jpg\r\n".encode(encoding))
    assert read_labels(path, 2) == {3: [1.5, 2]}
    with pytest.raises(cr.FormatError, match="line 1: expected an id and 3 labels"):
        read_labels(path, 3)
    with pytest.raises(cr.FormatError, match="line 1: expected a key and an offset"):
        read_index(path)


def test_a_line_that_is_too_long_is_not_taken_for_two(tmp_path):
    (tmp_path / "list").write_text("3\t0" + " " * 2**20 + "5\t24\n")
    with pytest.raises(cr.FormatError, match="line 1: a line may have 1,048,576 characters"):
        read_index(tmp_path / "list")
