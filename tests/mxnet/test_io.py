import copy
from functools import partial

import numpy as np
import pytest

import corundum as cr
from corundum import mxnet as mx
from corundum.data.fashion_mnist import SAMPLE_FOLDER

IMAGES = np.random.default_rng(0).integers(0, 256, (5, 12, 16, 3), np.uint8)


def epoch(iterator):
    """Each batch's labels and its padding."""
    batches = [(batch.label[0].asnumpy().tolist(), batch.pad) for batch in iterator]
    iterator.reset()
    return batches


def counting(count=5, batch_size=2, **options):
    return mx.io.NDArrayIter(np.arange(count)[:, None] * 10, np.arange(count), batch_size, **options)


def test_descriptions():
    description = copy.deepcopy(mx.io.DataDesc("data", (3, 2), np.int32, "TN"))
    assert (description, description.dtype, description.layout) == (("data", (3, 2)), np.int32, "TN")
    layouts = ["NCHW", "TNC", "CHW", None, "__undefined__"]
    assert list(map(mx.io.DataDesc.get_batch_axis, layouts)) == [0, 1, -1, 0, 0]


@pytest.mark.parametrize(
    ("handle", "first", "second"),
    [
        ("pad", [([0, 1], 0), ([2, 3], 0), ([4, 0], 1)], [([0, 1], 0), ([2, 3], 0), ([4, 0], 1)]),
        ("discard", [([0, 1], 0), ([2, 3], 0)], [([0, 1], 0), ([2, 3], 0)]),
        ("roll_over", [([0, 1], 0), ([2, 3], 0)], [([4, 0], 1), ([1, 2], 0), ([3, 4], 0)]),
    ],
)
def test_the_last_batch(handle, first, second):
    iterator = counting(last_batch_handle=handle)
    assert [epoch(iterator), epoch(iterator)] == [first, second]


def test_a_batch_larger_than_the_data():
    assert epoch(counting(2, 5)) == [([0, 1, 0, 1, 0], 3)]


def test_shuffling_keeps_samples_with_their_labels():
    iterator = counting(40, 40, shuffle=True)
    assert iterator.iter_next()
    labels = iterator.getlabel()[0].asnumpy()
    np.testing.assert_array_equal(iterator.getdata()[0].asnumpy()[:, 0], labels * 10)
    assert sorted(labels) == list(range(40)) != labels.tolist()


def test_names_and_layouts():
    iterator = mx.io.NDArrayIter({"b": np.ones((7, 4)), "a": np.ones((7, 4, 3))}, batch_size=2, layout="TNC")
    assert (iterator.provide_data, iterator.provide_label) == ([("a", (7, 2, 3)), ("b", (7, 2))], [])
    assert [[x.shape for x in batch.data] for batch in iterator] == [[(7, 2, 3), (7, 2)]] * 2
    with pytest.raises(ValueError, match="as many samples"):
        mx.io.NDArrayIter(np.ones(3), np.ones(4))


def test_wrappers():
    assert [labels for labels, _ in epoch(mx.io.ResizeIter(counting(4), 3))] == [[0, 1], [2, 3], [0, 1]]
    both = mx.io.PrefetchingIter([counting(), counting()], [{"data": "left"}, {"data": "right"}])
    assert both.provide_data == [("left", (2, 1)), ("right", (2, 1))]
    assert epoch(both) == epoch(both) == epoch(counting())
    assert len(both.next().data) == 2


def test_csv(tmp_path):
    (tmp_path / "x.csv").write_bytes(b"\xef\xbb\xbf1, 2\r\n,\r\n3,4,\r\n5,6")
    (tmp_path / "y.csv").write_text("7\n8\n9\n")
    iterator = mx.io.CSVIter(data_csv=tmp_path / "x.csv", data_shape=(2,), label_csv=tmp_path / "y.csv", batch_size=2)
    assert [epoch(iterator), epoch(iterator)] == [[([7, 8], 0), ([9, 7], 1)], [([8, 9], 0)]]
    assert iterator.next().data[0].asnumpy().tolist() == [[1, 2], [3, 4]]
    with pytest.raises(cr.FormatError, match="rows of 2 numbers"):
        mx.io.CSVIter(data_csv=tmp_path / "x.csv", data_shape=(3,), batch_size=2)
    (tmp_path / "x.csv").write_text("# left,right\n1,2\n#DIV/0!,4\n")
    with pytest.raises(cr.FormatError, match="#DIV/0!"):
        mx.io.CSVIter(data_csv=tmp_path / "x.csv", data_shape=(2,), batch_size=2)


def test_mnist():
    images, labels = SAMPLE_FOLDER / "t10k-images-idx3-ubyte.gz", SAMPLE_FOLDER / "t10k-labels-idx1-ubyte.gz"
    batch = mx.io.MNISTIter(image=images, label=labels, batch_size=3, shuffle=False).next()
    np.testing.assert_array_equal(batch.data[0].asnumpy(), cr.data.read_idx(images)[:3, None] / 256)
    np.testing.assert_array_equal(batch.label[0].asnumpy(), cr.data.read_idx(labels)[:3])
    flat = mx.io.MNISTIter(image=images, label=labels, batch_size=3, flat=True, input_shape=(9,), prefetch_buffer=2)
    assert flat.provide_data[0].shape == (3, 784)
    with pytest.raises(TypeError, match="Did you mean batch_size"):
        mx.io.MNISTIter(image=images, label=labels, batchsize=3)


@pytest.fixture
def images(tmp_path):
    with mx.recordio.MXIndexedRecordIO(tmp_path / "a.idx", tmp_path / "a.rec", "w") as writer:
        for number, image in enumerate(IMAGES):
            writer.write_idx(number, mx.recordio.pack_img((0, number, number, 0), image[..., ::-1], img_fmt=".png"))
    return partial(mx.io.ImageRecordIter, path_imgrec=tmp_path / "a.rec", data_shape=(3, 8, 8), batch_size=2)


def test_images_are_cropped_mirrored_and_normalised(images):
    iterator = images(mirror=True, mean_r=10, mean_b=30, std_g=4, scale=0.5, verbose=False)
    assert (iterator.provide_data, iterator.provide_label) == ([("data", (2, 3, 8, 8))], [("softmax_label", (2,))])
    expected = (IMAGES[:2, 2:10, 11:3:-1] - [10, 0, 30]) * 0.5 / [1, 4, 1]
    np.testing.assert_array_equal(iterator.next().data[0].asnumpy(), expected.transpose(0, 3, 1, 2))


def test_epochs_and_parts_of_images(images, tmp_path):
    whole, iterator = [([0, 1], 0), ([2, 3], 0), ([4, 0], 1)], images(path_imgidx=tmp_path / "a.idx")
    assert [epoch(iterator) for _ in range(3)] == [whole, [([1, 2], 0), ([3, 4], 0)], whole]
    iterator = images(round_batch=False)
    assert epoch(iterator) == epoch(iterator) == whole
    assert epoch(images(num_parts=2, part_index=1, batch_size=3)) == [([2, 3, 4], 0)]
    ((labels, _),) = epoch(images(shuffle=True, batch_size=5))
    assert sorted(labels) == [0, 1, 2, 3, 4] != labels


def test_a_second_reset_rewinds_what_went_round(images, tmp_path):
    np.savetxt(table := tmp_path / "numbers.csv", range(5))
    for iterator in (images(), mx.io.CSVIter(data_csv=table, label_csv=table, data_shape=(1,), batch_size=2)):
        first = epoch(iterator)
        iterator.reset()
        assert epoch(iterator) == first != epoch(iterator)


def test_labels_from_a_list_and_a_mean_image(images, tmp_path):
    (tmp_path / "a.lst").write_text("".join(f"{n}\t{n + 5}\t1\t{n}.png\n" for n in range(5)))
    batch = images(path_imglist=tmp_path / "a.lst", label_width=2, mean_img=tmp_path / "mean.bin").next()
    assert batch.label[0].asnumpy().tolist() == [[5, 1], [6, 1]]
    expected = (IMAGES - IMAGES.mean(0))[:2, 2:10, 4:12].transpose(0, 3, 1, 2)
    np.testing.assert_allclose(batch.data[0].asnumpy(), expected, atol=1e-4)


@pytest.mark.parametrize(
    "options",
    [
        {"rand_crop": True},
        {"rand_mirror": True},
        {"random_resized_crop": True, "min_random_area": 0.3, "min_aspect_ratio": 0.75, "max_aspect_ratio": 1.33},
        {"min_crop_size": 5, "max_crop_size": 12, "inter_method": 10},
        {"max_rotate_angle": 20, "max_shear_ratio": 0.1, "max_aspect_ratio": 0.2, "min_random_scale": 0.5},
        {"rotate_list": "0,90,180", "pad": 2, "resize": 6},
        {"brightness": 0.3, "contrast": 0.3, "saturation": 0.3},
        {"random_h": 30, "random_s": 50, "random_l": 50},
        {"pca_noise": 0.1},
        {"max_random_contrast": 0.2, "max_random_illumination": 9},
    ],
    ids=lambda options: next(iter(options)),
)
def test_augmentation_depends_on_the_seed_and_the_epoch_but_not_on_the_threads(images, options):
    def two_epochs(**more):
        iterator = mx.io.ResizeIter(images(**options, **more, round_batch=False), 6)
        return np.reshape([batch.data[0].asnumpy() for batch in iterator], (2, -1))

    first = two_epochs(preprocess_threads=1)
    np.testing.assert_array_equal(first, two_epochs(preprocess_threads=3))
    assert (first[0] != first[1]).any()
    assert (first != two_epochs(seed=1)).any()


def test_bad_images(images, tmp_path):
    with pytest.raises(mx.MXNetError, match="no argument rand_crops"):
        images(rand_crops=True)
    with pytest.raises(mx.MXNetError, match="offset 0: it has 1 labels"):
        images(label_width=3).next()
    with mx.recordio.MXRecordIO(tmp_path / "a.rec", "w") as writer:
        writer.write(mx.recordio.pack((0, 0, 0, 0), b"no image"))
    with pytest.raises(mx.MXNetError, match="a.rec, the record at offset 0: .* not an image"):
        images().next()
