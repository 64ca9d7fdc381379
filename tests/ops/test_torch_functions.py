import numpy as np
import pytest

import corundum as cr
from corundum.linalg import distances
from symbolic import assert_symbolic
from twins import assert_like_pytorch

RNG = np.random.default_rng(0)
ARRAYS = {
    "x": RNG.normal(size=(4, 5)),
    "y": RNG.normal(size=(2, 30, 5)),
    "odd": np.array([[1, np.nan, 3], [np.inf, -np.inf, 2]]),
    "idx": RNG.integers(0, 3, (3, 5)),
}


@pytest.mark.parametrize(
    "code",
    [
        "x.split(2, dim=1), t.split(x, [1, 0, 3]), x[:0].split(3)",
        "x.chunk(4, -1), t.chunk(x, 2), x[:0].chunk(2)",
        "odd.nan_to_num(1.0, 2.0, -3.0), t.nan_to_num(odd.detach()), idx.nan_to_num()",
        "x.median(), t.median(x, 0), x.median(dim=1, keepdim=True).values, idx.median(), odd.detach().median(1)",
        "x.quantile(0.3), t.quantile(y, x[0].detach() ** 2 / 9, dim=1, keepdim=True), odd[0].detach().quantile(0.1)",
        *(f"x.quantile(0.4, 0, interpolation={way!r})" for way in ("lower", "higher", "nearest", "midpoint")),
        "idx[0].bincount(), t.bincount(idx[1], x[0].detach(), minlength=7), idx[0, :0].bincount()",
        *(
            f"t.scatter_reduce(x, {dim}, idx, y[0, :3], {way!r}, include_self={bool(dim)})"
            for dim in (0, 1)
            for way in ("sum", "prod", "mean", "amax", "amin")
        ),
        "(x * 1).scatter_reduce_(0, idx, y[0, :3], 'sum')",
        "t.cdist(x, y), t.cdist(x, x), t.cdist(y, x, p=1), t.cdist(x, y, 3.0), t.cdist(x, y, float('inf'))",
    ],
)
def test_results_and_gradients_are_pytorchs(code):
    assert_like_pytorch(code, **ARRAYS)


def test_cdist_in_blocks(monkeypatch):
    monkeypatch.setattr(distances, "_BLOCK_ELEMENTS", 300)
    assert_like_pytorch("t.cdist(y, x, p=1)", **ARRAYS)


def test_pieces_are_views():
    x = cr.zeros(4)
    x.chunk(2)[1].copy_(1)
    assert x.tolist() == [0, 0, 1, 1]


def test_one_trace_serves_many_sizes():
    def step(x, index):
        scattered = [cr.zeros((3, 4)).scatter_reduce(0, index, x, way) for way in ("mean", "amax")]
        ranked = x.median(0), x.median(), x.quantile([0.2, 0.9], 0)
        return x.chunk(2, 1), x.nan_to_num(), ranked, cr.cdist(x, x + 1), index[:, 0].bincount(x[:, 0], 3), scattered

    assert_symbolic(step, "b,4 b,4<3", [{"b": 5}, {"b": 7}])


@pytest.mark.parametrize(
    ("code", "error", "message"),
    [
        (lambda x: x.split(0), ValueError, "split_size must be at least 1"),
        (lambda x: x.split([1, 2]), cr.ShapeError, "do not add up"),
        (lambda x: x.split([3, -1]), ValueError, "at least 0"),
        (lambda x: x.chunk(0), ValueError, "chunks must be"),
        (lambda x: x[:0].median(), cr.ShapeError, "no elements"),
        (lambda x: x.quantile(1.5), ValueError, "between 0 and 1"),
        (lambda x: x.quantile(0.5, interpolation="cubic"), ValueError, "interpolation must be"),
        (lambda x: x[0].bincount(), cr.DTypeError, "counts integers"),
        (lambda x: cr.bincount([-1]), ValueError, "not negative"),
        (lambda x: cr.compile(lambda i: i.bincount(minlength=2))(cr.arange(3)), ValueError, "minlength above"),
        (lambda x: cr.compile(lambda i: i.bincount())(cr.arange(3)), cr.TraceError, "without a minlength"),
        (lambda x: x.scatter_reduce(0, [[0]], x, "max"), ValueError, "reduce must be"),
        (lambda x: x.scatter_reduce(0, [[2]], x, "sum"), IndexError, "out of range"),
        (lambda x: x.scatter_reduce(0, [[0]] * 3, x, "sum"), cr.ShapeError, "within the source"),
        (lambda x: cr.cdist(x, x.T), cr.ShapeError, "one width"),
    ],
)
def test_bad_input_is_refused(code, error, message):
    with pytest.raises(error, match=message):
        code(cr.ones((2, 3)))
