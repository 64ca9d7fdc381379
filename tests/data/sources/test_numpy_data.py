import numpy as np
import pytest

from batches import everything
from corundum import FormatError
from corundum.data import memory, open_data

X, Y = np.random.default_rng(0).normal(5, 3, (20, 4)), np.arange(20) % 2
STANDARD = (X - X.mean(0)) / X.std(0)


def assert_is_the_data(splits):
    inputs, labels = everything(splits.training)
    np.testing.assert_allclose(inputs, STANDARD, atol=1e-6)
    np.testing.assert_array_equal(labels, Y)


@pytest.mark.parametrize(
    "arrays",
    [
        {"X": X, "y": Y},
        {"arr_0": X, "arr_1": Y[:, None]},
        {"data": np.asfortranarray(X), "target": Y.astype(bool), "feature_names": np.array(["a"])},
        {"train_features": X.astype(">f8"), "train_labels": np.eye(2)[Y]},
        {"measurements": X, "labels": np.array(["no", "yes"])[Y]},
    ],
    ids=lambda arrays: "-".join(arrays),
)
def test_names_and_forms_in_npz(tmp_path, arrays):
    np.savez_compressed(tmp_path / "a.npz", **arrays)
    assert_is_the_data(open_data(tmp_path / "a.npz", validation=0))


@pytest.mark.parametrize("budget", [100, memory.BUDGET])
def test_split_arrays_in_a_folder_or_an_archive_stream_beyond_the_budget(tmp_path, monkeypatch, budget):
    monkeypatch.setattr(memory, "BUDGET", budget)
    arrays = {"x_train": X, "y_train": Y, "x_test": X[3:8], "y_test": Y[3:8]}
    for name, array in arrays.items():
        np.save(tmp_path / name, array)
    np.savez_compressed(tmp_path / "all", **arrays)
    for path in (tmp_path, tmp_path / "x_train.npy", tmp_path / "all.npz"):
        splits = open_data(path)
        assert_is_the_data(splits)
        assert splits.training.slow == (budget == 100)
        np.testing.assert_equal(everything(splits.validation), tuple(part[3:8] for part in everything(splits.training)))
    np.testing.assert_allclose(splits.preprocessing.inputs.read(tmp_path / "x_test.npy"), STANDARD[3:8], atol=1e-6)


@pytest.mark.parametrize("column", [0, 2, -1])
def test_a_column_of_one_array_is_the_target(tmp_path, column):
    np.save(tmp_path / "table", np.insert(X, column % 5, Y, 1))
    assert_is_the_data(open_data(tmp_path / "table.npy", target=str(column), validation=0))


def test_a_named_target_with_several_outputs(tmp_path):
    np.savez(tmp_path / "a", x=X, y=Y, place=X[:, :2] * 100)
    splits = open_data(tmp_path / "a.npz", target="place", validation=0)
    restored = splits.preprocessing.target.restore(everything(splits.training)[1])
    np.testing.assert_allclose(restored, X[:, :2] * 100, atol=1e-3)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"a": X, "b": Y}, "not 'a', 'b'. Set target"),
        ({"x": X, "y": Y[1:]}, r"'y' has the shape \[19\], but there are 20 inputs"),
        ({"x": X, "y": np.where(np.arange(20) == 4, np.nan, Y)}, "'y': sample 4 contains nan"),
        ({"x": X + np.inf, "y": Y}, "'x': sample 0 contains inf"),
        ({"x": X, "y": Y.astype(object)}, "never unpickled"),
        ({"x": X.astype(complex), "y": Y}, "holds complex128"),
        ({"x": X, "y": Y, "x_val": X[:, :2], "y_val": Y}, r"validation are float64\[2\]"),
    ],
)
def test_wrong_arrays(tmp_path, arrays, cause):
    np.savez(tmp_path / "a", **arrays)
    with pytest.raises(FormatError, match=cause):
        open_data(tmp_path / "a.npz")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_damage_gives_data_or_a_format_error(tmp_path, name):
    np.save(tmp_path / "a", np.column_stack([X, Y])[:4])
    np.savez_compressed(tmp_path / "a", x=X[:4], y=Y[:4])
    path, refused = tmp_path / name, 0
    content = path.read_bytes()
    for place in range(0, len(content), 3):
        for damaged in (content[:place], content[:place] + bytes([content[place] ^ 0x55]) + content[place + 1 :]):
            path.write_bytes(damaged)
            try:
                open_data(path, target="-1" if name == "a.npy" else None)
            except FormatError:
                refused += 1
    assert refused > len(content) / 3


@pytest.mark.parametrize("method", [12, 14, 93], ids=["bzip2", "lzma", "zstandard"])
def test_an_archive_that_names_the_wrong_compression_is_a_format_error(tmp_path, method):
    np.savez(path := tmp_path / "a.npz", x=np.zeros((9000, 4)), y=np.zeros(9000))
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\1\2") + 10] = method
    path.write_bytes(content)
    with pytest.raises(FormatError, match="cannot be read"):
        open_data(path)


@pytest.mark.parametrize("shape", [(3,), (2, 2)], ids=["rows", "images"])
def test_many_whole_numbers_are_classes_only_if_their_name_says_so(tmp_path, shape):
    x, values = np.random.default_rng(0).random((200, *shape)), np.arange(200) % 40
    np.savez(tmp_path / "a.npz", x=x, labels=values, age=values)
    assert open_data(tmp_path / "a.npz").preprocessing.outputs == 40
    with pytest.raises(FormatError, match="'age' holds whole numbers from 0 to 39.*--task"):
        open_data(tmp_path / "a.npz", target="age")
