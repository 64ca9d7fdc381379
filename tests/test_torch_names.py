import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.torch_names import TABLE

ROWS = pytest.mark.parametrize(("theirs", "ours"), [row for section in TABLE.values() for row in section.items()])
PAGE = Path(__file__).parents[1] / "docs" / "porting.md"


def run(code, path=None):
    x = cr.arange(8.0).reshape(2, 4)
    names = {"x": x, "y": (x + 1) / 10, "mask": x > 2, "i": x.astype(int) % 3, "v": x[0], "array": np.ones(2)}
    names |= {"a": cr.ones((2, 3, 4)), "b": cr.ones((2, 4, 3)), "path": path}
    names |= {"hidden": (hidden := 2 * cr.ones(2, requires_grad=True)), "loss": hidden.sum()}
    exec(code, names | {"torch": cr, "cr": cr, "nn": nn, "F": nn.functional, "np": np})  # noqa: S102


@ROWS
def test_each_row_has_an_error_that_gives_ours_which_works_and_is_documented(theirs, ours, tmp_path):
    cr.save({}, path := tmp_path / "weights")
    with pytest.raises((AttributeError, TypeError, cr.ShapeError)) as caught:
        run(theirs, path)
    assert f"write `{ours}`" in str(caught.value)
    run(ours, path)
    assert any(f"`{theirs}`" in line and f"`{ours}`" in line for line in PAGE.read_text().splitlines())


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("x.mean(dim=0, keepdim=True)", "`axis=` for PyTorch's `dim=`.*`keepdims=` for PyTorch's `keepdim=`"),
        ("cr.concat([x, y], dim=1)", "`axis=` for"),
        ("cr.concat([x, y], 1)", "by name: `axis=`"),
        ("cr.var(x, unbiased=False)", "`correction=`"),
        ("cr.linalg.vector_norm(x, dim=1)", "`axis=` for"),
        ("cr.linalg.cross(x, y, dim=1)", "`axis=` for"),
        ("cr.linalg.norm(x)", "vector_norm"),
        ("cr.clamp(x, 0, 1)", "x.clip"),
        ("cr.transpose(x, 0, 1)", "swapaxes"),
        ("values, positions = x.max(1)", "argmax"),
        ("values, positions = x.min(1)", "argmax"),
        ("x.max(1)[1]", "argmax"),
        ("x.max(1, keepdims=True)[0]", "argmax"),
        ("x.transpose(-2, -1)", "swapaxes"),
    ],
)
def test_other_habits(code, message):
    with pytest.raises((AttributeError, TypeError, cr.ShapeError), match=message):
        run(code)


def test_numpys_meanings_stay():
    x = cr.asarray([[1, 2], [4, 3]])
    largest, (first, second) = x.max(1), x.max(axis=1)
    assert [largest[1].item(), first.item(), second.item(), *map(int, x.max(1))] == [4, 2, 4, 2, 4]
    assert x.transpose((0, 1)).tolist() == x.transpose(1, 0).T.tolist() == x.tolist()
    assert (x.size, type(x.size), (np.ones(1, np.float32) / x.size).dtype) == (4, int, np.float32)


@pytest.mark.parametrize(
    "largest",
    [
        "cr.max(x, axis=1)",
        "cr.min(x + 3, axis=1)",
        "cr.linalg.vector_norm(x, ord=cr.inf, axis=1)",
        "x[None].max((0, 2))",
    ],
)
def test_what_is_no_pair_in_pytorch_can_be_indexed_and_unpacked(largest):
    run(f"first, second = {largest}; assert [first, second, ({largest})[0], ({largest})[1]] == [3, 7, 3, 7]")


def test_the_hints_leave_no_other_trace():
    weight = nn.Parameter([1.0])
    assert not hasattr(weight, "view")
    assert "view" not in dir(weight)
    weight.view = "front"
    assert weight.view == "front"
    assert list(inspect.signature(cr.max).parameters) == ["x", "axis", "keepdims"]
    assert pickle.loads(pickle.dumps(cr.max)) is cr.max  # noqa: S301
    with pytest.raises(TypeError, match=r"cannot be interpreted as an integer$"):
        weight.sum(axis=0.5)


def unpacked(pair):
    first, _ = pair
    return first


@pytest.mark.parametrize(
    ("habit", "ours"),
    [
        (lambda x: unpacked(cr.sort(x)), "cr.argsort"),
        (lambda x: cr.sort(x)[0], "cr.argsort"),
        (lambda x: cr.sort(x, descending=True)[1], "cr.argsort"),
        (lambda x: x.min(-1)[-1], "argmax"),
        (lambda x: x.var(False), "correction=0"),
        (lambda x: x.std(True), "correction=0"),
        (lambda x: x.max(cr.asarray(0)), r"cr.maximum\(x, y\)"),
        (lambda x: x.min(x), r"cr.minimum\(x, y\)"),
        (lambda x: x[cr.ones(2, dtype=cr.uint8)], r"astype\(cr.bool\)"),
        (lambda x: x.__setitem__((..., np.ones(3, np.uint8)), 0), r"astype\(cr.bool\)"),
    ],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_a_spelling_that_would_silently_mean_something_else_raises(habit, ours, compiled):
    with pytest.raises((TypeError, IndexError), match=ours):
        (cr.compile(habit) if compiled else habit)(cr.asarray([[3.0, 1.0, 2.0], [9.0, 8.0, 7.0]]))


def test_numpys_meaning_of_those_can_still_be_had():
    x, positions = cr.asarray([[3.0, 1.0, 2.0], [9.0, 8.0, 7.0]]), cr.asarray([1, 1], dtype=cr.uint8)
    named = cr.sort(x)
    assert named[0].tolist() == cr.sort(x, axis=-1)[0].tolist() == unpacked(cr.sort(x, axis=1)).tolist() == [1, 2, 3]
    assert cr.take(x, positions, axis=0).tolist() == [[9, 8, 7]] * 2
    assert x[0][positions].tolist() == [1, 1]
