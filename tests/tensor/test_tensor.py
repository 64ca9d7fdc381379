"""Tensors are values, and behave as NumPy's arrays do."""

import copy
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import corundum as cr
from corundum import nn


def matrix():
    return cr.asarray(np.arange(6, dtype=np.float32).reshape(2, 3))


def address(x):
    return np.asarray(x).__array_interface__["data"][0]


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, cr.float32),
        ([[1, 2.0]], cr.float32),
        ([1, 2], cr.int64),
        (True, cr.bool),
        ([], cr.float32),
        (np.ones(2), cr.float64),
        ([np.ones(2)], cr.float64),
        (np.float64(1), cr.float64),
        (np.ones(2, ">i2"), cr.int16),
        (range(3), cr.int64),
    ],
)
def test_asarray_infers_the_dtype(data, dtype):
    x = cr.asarray(data)
    assert x.dtype == dtype
    assert_array_equal(x, np.asarray(data))


@pytest.mark.parametrize(
    ("data", "error"),
    [("a", cr.DTypeError), (None, cr.DTypeError), (1j, cr.DTypeError), ([[1], [1, 2]], cr.ShapeError)],
)
def test_asarray_refuses_what_is_no_array(data, error):
    with pytest.raises(error):
        cr.asarray(data)


def test_asarray_checks_integers_and_devices():
    with pytest.raises(OverflowError):
        cr.asarray([300], dtype=cr.uint8)
    with pytest.raises(cr.DeviceError, match="tpu"):
        cr.asarray(1.0, device="tpu")
    with pytest.raises(cr.DeviceError, match="tpu"):
        matrix().to("tpu")


def test_asarray_copies_and_stacks_tensors():
    source = np.zeros(2, np.float32)
    x = cr.asarray(source, requires_grad=True)
    source += 1
    stacked = cr.asarray([[x[0], 3.0], [x[1], x[1]]])
    assert stacked.tolist() == [[0, 3], [0, 0]]
    stacked.sum().backward()
    assert x.grad.tolist() == [1, 2]


VIEWS = {
    "slice": lambda x: x[0],
    "everything": lambda x: x[...],
    "detach": lambda x: x.detach(),
    "same shape": lambda x: x.reshape(2, 3),
    "same dtype": lambda x: x.astype(cr.float32),
    "same device": lambda x: x.to("cpu"),
    "transpose": lambda x: x.T,
    "plus": lambda x: +x,
    "first power": lambda x: x**1,
    "copy": lambda x: x.copy(),
    "asarray": cr.asarray,
    "data": lambda x: x.data,
    "numpy": np.asarray,
}
WRITES = {
    "item": lambda x: x.__setitem__((0, 1), 9),
    "add": lambda x: x.__iadd__(1),
    "zero": lambda x: x.zero_(),
    "data": lambda x: x.data.__setitem__(0, 9),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("view", VIEWS)
def test_what_was_taken_earlier_keeps_its_contents(view, write):
    x = matrix()
    taken = VIEWS[view](x)
    before = np.array(taken)
    WRITES[write](x)
    assert_array_equal(taken, before)
    assert not np.array_equal(x, matrix())


def test_writes_through_any_name_are_kept():
    held = {"x": matrix()}
    held["x"][0] += 1
    held["x"][1, 1] = 0
    assert held["x"].tolist() == [[1, 2, 3], [3, 0, 5]]
    assert cr.zeros(2).fill_(3).tolist() == [3, 3]


def test_an_owned_tensor_is_written_in_place():
    x = matrix()
    before = address(x)
    x[0] = 1
    x[1] += 1
    x.data[0, 0] = 7
    assert address(x) == before
    assert x.tolist() == [[7, 1, 1], [4, 5, 6]]


def test_a_tensor_can_be_written_from_itself():
    x = cr.arange(4)
    x[1:] = x[:-1]
    x[::-1] = x
    assert x.tolist() == [2, 1, 0, 0]


def test_data_writes_through():
    p = nn.Parameter(cr.ones(3))
    p.data -= 0.5
    p.data[0] = 2
    assert p.tolist() == [2, 0.5, 0.5]
    p.data.copy_(np.arange(3))
    held = p.data
    held *= 2
    held += 1
    assert p.tolist() == held.tolist() == [1, 3, 5]
    assert p.is_leaf
    assert p.requires_grad


def test_data_can_be_swapped_and_put_back():
    p = nn.Parameter(cr.ones(2))
    backup, p.data = p.data, cr.zeros(3, dtype=cr.float64)
    assert (p.shape, p.dtype) == ((3,), cr.float64)
    p.data = backup
    assert p.tolist() == [1, 1]


def test_in_place_operators_keep_the_shape_and_dtype():
    x, counts = matrix(), cr.arange(3)
    x += np.ones(3)
    assert x.dtype == cr.float32
    with pytest.raises(cr.DTypeError, match="keeps the dtype"):
        counts /= 2
    with pytest.raises(cr.ShapeError, match="keeps the shape"):
        counts += cr.zeros((2, 3), dtype=cr.int64)
    assert counts.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x.copy_(cr.ones(x.shape)),
        lambda x: x.fill_(2),
        lambda x: x.__iadd__(cr.ones(x.shape)),
        cr.zeros_like,
        nn.Parameter,
        copy.deepcopy,
    ],
)
def test_the_layout_is_kept(change):
    array = np.ones((4, 3, 2), np.float32).transpose(1, 2, 0)
    assert np.asarray(change(cr.asarray(array))).strides == array.strides


@pytest.mark.parametrize("operation", [operator.add, operator.truediv, operator.pow, operator.matmul, operator.lt])
def test_arrays_work_on_either_side(operation):
    a, b = np.random.default_rng(0).uniform(1, 2, (2, 3, 3)).astype(np.float32)
    for result in operation(a, cr.asarray(b)), operation(cr.asarray(a), b):
        assert isinstance(result, cr.Tensor)
        assert_allclose(result, operation(a, b), rtol=1e-6)


def test_numpy_takes_tensors():
    x = matrix().requires_grad_()
    assert np.mean(x) == 2.5
    assert np.concatenate([x, x]).shape == (4, 3)
    assert isinstance(np.float32(2) * x, cr.Tensor)


def test_numbers_that_are_equal_but_not_alike_stay_apart():
    one = cr.ones(())
    assert [(one / 0.0).item(), (one / -0.0).item()] == [np.inf, -np.inf]


def test_mismatched_shapes_name_the_operation_and_both_operands():
    with pytest.raises(cr.ShapeError, match=r"add of float32\[2, 3\] and float32\[2\]"):
        matrix() + cr.ones(2)
    with pytest.raises(cr.ShapeError, match=r"float32\[2, 3\] and float32\[2\]"):
        matrix() @ cr.ones(2)


def test_conversions_to_python():
    x = cr.asarray([2.5], dtype=cr.bfloat16)
    assert (x.item(), float(x), int(x), bool(x), f"{x:.2f}", x.tolist()) == (2.5, 2.5, 2, True, "2.50", [2.5])
    assert "abc"[cr.asarray(1)] == "b"
    assert 5 in matrix()
    assert repr(cr.asarray([1.0], requires_grad=True)) == "Tensor([1.], dtype=float32, requires_grad=True)"
    with pytest.raises(cr.ShapeError, match="one element"):
        bool(matrix())
    with pytest.raises(TypeError, match="no axes"):
        iter(cr.asarray(1))


def test_pickling_keeps_the_class_and_the_gradient():
    p = nn.Parameter(cr.asarray([1, 2], dtype=cr.bfloat16))
    p.sum().backward()
    restored = pickle.loads(pickle.dumps(p))  # noqa: S301
    assert type(restored) is nn.Parameter
    assert (restored.tolist(), restored.grad.tolist(), restored.dtype) == ([1, 2], [1, 1], cr.bfloat16)
    assert restored.requires_grad


def test_an_array_is_written_in_place_by_a_tensor():
    array = alias = np.ones(2, np.float32)
    alias += cr.asarray([1.0, 2.0])
    assert alias is array
    assert array.tolist() == [2, 3]


def test_numpy_cannot_write_to_a_tensor():
    x = cr.zeros(2)
    with pytest.raises(ValueError, match="read-only"):
        np.exp(np.ones(2), out=x)
    with pytest.raises(TypeError):
        np.add.at(x, [0], 1)
    assert x.tolist() == [0, 0]


def test_a_list_is_never_compared_by_identity():
    x = cr.asarray([1, 2])
    assert cr.equal(x, [1, 3]).tolist() == [True, False]
    with pytest.raises(TypeError, match="asarray"):
        operator.eq(x, [1, 2])


def test_floats_become_integers_alike_on_every_way_in():
    floats = np.array([np.nan, 1e30, -1.5])
    for x in cr.asarray(floats, dtype=cr.int32), cr.asarray(floats).to("int32"):
        assert x.tolist() == [0, 2**31 - 1, -1]


def test_gradients_stay_finite_where_the_true_ones_are():
    x = cr.asarray([1e-6, 1e6], requires_grad=True)
    (x**-4).sum().backward()
    assert_allclose(x.grad, [-4e30, -4e-30], rtol=1e-6)
    flat = cr.ones(3, requires_grad=True)
    flat.std().backward()
    assert flat.grad.tolist() == [0, 0, 0]


def test_no_grad_covers_the_body_of_a_generator_and_not_its_caller():
    @cr.no_grad()
    def modes():
        sent = yield cr.is_grad_enabled()
        yield sent, cr.is_grad_enabled()

    generator = modes()
    assert next(generator) is False
    assert cr.is_grad_enabled()
    assert generator.send(7) == (7, False)
    assert list(generator) == []


def test_lengths_and_axes_may_come_as_an_array():
    array = np.arange(24.0).reshape(2, 3, 4)
    x, order, shape = cr.asarray(array), np.argsort([1, 2, 0]), np.array([4, -1])
    for actual in (x.transpose(order), cr.permute_dims(x, order)):
        np.testing.assert_array_equal(actual, array.transpose(order))
    for actual in (x.reshape(shape), cr.reshape(x, shape)):
        np.testing.assert_array_equal(actual, array.reshape(shape))
    np.testing.assert_array_equal(x.sum(order[:2]), array.sum((2, 0)))


def test_asarray_without_a_copy_gives_the_tensor_itself_or_raises():
    x = cr.zeros(3)
    assert cr.asarray(x, copy=False) is cr.astype(x, cr.float32, copy=False) is x
    with pytest.raises(ValueError, match="asarray copies"):
        cr.asarray(x, dtype=cr.float64, copy=False)


def test_an_axis_out_of_range_is_an_index_error_too():
    with pytest.raises(IndexError, match="Axis 5") as caught:
        cr.expand_dims(cr.zeros(3), axis=5)
    assert isinstance(caught.value, cr.ShapeError)


def test_a_mask_of_length_zero_selects_nothing():
    x, mask = matrix(), cr.zeros(0, dtype=cr.bool)
    x[mask] = 5
    assert (x[mask].shape, x[:, mask].shape, x.tolist()) == ((0, 3), (2, 0), matrix().tolist())


def test_numpys_error_settings_neither_reach_an_operation_nor_change():
    with np.errstate(all="raise"):
        assert (cr.ones(1) / 0).item() == cr.full((2,), 3e38).sum().item() == np.inf
        assert (cr.full((1,), 6e4, dtype=cr.float16) * 2).item() == np.inf
        assert set(np.geterr().values()) == {"raise"}
