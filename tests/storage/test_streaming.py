import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import corundum as cr
from corundum import nn
from corundum.backends.cpu.runtime import memory

BIG = np.arange(1 << 22, dtype=np.float32).reshape(64, 256, 16, 16)
LAYOUTS = {
    "row-major": lambda x: x,
    "one row": lambda x: x.reshape(1, 1, -1),
    "channels last": lambda x: x.reshape(64, 16, 16, 256).swapaxes(1, 3),
    "transposed": lambda x: x.reshape(1024, -1).T,
    "sliced": lambda x: x.reshape(4, -1)[:, 3:],
}


@pytest.fixture
def peak(monkeypatch):
    """Calls a function, and gives its result and the most memory that it took, as a share of `BIG`."""

    def measure(function):
        monkeypatch.setattr(memory, "_recycler", memory._Recycler())  # A block that is used again would not count.
        tracemalloc.start()
        try:
            return function(), tracemalloc.get_traced_memory()[1] / BIG.nbytes
        finally:
            tracemalloc.stop()

    return measure


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_one_big_tensor_is_saved_and_loaded_without_a_second_copy(tmp_path, peak, layout):
    path, tensor = tmp_path / "x", cr.asarray(layout(BIG))
    cr.save({}, path)
    assert peak(lambda: cr.save({"x": tensor}, path))[1] < 0.25
    np.testing.assert_array_equal(safetensors.numpy.load_file(path)["x"], layout(BIG))
    loaded, share = peak(lambda: cr.load(path))
    assert 0.99 < share < 1.25
    np.testing.assert_array_equal(loaded["x"].numpy(), layout(BIG))


@pytest.mark.parametrize("zipped", [True, False], ids=["zip", "stream"])
@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_and_so_is_one_of_pytorchs_loaded(tmp_path, peak, layout, zipped):
    torch = pytest.importorskip("torch")
    torch.save({"x": layout(torch.from_numpy(BIG))}, tmp_path / "x", _use_new_zipfile_serialization=zipped)
    loaded, share = peak(lambda: cr.load(tmp_path / "x"))
    assert 0.99 < share < 1.25
    np.testing.assert_array_equal(loaded["x"].numpy(), layout(BIG))
    np.testing.assert_array_equal(cr.load(tmp_path / "x", mmap=True)["x"].numpy(), layout(BIG))


def test_sparse_and_overlapping_views_of_a_big_storage(tmp_path):
    torch = pytest.importorskip("torch")
    flat = torch.from_numpy(BIG).reshape(-1)
    views = [flat[5::1000], flat[7::3], flat.unfold(0, 5, 4), *flat.reshape(-1, 512).unbind(1)]
    torch.save(views, tmp_path / "x")
    for loaded, view in zip(cr.load(tmp_path / "x"), views, strict=True):
        np.testing.assert_array_equal(loaded.numpy(), view.numpy())


def test_mapped_tensors_take_no_memory_and_never_write_to_their_file(tmp_path, peak):
    path, others = (
        tmp_path / "x",
        {"flags": np.array([True, False, True]), "none": np.zeros((0, 2)), "one": np.array(1)},
    )
    cr.save({"x": BIG, **others}, path)
    content = path.read_bytes()
    loaded, share = peak(lambda: cr.load(path, mmap=True))
    assert share < 0.25
    if sys.platform == "linux":
        mapping = Path("/proc/self/smaps").read_text().split(str(path))[1]
        assert int(mapping.split("Rss:")[1].split()[0]) == 0
    for name, expected in {"x": BIG, **others}.items():
        np.testing.assert_array_equal(loaded[name].numpy(), expected, strict=True)
    loaded["x"] += 1
    loaded["one"].fill_(5)
    np.testing.assert_array_equal(loaded["x"].numpy(), BIG + 1)
    assert path.read_bytes() == content


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot replace a mapped file")
def test_a_model_trains_on_mapped_weights_and_saves_over_their_file(tmp_path):
    def train(model):
        data = np.random.default_rng(0).normal(size=(8, 200)), np.arange(8)
        return cr.fit(model, data, epochs=2, progress=False).model.state_dict()

    path, first, second = tmp_path / "x", nn.Linear(200, 100), nn.Linear(200, 100)
    cr.save(start := first.state_dict(), path)
    second.load_state_dict(loaded := cr.load(path, mmap=True))
    cr.save(train(second), path)
    assert cr.load(path)["weight"].tolist() == train(first)["weight"].tolist()
    assert loaded["weight"].tolist() == start["weight"].tolist()
