import random

import numpy as np
import pytest
from PIL import Image

import corundum as cr
from corundum import mxnet as mx
from corundum.data.fashion_mnist import SAMPLE_FOLDER
from corundum.mxnet import nd
from corundum.mxnet.gluon import data
from corundum.mxnet.gluon.data.vision import transforms

PICTURE = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


@pytest.mark.parametrize(
    ("last_batch", "second_epoch"),
    [("keep", [[0, 1], [2]]), ("discard", [[0, 1]]), ("rollover", [[2, 0], [1, 2]])],
)
def test_the_last_batch(last_batch, second_epoch):
    loader = data.DataLoader(data.ArrayDataset(nd.arange(3), np.eye(3)), 2, last_batch=last_batch)
    list(loader)
    assert len(loader) == len(second_epoch)
    batches = list(loader)
    assert [x.asnumpy().tolist() for x, _ in batches] == second_epoch
    assert [x.dtype for x in batches[0]] == [np.float32, np.float64]


def test_shuffling_keeps_samples_whole():
    pairs = data.ArrayDataset(range(20), range(20)).transform_first(lambda x: -x)
    ((first, second),) = data.DataLoader(pairs, 20, shuffle=True)
    order = second.asnumpy().tolist()
    assert (-first.asnumpy()).tolist() == order != sorted(order) == list(range(20))


def test_parts_of_a_data_set():
    numbers = data.SimpleDataset(range(7))
    parts = numbers.shard(3, 1), numbers.filter(lambda x: x % 3 == 0), numbers.take(2).transform(str, lazy=False)
    assert list(map(list, parts)) == [[3, 4], [0, 3, 6], ["0", "1"]]


def test_published_sets_are_read_from_their_folders(tmp_path):
    image, label = data.vision.FashionMNIST(SAMPLE_FOLDER, train=False)[5]
    np.testing.assert_array_equal(image[:, :, 0], cr.data.read_idx(SAMPLE_FOLDER / "t10k-images-idx3-ubyte.gz")[5])
    assert label == cr.data.read_idx(SAMPLE_FOLDER / "t10k-labels-idx1-ubyte.gz")[5]
    with pytest.raises(FileNotFoundError, match="does not download MNIST"):
        data.vision.MNIST(tmp_path)
    (tmp_path / "test_batch.bin").write_bytes(bytes([7, *[1] * 1024, *[2] * 1024, *[3] * 1024]))
    image, label = data.vision.CIFAR10(tmp_path, train=False)[0]
    assert (image[31, 0].asnumpy().tolist(), label) == ([1, 2, 3], 7)
    (tmp_path / "test.bin").write_bytes(bytes(100))
    with pytest.raises(cr.FormatError, match="100 bytes"):
        data.vision.CIFAR100(tmp_path, train=False)


def test_images_come_from_folders_and_records(tmp_path):
    for name in "dog", "cat":
        (tmp_path / name).mkdir()
        Image.fromarray(PICTURE).save(tmp_path / name / "1.PNG")
    with mx.recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        writer.write_idx(9, mx.recordio.pack((0, 1, 9, 0), (tmp_path / "dog" / "1.PNG").read_bytes()))
    folder = data.vision.ImageFolderDataset(tmp_path)
    assert folder.synsets == ["cat", "dog"]
    for image, label in folder[1], data.vision.ImageRecordDataset(tmp_path / "a.rec")[0]:
        np.testing.assert_array_equal(image, PICTURE)
        assert label == 1


def test_transforms_compose():
    steps = [transforms.Resize(6, keep_ratio=True), transforms.CenterCrop(4), transforms.ToTensor()]
    out = transforms.Compose([*steps, transforms.Normalize((0.1, 0.2, 0.3), 0.5)])(nd.from_numpy(PICTURE))
    np.testing.assert_allclose(out, ((PICTURE[1:5, 2:6] / 255 - [0.1, 0.2, 0.3]) / 0.5).transpose(2, 0, 1), atol=1e-6)


def test_a_batch_is_transformed_as_its_samples_are():
    steps = transforms.Compose([transforms.Resize((4, 3)), transforms.ToTensor(), transforms.Normalize(0.5, (1, 2, 3))])
    batch = nd.array(PICTURE[None])
    np.testing.assert_allclose(steps(batch)[0], steps(batch[0]), atol=1e-5)


def test_random_transforms(monkeypatch):
    monkeypatch.setattr(random, "random", lambda: 0.25)
    monkeypatch.setattr(random, "uniform", lambda low, _: low)
    flips = [transforms.RandomFlipLeftRight(), transforms.RandomFlipTopBottom()]
    out = transforms.Compose([*flips, transforms.RandomBrightness(0.5)])(nd.from_numpy(PICTURE))
    assert out.dtype == np.uint8
    np.testing.assert_allclose(out, PICTURE[::-1, ::-1] / 2, atol=0.5)
