import json

import numpy as np
import pytest

import corundum as cr
from corundum.data import Characters, Classes, Columns, Features, Pixels, Preprocessing, Quantities
from corundum.data.statistics import moments
from corundum.data.tables.columns import Column

CLASSES = Classes("kind", ("a", "\x1b[0m é"))
KINDS = {
    "pixels": Preprocessing(Pixels((2, 4, 5), (1, 0.1), (2, 1 / 3), zoom=1.25), CLASSES),
    "columns": Preprocessing(Columns((Column("c", ("x", "y")), Column("n", (), 0.1, 3.0, True))), CLASSES),
    "features": Preprocessing(Features((0.1,), (2.0,)), Quantities("price", (5.0,), (0.3,))),
    "characters": Preprocessing(Characters("?ab", 8), CLASSES),
}


@pytest.mark.parametrize("kind", KINDS)
def test_json_gives_back_an_equal_value(kind):
    assert Preprocessing.from_json(KINDS[kind].to_json()) == KINDS[kind]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"version": 1', '"version": 2', "version 2.*Upgrade"),
        ('"version": 1', '"version": "x"', "not a version"),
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
