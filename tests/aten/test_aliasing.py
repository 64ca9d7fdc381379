"""What the package's docstring promises of writes and views."""

import pytest

import corundum as cr
from corundum.aten import OPERATORS, UnsupportedOperatorError


def call(name, *args, **kwargs):
    return OPERATORS[name if "." in name else f"{name}.default"](*args, **kwargs)


def matrix():
    return cr.asarray([[1.0, 2.0], [3.0, 4.0]])


def test_a_write_reaches_the_bases_of_a_view():
    x = matrix()
    row = call("select.int", call("t", x), 0, 1)
    assert call("mul_.Tensor", row, 10) is row
    assert x.tolist() == [[1, 20], [3, 40]]


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: call("clone", x),
        lambda x: call("contiguous", call("t", x)),
        lambda x: call("_to_copy", x, dtype=cr.float32),
        lambda x: call("to.dtype", x, cr.float32, False, True),
        lambda x: call("cat", [x]),
        lambda x: call("view_copy", x, [4]),
        lambda x: call("repeat", x, [1, 1]),
        lambda x: call("copy", matrix(), x),
        lambda x: call("slice_scatter", matrix(), x),
        lambda x: call("index_select", x, 0, cr.arange(2)),
        lambda x: call("split_copy.Tensor", x, 1)[0],
    ],
)
def test_other_results_are_independent(operation):
    x = matrix()
    call("zero_", operation(x))
    assert x.tolist() == matrix().tolist()


@pytest.mark.parametrize("view", [("expand", [3, 2, 2]), ("diagonal",), ("unfold", 0, 1, 1)])
def test_a_write_that_would_be_lost_is_refused(view):
    with pytest.raises(ValueError, match="write"):
        call("zero_", call(view[0], matrix(), *view[1:]))


def test_a_filled_tensor_can_be_written_in_part():
    x = call("zeros", [2, 3])
    call("fill_.Scalar", call("slice.Tensor", x, 1, 1, 2), 7)
    assert x.tolist() == [[0, 7, 0]] * 2


def test_a_functional_batch_norm_leaves_its_statistics():
    mean, variance = cr.zeros(2), cr.ones(2)
    *_, moved, _ = call("_native_batch_norm_legit_functional", matrix(), None, None, mean, variance, True, 0.5, 1e-5)
    assert (mean.tolist(), moved.tolist()) == ([0, 0], [1, 1.5])


def test_a_refusal_names_the_operator():
    with pytest.raises(UnsupportedOperatorError, match="aten.as_strided.default: .* without the strides"):
        call("as_strided", matrix(), [2], [3])
    with pytest.raises(UnsupportedOperatorError, match="aten.max_pool1d.default: .* int64"):
        call("max_pool1d", cr.arange(4)[None], [2])
