import pickle
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from batches import everything
from corundum import FormatError
from corundum.data import DataLoader, Labelled, Pixels, Preprocessing, memory, open_data, write_image, write_record
from corundum.data.images import encode_image

IMAGES = np.random.default_rng(0).integers(256, size=(12, 16, 24, 3), dtype=np.uint8)
PLANES, LABELS, CLASSES = IMAGES.transpose(0, 3, 1, 2), np.arange(12) // 4, ("ant", "bee", "café")


def write_folder(folder, images=IMAGES, labels=LABELS):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / CLASSES[label]).mkdir(parents=True, exist_ok=True)
        write_image(folder / CLASSES[label] / f"{number:02}.{'PNG' if number % 2 else 'bmp'}", image)
    return folder


def write_records(path, labels=LABELS, broken=None):
    with path.open("wb") as file:
        for number, label in enumerate(labels):
            payload = b"junk" if number == broken else encode_image(IMAGES[number], ".png")
            write_record(file, Labelled(label, payload).packed())
    return path


@pytest.fixture(params=["cached", "streamed"])
def keeping(request, monkeypatch):
    if request.param == "streamed":
        monkeypatch.setattr(memory, "BUDGET", 0)
    return request.param


def test_a_folder_with_strays(tmp_path, keeping):
    write_folder(tmp_path)
    for stray in ("cover.png", "ant/._00.png", "ant/Thumbs.db", "bee/notes.txt", ".git/a.png", "__MACOSX/ant/a.png"):
        (tmp_path / stray).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / stray).write_text("stray")
    (tmp_path / "empty").mkdir()
    splits = open_data(tmp_path, validation=0)
    np.testing.assert_equal(everything(splits.training, num_workers=2), (PLANES, LABELS))
    pixels = splits.preprocessing.inputs
    np.testing.assert_allclose([pixels.mean, pixels.std], [PLANES.mean((0, 2, 3)), PLANES.std((0, 2, 3))])
    assert (splits.preprocessing.classes, splits.skipped) == (CLASSES, ())
    assert splits.training.slow == (keeping == "streamed")


@pytest.mark.parametrize("names", [("train", "val"), ("Training", "Testing"), ("set/train", "set/valid")])
def test_folders_that_come_split(tmp_path, names):
    write_folder(tmp_path / names[0])
    write_folder(tmp_path / names[1], IMAGES[:2], [1, 2])
    splits = open_data(tmp_path)
    assert len(splits.training) == 12
    np.testing.assert_equal(everything(splits.validation), (PLANES[:2], np.array([1, 2])))


def test_the_plots_of_a_run_among_the_images_are_no_class(tmp_path):
    (write_folder(tmp_path) / "run").mkdir()
    write_image(tmp_path / "run" / "curves.png", IMAGES[0])
    (tmp_path / "run" / "metrics.jsonl").touch()
    assert open_data(tmp_path).preprocessing.classes == CLASSES


def test_a_phone_s_image_is_named_as_skipped(tmp_path):
    (photo := write_folder(tmp_path) / "ant" / "IMG_1.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    assert open_data(tmp_path).skipped == (str(photo),)


def test_a_large_jpeg_decoded_small_is_much_the_same(tmp_path):
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(IMAGES[0]).resize((1200, 800), Image.Resampling.BICUBIC).save(tmp_path / "a.jpg", exif=turned)
    whole = Image.open(tmp_path / "a.jpg").transpose(Image.Transpose.ROTATE_270)
    expected = np.asarray(whole.resize((32, 48), Image.Resampling.BILINEAR), int).transpose(2, 0, 1)
    np.testing.assert_allclose(Pixels((3, 48, 32), [0] * 3, [1] * 3).encode(tmp_path / "a.jpg"), expected, atol=4)


def test_a_class_may_be_called_train(tmp_path):
    (write_folder(tmp_path) / "ant").rename(tmp_path / "train")
    assert open_data(tmp_path).preprocessing.classes == ("bee", "café", "train")


def test_an_unreadable_image_is_named_once_and_resuming_still_works(tmp_path, keeping, caplog):
    broken = write_folder(tmp_path) / "bee" / "05.PNG"
    broken.write_bytes(broken.read_bytes()[:200])

    def epoch(start):
        splits = open_data(tmp_path, validation=0, augment=["flip", "crop"])
        loader = DataLoader(splits.training, 3, shuffle=True, seed=0, num_workers=start)
        batches = [tuple(map(np.asarray, batch.data)) for batch in loader.batches(1, start=start)]
        assert splits.skipped == (str(broken),)
        return batches

    whole = epoch(0)
    assert caplog.text.count("05.PNG") == 1
    assert sum(len(labels) for _, labels in whole) == {"cached": 11, "streamed": 12}[keeping]
    np.testing.assert_equal(epoch(2), whole[2:])


def test_sizes_and_colours_are_learned(tmp_path):
    sizes = [(20, 30), (40, 22), (21, 21), (500, 300)]
    write_folder(tmp_path / "mixed", [np.full((*size, 3), size[0] % 99, np.uint8) for size in sizes], [0, 0, 1, 1])
    assert open_data(tmp_path / "mixed", validation=0).preprocessing.input_shape == (1, 21, 21)
    write_folder(tmp_path / "large", [np.full((300, 600, 3), (n, 2, 3), np.uint8) for n in (0, 1)], [0, 1])
    assert open_data(tmp_path / "large").preprocessing.input_shape == (3, 112, 224)
    assert open_data(tmp_path / "large", image_size=8).preprocessing.input_shape == (3, 8, 8)


def test_imposed_pixels_scale_and_cut_the_middle_for_files_arrays_and_predictions(tmp_path, keeping):
    pixels, grey = Pixels((3, 24, 24), (1, 2, 3), (4, 5, 6), zoom=4 / 3), IMAGES[..., 0]
    scaled = np.array([Image.fromarray(each).resize((48, 32), Image.Resampling.BILINEAR) for each in grey])
    expected = scaled[:, None, 4:28, 12:36].repeat(3, 1)
    np.savez(tmp_path / "arrays.npz", x=grey / 255, y=LABELS)
    for path in (write_folder(tmp_path / "files", grey), tmp_path / "arrays.npz"):
        splits = open_data(path, validation=0, pixels=pixels)
        assert splits.preprocessing.inputs == pixels
        np.testing.assert_array_equal(everything(splits.training)[0], expected)
    np.testing.assert_array_equal(pixels.encode(tmp_path / "files" / "ant" / "01.PNG"), expected[1])


def test_augmentation_shifts_and_flips_training_images_only(tmp_path):
    splits = open_data(write_folder(tmp_path), validation=0.25, augment=["flip", "crop"])
    plain = open_data(tmp_path, validation=0.25)
    np.testing.assert_equal(everything(splits.validation), everything(plain.validation))
    padded = np.pad(everything(plain.training)[0][0], [(0, 0), (2, 2), (3, 3)], "edge")
    windows = [padded[:, top : top + 16, left : left + 24] for top in range(5) for left in range(7)]
    possible = {window[..., ::step].tobytes() for window in windows for step in (1, -1)}
    loader = DataLoader(splits.training, sampler=[0], seed=0)
    assert {np.asarray(image).tobytes() for _ in range(800) for image, _ in loader} == possible
    assert len({np.asarray(splits.training[0][0]).tobytes() for _ in range(20)} & possible) > 1


def test_records(tmp_path, keeping):
    write_records(tmp_path / "set_train.rec")
    write_records(tmp_path / "set_val.rec", LABELS[:3], broken=2)
    for path in (tmp_path, tmp_path / "set_train.rec"):
        splits = open_data(path)
        np.testing.assert_equal(everything(pickle.loads(pickle.dumps(splits.training))), (PLANES, LABELS))  # noqa: S301
        np.testing.assert_array_equal(everything(splits.validation)[0][:2], PLANES[:2])
        [skipped] = splits.skipped
        assert "set_val.rec, record at offset" in skipped


def test_records_with_several_labels_are_for_regression(tmp_path):
    labels = np.arange(24.0).reshape(12, 2) ** 2
    splits = open_data(write_records(tmp_path / "a.rec", labels), validation=0)
    np.testing.assert_allclose(splits.preprocessing.target.restore(everything(splits.training)[1]), labels, atol=1e-4)


def test_what_is_no_set_of_images(tmp_path):
    with pytest.raises(FormatError, match="at least two classes"):
        open_data(write_folder(tmp_path / "one", labels=LABELS * 0))
    with pytest.raises(FormatError, match="no subfolder of images for each class"):
        open_data(tmp_path / "one" / "ant")
    for path in write_folder(tmp_path / "broken").glob("*/*"):
        path.write_text("junk")
    with pytest.raises(FormatError, match="none of the training images can be read"):
        open_data(tmp_path / "broken")
    with pytest.raises(FormatError, match="augment must be among"):
        open_data(tmp_path, augment="rotate")


def write_classes(folder, images, suffix="png"):
    for number, image in enumerate(images):
        (folder / CLASSES[number % 2]).mkdir(exist_ok=True)
        Image.fromarray(image).save(folder / CLASSES[number % 2] / f"{number}.{suffix}")
    return np.concatenate([images[::2], images[1::2]])


@pytest.mark.parametrize(
    ("low", "high", "dtype", "fill"),
    [(0, 1023, "uint16", None), (7700, 7955, "uint16", 0), (-25, -5, "float32", -9999), (0, 0.01, "float32", np.nan)],
)
def test_the_range_of_deep_greys_is_learned_and_stored(tmp_path, keeping, low, high, dtype, fill):
    shares = IMAGES[:8, ..., 0] / 255
    deep = (low + (high - low) * shares).astype(dtype)
    if fill is not None:
        deep[:, :2] = fill
    write_classes(tmp_path, deep, "tif")
    splits = open_data(tmp_path, validation=0)
    frames, _ = everything(splits.training)
    seen, true = frames[:, 0, 2:].ravel(), np.concatenate([shares[::2], shares[1::2]])[:, 2:].ravel()
    assert np.corrcoef(seen, true)[0, 1] > 0.999
    assert np.ptp(seen) > 160
    pixels = Preprocessing.from_json(splits.preprocessing.to_json()).inputs
    np.testing.assert_array_equal(pixels.encode(tmp_path / "ant" / "0.tif"), frames[0])
    given = open_data(tmp_path, validation=0, pixels=Pixels((1, 16, 24), [0], [1]))
    np.testing.assert_array_equal(everything(given.training)[0], frames)


@pytest.mark.parametrize("options", [{}, {"image_size": (8, 12)}])
def test_a_model_of_deep_arrays_takes_files_of_the_same_levels(tmp_path, options):
    deep = IMAGES[..., 0].astype(np.uint16) + 7700
    np.savez(tmp_path / "a.npz", x=deep, y=LABELS)
    Image.fromarray(deep[0]).save(tmp_path / "a.png")
    splits = open_data(tmp_path / "a.npz", validation=0, **options)
    sample = everything(splits.training)[0][0]
    assert np.ptp(sample) > 64
    np.testing.assert_allclose(splits.preprocessing.inputs.encode(tmp_path / "a.png"), sample, atol=0.51)


@pytest.mark.parametrize(("inks", "background"), [((0, 0), 255), ((255, 255), 0), ((0, 255), 128)])
def test_drawings_get_a_background_on_which_they_show(tmp_path, inks, background):
    strokes = IMAGES[:4, ..., 0] > 200
    ink = np.broadcast_to(np.reshape(inks * 2, (4, 1, 1)), strokes.shape)
    drawings = write_classes(tmp_path, np.stack([ink, 255 * strokes], -1).astype(np.uint8))
    frames, _ = everything(open_data(tmp_path, validation=0).training)
    np.testing.assert_array_equal(frames[:, 0], np.where(drawings[..., 1], drawings[..., 0], background))


def test_images_that_are_wholly_transparent_show_their_colours(tmp_path):
    images = write_classes(tmp_path, np.pad(IMAGES[:4], [(0, 0)] * 3 + [(0, 1)]))
    frames, _ = everything(open_data(tmp_path, validation=0).training)
    np.testing.assert_array_equal(frames, images[..., :3].transpose(0, 3, 1, 2))


def test_images_that_come_out_alike_are_refused(tmp_path, keeping):
    write_classes(tmp_path, IMAGES[[0] * 4])
    with pytest.raises(FormatError, match="come out alike"):
        open_data(tmp_path)


def test_dim_colours_in_16_bits_are_refused(tmp_path):
    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    for name, image in zip(CLASSES, IMAGES, strict=False):
        lines = b"".join(b"\0" + (line.astype(int) * 4).astype(">u2").tobytes() for line in image)
        parts = b"IHDR" + struct.pack(">IIBBBBB", 24, 16, 16, 2, 0, 0, 0), b"IDAT" + zlib.compress(lines), b"IEND"
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, parts)))
    with pytest.raises(FormatError, match="colour images of 16 bits"):
        open_data(tmp_path)


def test_a_class_with_no_readable_image_is_refused(tmp_path):
    (write_folder(tmp_path) / "phone").mkdir()
    (tmp_path / "phone" / "a.heif").write_bytes(b"\0\0\0\x18ftypheic")
    with pytest.raises(FormatError, match="no image of the classes 'phone' can be read"):
        open_data(tmp_path)
