import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.torch_names import TABLE

ROWS = pytest.mark.parametrize(("theirs", "ours"), [row for section in TABLE.values() for row in section.items()])
PAGE = Path(__file__).parents[1] / "docs" / "pytorch.md"


def run(code, path=None):
    x = cr.arange(8.0).reshape(2, 4)
    names = {"x": x, "y": (x + 1) / 10, "mask": x > 2, "i": x.astype(int) % 3, "v": x[0], "array": np.ones(2)}
    names |= {"a": cr.ones((2, 3, 4)), "b": cr.ones((2, 4, 3)), "path": path}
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
