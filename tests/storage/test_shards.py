import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import corundum as cr
from corundum.storage import shards

MAP = {"c": "2.safetensors", "a": "1.safetensors", "b": "2.safetensors"}
VALUES = {"c": [3], "a": [1], "b": [2]}
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and pipes")


@pytest.fixture
def index(tmp_path):
    (folder := tmp_path / "model").mkdir()
    safetensors.numpy.save_file({"a": np.array([1])}, folder / "1.safetensors")
    safetensors.numpy.save_file({"b": np.array([2]), "c": np.array([3])}, folder / "2.safetensors")
    shutil.copy(folder / "1.safetensors", tmp_path / "outside")
    return written(folder / "model.safetensors.index.json", MAP)


def written(index, weight_map, encoding="utf-8"):
    index.write_text(json.dumps({"metadata": {"total_size": 24}, "weight_map": weight_map}, indent=2), encoding)
    return index


def values(index, **options):
    return {name: x.tolist() for name, x in cr.load(index, **options).items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize("mmap", [False, True])
def test_the_tensors_come_in_the_order_of_the_index(index, encoding, mmap):
    assert list(values(written(index, MAP, encoding), mmap=mmap).items()) == list(VALUES.items())
    assert cr.load_metadata(index) == {}


def test_the_index_decides_between_two_shards_and_no_tensor_is_dropped(index):
    cr.save({"a": np.array([1]), "b": np.array([-2]), "d": np.array([4])}, index.with_name("1.safetensors"))
    assert values(index) == VALUES | {"d": [4]}


def test_pytorchs_shards(tmp_path):
    torch = pytest.importorskip("torch")
    torch.save({"a": torch.tensor([1])}, tmp_path / "1.bin")
    torch.save({"b": torch.tensor([2])}, tmp_path / "2.bin")
    assert values(written(tmp_path / "pytorch_model.bin.index.json", {"a": "1.bin", "b": "2.bin"})) == {
        "a": [1],
        "b": [2],
    }


def test_a_header_whose_length_looks_like_json_is_no_index(tmp_path):
    (tmp_path / "x").write_bytes(ord("{").to_bytes(8, "little") + b"{}".ljust(ord("{")))
    assert cr.load(tmp_path / "x") == {}


@pytest.mark.parametrize(
    ("weight_map", "message"),
    [
        (MAP | {"d": "3.safetensors"}, "the shard '3.safetensors', but its folder has no such file"),
        (MAP | {"b": "1.safetensors"}, "lists 'b' in the shard '1.safetensors', which does not hold it"),
        ({"a": "model.safetensors.index.json"}, "the shard .* cannot be loaded"),
        *(({"a": name}, "outside its folder") for name in ("../outside", "..\\outside", "/outside", "C:x", "//a/b/c")),
        *(({"a": name}, "no such file") for name in ("", ".", "a\0", "\ud800", "x" * 5000)),
        ({"a": 1}, "must map each tensor's name"),
        (["a"], "must map each tensor's name"),
        (None, "it has no 'weight_map'"),
        ({str(number): str(number) for number in range(10_001)}, "10,001 shards, and the limit is 10,000"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_index_is_refused(index, weight_map, message):
    with pytest.raises(cr.FormatError, match=message):
        cr.load(written(index, weight_map))


def test_a_shard_of_other_things_is_refused(index):
    shutil.copy(Path(__file__).with_name("pytorch_files") / "zip.pt", index.with_name("1.safetensors"))
    with pytest.raises(cr.FormatError, match="not a flat dict of tensors"):
        cr.load(index)


def test_an_index_that_is_no_json_or_too_long_is_refused(index, monkeypatch):
    for content in (b"", b"[]", b"// comment\n" + index.read_bytes(), index.read_bytes()[:-5]):
        index.write_bytes(content)
        with pytest.raises(cr.FormatError, match="not valid JSON|no index of shards"):
            cr.load(index)
    monkeypatch.setattr(shards, "_MAX_INDEX_BYTES", 10)
    with pytest.raises(cr.FormatError, match="the limit for an index"):
        cr.load(index)


@posix_only
def test_neither_a_link_out_of_the_folder_nor_a_pipe_is_read(index, tmp_path):
    index.with_name("link").symlink_to(tmp_path / "outside")
    os.mkfifo(index.with_name("pipe"))
    for name, message in {"link": "outside its folder", "pipe": "no such file"}.items():
        with pytest.raises(cr.FormatError, match=message):
            cr.load(written(index, {"a": name}))


@posix_only
def test_a_folder_of_links_as_in_the_hugging_face_cache(index, tmp_path):
    (snapshot := tmp_path / "snapshot").mkdir()
    for number, file in enumerate(list(index.parent.iterdir())):
        (snapshot / file.name).symlink_to(file.rename(tmp_path / f"blob{number}"))
    assert values(snapshot / index.name) == VALUES
