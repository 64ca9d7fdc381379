"""Which images a folder has, and which class and split each is in. An image's one grey level is its number."""

import os
import re

import numpy as np
import pytest
from PIL import Image

from batches import everything
from corundum import FormatError
from corundum.data import open_data


@pytest.fixture
def write(tmp_path):
    """`write("a/{x,y}", 2)` puts two images into a/x and two into a/y, and gives their numbers."""
    numbers = iter(range(256))

    def write(pattern, count=2, suffix=".png"):
        before, choices, after = re.fullmatch(r"([^{]*)\{?([^}]*)\}?(.*)", pattern).groups()
        written = []
        for choice in choices.split(","):
            (folder := tmp_path / f"{before}{choice}{after}").mkdir(parents=True, exist_ok=True)
            for _ in range(count):
                written.append(number := next(numbers))
                Image.new("L", (2, 2), number).save(folder / f"{number}{suffix}", "PNG")
        return written

    return write


def numbers_in(examples):
    return sorted(everything(examples)[0][:, 0, 0, 0].tolist()) if len(examples) else []


@pytest.mark.parametrize(
    ("training", "held", "unused"),
    [
        ("training_set/{cats,dogs}", "test_set/{cats,dogs}", "single_prediction"),
        ("seg_train/seg_train/{cats,dogs}", "seg_test/seg_test/{cats,dogs}", "seg_pred/seg_pred"),
        ("train/train/{cats,dogs}", "valid/{Cats,Dogs}", "test/{cats,dogs}"),
        ("zip/TrainImages/{cats,dogs}", "zip/holdout/{cats,dogs}", None),
        ("entraînement/{cats,dogs}", "prüfen/{cats,dogs}", None),
        ("训练集/{cats,dogs}", "测试集/{cats,dogs}", None),
        ("Обучение/{cats,dogs}", None, "тест"),
        ("data/{cats,dogs}", "test/{cats}", None),
        ("train_images/{cats,dogs}", None, "test_images"),
        ("train/{cats,dogs}", None, "val/images"),
    ],
)
def test_splits_are_told_by_their_subfolders(tmp_path, write, training, held, unused):
    wanted = write(training, 4), write(held) if held else []
    if unused:
        write(unused)
    splits = open_data(tmp_path, validation=0)
    assert splits.preprocessing.classes == ("cats", "dogs")
    assert (numbers_in(splits.training), numbers_in(splits.validation)) == wanted
    assert [unused.split("/")[0] in note for note in splits.left_out] == [True] * bool(unused)


@pytest.mark.parametrize(
    "patterns",
    [("cats/{a,b}", "dogs/{c,d}"), *((f"cats/{x}", f"dogs/{x}") for x in ("{train,test}", "{treino,teste}"))],
)
def test_classes_may_have_subfolders(tmp_path, write, patterns):
    list(map(write, patterns))
    assert open_data(tmp_path).preprocessing.classes == ("cats", "dogs")


def test_masks_are_neither_a_class_nor_samples(tmp_path, write):
    wanted = write("covid/images") + write("normal/images", 6)
    write("covid/{masks,lung masks}"), write("normal/masks", 6)
    splits = open_data(tmp_path, validation=0)
    assert (splits.preprocessing.classes, numbers_in(splits.training)) == (("covid", "normal"), wanted)
    assert [note.endswith("as masks are no samples") for note in splits.left_out] == [True] * 3
    with pytest.raises(FormatError, match="at least two classes"):
        open_data(tmp_path / "covid")


def test_a_mask_may_be_a_class(tmp_path, write):
    write("{mask,no_mask}")
    assert open_data(tmp_path).preprocessing.classes == ("mask", "no_mask")


def test_a_table_of_labels_is_not_passed_over_for_its_encoding(tmp_path, write):
    write("{part1,part2}")
    (tmp_path / "a.csv").write_text("file,label\n0.png,кот\n1.png,пёс\n2.png,кот\n3.png,пёс\n", "cp1251")
    with pytest.raises(FormatError, match="--encoding"):
        open_data(tmp_path)
    assert open_data(tmp_path, target="label", encoding="cp1251").preprocessing.classes == ("кот", "пёс")


@pytest.mark.parametrize("count", [2, 8])
def test_siblings_with_the_same_subfolders_need_a_decision(tmp_path, write, count):
    write("cats/{in,out}", count), write("dogs/{in,out}")
    with pytest.raises(FormatError, match="same subfolders, 'in', 'out'. Set --folders"):
        open_data(tmp_path)
    assert open_data(tmp_path, folders="classes").preprocessing.classes == ("cats", "dogs")
    assert open_data(tmp_path, folders="splits").preprocessing.classes == ("in", "out")


@pytest.mark.parametrize(
    "patterns",
    [
        ("lernen/{cats,dogs}", "prüfen"),
        ("lernen/{cats,dogs}", "prüfen", "prüfen", "prüfen"),
        ("{cats,dogs}", "pets/{cats,dogs}"),
        ("small/train/{cats,dogs}", "small/test/{cats,dogs}", "large/train/{cats,dogs}"),
        ("train/{steam,diesel}", "car/{van,suv}", "bus/{city,coach}"),
    ],
)
def test_a_folder_that_may_hold_the_classes_is_not_taken_for_one(tmp_path, write, patterns):
    list(map(write, patterns))
    with pytest.raises(FormatError, match="--folders"):
        open_data(tmp_path)
    tops = sorted(path.name for path in tmp_path.iterdir())
    assert list(open_data(tmp_path, folders="classes").preprocessing.classes) == tops


@pytest.mark.parametrize("names", ["train_images,test_images,extra", "entrenamiento,validación,prueba", "학습,테스트"])
def test_splits_without_classes_are_no_classes(tmp_path, write, names):
    write(f"{{{names}}}")
    with pytest.raises(FormatError, match="needs a subfolder for each class"):
        open_data(tmp_path)


def test_images_are_found_by_their_content_and_the_rest_is_counted(tmp_path, write):
    wanted = [number for suffix in (".png", "", ".jpe", ".jpg_large") for number in write("{a,b}", 1, suffix)]
    write("")
    (tmp_path / "a" / "0.png.bak").write_bytes((tmp_path / "a" / "0.png").read_bytes())
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / "scan.nii").write_bytes(b"\1\2\3")
    splits = open_data(tmp_path, validation=0)
    assert numbers_in(splits.training) == wanted
    assert [note.partition(",")[0] for note in splits.left_out] == [
        "2 images in '.'",
        "the folder 'c'",
        "1 file ending in '.bak'",
    ]


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_links_are_followed_but_not_in_circles(tmp_path, write):
    wanted = write("set/{a,b}") + write("elsewhere")
    (tmp_path / "set/a/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "set")
    assert numbers_in(open_data(tmp_path / "set", validation=0).training) == wanted


@pytest.mark.parametrize(
    ("place", "header", "row"),
    [
        ("", "file,label\n", "{}.png,{}"),
        ("", "", "{}.png,{}"),
        ("images", "breed;id\n", "{1};{0}"),
        ("images", "no,path,class,width\n", "{0},C:\\images\\{0}.PNG,{1},2"),
    ],
)
def test_a_table_labels_the_images(tmp_path, write, place, header, row):
    write(place, 7)
    rows = [row.format(number, "ab"[number % 2]) for number in (5, 4, 3, 2, 1, 0, 99)]
    (tmp_path / "labels.csv").write_text(header + "\n".join(rows))
    splits = open_data(tmp_path, validation=0)
    images, labels = everything(splits.training)
    assert (images[:, 0, 0, 0].tolist(), labels.tolist()) == ([5, 4, 3, 2, 1, 0], [1, 0] * 3)
    assert [note.rpartition(", as ")[2] for note in splits.left_out] == ["there is no such image", "no row labels them"]


def test_a_row_counter_does_not_name_the_images(tmp_path, write):
    write("", 6)
    rows = "".join(f"{row},{5 - row},{'ab'[row < 2]}\n" for row in range(6))
    (tmp_path / "labels.csv").write_text(f",image,label\n{rows}")
    images, labels = everything(open_data(tmp_path, validation=0).training)
    assert images[labels == 1, 0, 0, 0].tolist() == [5, 4]
    (tmp_path / "labels.csv").write_text(f"row,image,label\n{rows}")
    with pytest.raises(FormatError, match="each of 'row', 'image' may name the images"):
        open_data(tmp_path)


def test_a_folder_may_have_few_of_a_table_s_images(tmp_path, write):
    write("{part1,part2}")
    (tmp_path / "labels.csv").write_text("file,dx\n" + "".join(f"{n}.png,{'xy'[n % 2]}\n" for n in range(150, -1, -1)))
    assert open_data(tmp_path, target="dx").preprocessing.classes == ("x", "y")
    with pytest.raises(FormatError, match="not alike"):
        open_data(tmp_path)


def test_a_competition_s_tables_and_a_quantity(tmp_path, write):
    training, held = write("train", 4), write("test")
    for name, numbers in (("train", training), ("val", held), ("sample_submission", held)):
        (tmp_path / f"{name}.csv").write_text("id,age,sex\n" + "".join(f"{n},{n}.5,m\n" for n in numbers))
    with pytest.raises(FormatError, match="name the target"):
        open_data(tmp_path)
    splits = open_data(tmp_path, target="age")
    ages = splits.preprocessing.target.restore(everything(splits.validation)[1])
    np.testing.assert_allclose(ages.ravel(), np.add(held, 0.5), rtol=1e-6)
    assert (numbers_in(splits.training), splits.preprocessing.target.name) == (training, "age")


def test_a_table_and_subfolders_must_agree(tmp_path, write):
    write("{part1,part2}")
    (tmp_path / "meta.csv").write_text("image,dx\n0,x\n1,x\n2,y\n3,y\n")
    assert open_data(tmp_path).preprocessing.classes == ("part1", "part2")
    (tmp_path / "meta.csv").write_text("image,dx\n0,x\n1,y\n2,x\n3,y\n")
    with pytest.raises(FormatError, match="meta.csv label the images, and not alike.*--target.*--folders"):
        open_data(tmp_path)
    assert open_data(tmp_path, target="dx").preprocessing.classes == ("x", "y")
    assert open_data(tmp_path, folders="classes").preprocessing.classes == ("part1", "part2")


def test_an_image_with_two_labels_is_refused(tmp_path, write):
    write("", 3)
    (tmp_path / "boxes.csv").write_text("file,label\n0.png,a\n1.png,b\n2.png,a\n0.png,b\n")
    with pytest.raises(FormatError, match="row 5: '0.png' has another 'label'"):
        open_data(tmp_path)
