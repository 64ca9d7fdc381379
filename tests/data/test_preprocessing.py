import json

import numpy as np
import pytest

import corundum as cr
from corundum.data import Characters, Classes, Columns, Features, Pixels, Preprocessing, Quantities
from corundum.data.preprocessing import stored_form
from corundum.data.statistics import moments
from corundum.data.tables.columns import Column
from corundum.data.tables.dates import Dates

CLASSES = Classes("kind", ("a", "\x1b[0m é"))
KINDS = {
    "pixels": Preprocessing(Pixels((2, 4, 5), (1, 0.1), (2, 1 / 3), zoom=1.25, span=(1, 9), background=None), CLASSES),
    "columns": Preprocessing(Columns((Column("c", ("x", "y")), Column("n", (), 0.1, 3.0, True))), CLASSES),
    "dates": Preprocessing(Columns((Column("1", unit="", dates=Dates(("hour",), "dmy")),), "id", ("", "1")), CLASSES),
    "features": Preprocessing(Features((0.1,), (2.0,)), Quantities("price", (5.0,), (0.3,))),
    "characters": Preprocessing(Characters("?ab", 8), CLASSES),
}


@pytest.mark.parametrize("kind", KINDS)
def test_json_gives_back_an_equal_value(kind):
    assert Preprocessing.from_json(KINDS[kind].to_json()) == KINDS[kind]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 2', '"version": 3', "version 3.*Upgrade"),
        ('"version": 2', '"version": 1', "damaged"),
        ("[1.0, 9.0]", "[9.0, 1.0]", "span from a low level"),
        ('"version": 2', '"version": "x"', "not a version"),
        ('"pixels"', '"sound"', "damaged"),
        ("[2, 4, 5]", "[2, 4]", "channels, height, width"),
        ("[2, 4, 5]", '[2, "4", 5]', "'4' is no int"),
        ("[2.0,", "[0,", "positive std"),
        ("1.25", "NaN", "nan is no float"),
        ('"zoom"', '"boom"', "damaged"),
        ("}}", "", "damaged"),
    ],
)
def test_damaged_json_is_refused(old, new, cause):
    with pytest.raises(cr.FormatError, match=cause):
        Preprocessing.from_json(KINDS["pixels"].to_json().replace(old, new))


def test_the_stored_form_stays_readable():
    inputs, target = {"kind": "features", "mean": [0.1], "std": [2]}, {"name": "price", "mean": [5], "std": [0.3]}
    stored = {"version": 1, "inputs": inputs, "target": {"kind": "quantities", **target}}
    assert Preprocessing.from_json(json.dumps(stored)) == KINDS["features"]


@pytest.mark.parametrize(
    "inputs",
    [
        '"pixels", "shape": [1, 2, 2], "mean": [1.0], "std": [2.0], "zoom": 1.0, "white": 255.0',
        '"columns", "columns": [{"name": "n", "categories": [], "mean": 0.5, "std": 2.0, "gaps": false}]',
    ],
)
def test_version_1_opens_and_keeps_the_text_that_its_checkpoints_sum(inputs):
    text = (
        f'{{"version": 1, "inputs": {{"kind": {inputs}}}, "target": {{"kind": "classes", "name": "k", "names": []}}}}'
    )
    old = Preprocessing.from_json(text)
    assert stored_form(old, 1) == text
    assert Preprocessing.from_json(old.to_json()) == old


def test_a_column_of_version_1_takes_numbers_with_any_sign_or_none(tmp_path):
    (tmp_path / "a.csv").write_text("n\n50%\n50\n$50\n€50\n", encoding="utf-8")
    [rows] = Columns((Column("n", (), 0.0, 2.0),)).read(tmp_path / "a.csv")
    assert rows.inputs.ravel().tolist() == [0.25, 25, 25, 25]


def test_images_are_normalised_in_a_compiled_step():
    levels = np.random.default_rng(0).integers(256, size=(3, 2, 4, 5), dtype=np.uint8)
    expected = (levels - np.reshape([1, 0.1], (2, 1, 1))) / np.reshape([2, 1 / 3], (2, 1, 1))
    np.testing.assert_allclose(cr.compile(KINDS["pixels"].normalize)(cr.asarray(levels)), expected, rtol=1e-6)


def test_moments_survive_large_means_gaps_and_constants():
    values = np.random.default_rng(0).standard_normal((301, 3)) * [1, 5, 0] + [1e9, -3, 0.1]
    values[:150, 1] = np.nan
    present, mean, std = moments(np.array_split(values, 7))
    assert present.tolist() == [301, 151, 301]
    np.testing.assert_allclose(mean, np.nanmean(values, 0), rtol=1e-14)
    np.testing.assert_allclose(std, [*np.nanstd(values, 0)[:2], 1], rtol=1e-6)
