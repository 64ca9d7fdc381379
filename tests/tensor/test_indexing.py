import numpy as np
import pytest
from numpy.testing import assert_array_equal

import corundum as cr

SHAPE = (3, 4, 5)
ARRAY = np.arange(60, dtype=np.float32).reshape(SHAPE)
s = np.s_


def random_index(generator):
    def item(length):
        return [
            int(generator.integers(-length, length)),
            slice(*generator.integers(-6, 6, 2).tolist(), int(generator.choice([-2, -1, 1, 2]))),
            slice(None),
            generator.integers(-length, length, [(2,), (3, 1), ()][generator.integers(3)]),
            generator.permutation(length) < 2,
        ][generator.integers(5)]

    items = [item(length) for length in SHAPE]
    start = generator.integers(4)
    if generator.random() < 0.5:
        items[start : start + generator.integers(3)] = [...]
    if generator.random() < 0.3:
        items.insert(generator.integers(len(items) + 1), None)
    return tuple(items)


def check(index):
    expected = ARRAY[index]
    x = cr.asarray(ARRAY, requires_grad=True)
    assert_array_equal(np.asarray(x[index]), np.asarray(expected), strict=True)

    values = -1 - np.arange(expected.size, dtype=np.float32).reshape(expected.shape)
    x[index].backward(values)
    gradient = np.zeros_like(ARRAY)
    np.add.at(gradient, index, values)
    assert_array_equal(x.grad, gradient)

    for value in values, -7:
        written, x = ARRAY.copy(), cr.asarray(ARRAY)
        written[index] = x[index] = value
        assert_array_equal(x, written)


@pytest.mark.parametrize("index", [1, -1, s[1, 2, 3], s[1:], s[..., ::-2], s[None, 0], s[5:], ...], ids=str)
def test_a_basic_write_reaches_no_earlier_reader(index):
    x, expected = cr.asarray(ARRAY), ARRAY.copy()
    expected[index] = x[index] = 5
    readers = x.numpy(), x.copy(), x[1:], x * 1
    x[index] = -1
    for reader, part in zip(readers, (..., ..., s[1:], ...), strict=True):
        assert_array_equal(reader, expected[part])
    expected[index] = -1
    assert_array_equal(x, expected)


def test_a_tensor_may_be_written_into_itself():
    x = cr.asarray(ARRAY)
    x[::-1] = x
    assert_array_equal(x, ARRAY[::-1])


def test_random_indices_agree_with_numpy():
    generator = np.random.default_rng(0)
    for _ in range(400):
        check(random_index(generator))


@pytest.mark.parametrize(
    "index",
    [(), s[[]], s[[0, 0, 2]], s[:, [[0], [1]], [1, 2]], s[1, :, [0, 1]], ARRAY > 30, s[:, ARRAY[0] > 6], True, False],
    ids=range(9),
)
def test_particular_indices_agree_with_numpy(index):
    check(index)


def test_empty_tensors_and_those_without_axes():
    x = cr.asarray(2.0)
    x[...] = 3
    x[x > 2] += 1
    assert (x[()].item(), x[None].shape) == (4, (1,))
    assert cr.zeros((0, 3))[:, [1, 2]].shape == (0, 2)


@pytest.mark.parametrize(
    "index",
    [3, -4, s[:, [4]], s[0, 0, 0, 0], s[..., ...], 1.0, s[[0.5]], s[[True]], s[[0, 1], [0, 1, 2]], "a", s[[2**62]]],
    ids=range(11),
)
def test_a_bad_index_raises(index):
    x = cr.asarray(ARRAY)
    with pytest.raises(IndexError):
        x[index]
    with pytest.raises(IndexError):
        x[index] = 0
    assert_array_equal(x, ARRAY)


def test_values_must_broadcast():
    x = cr.asarray(ARRAY)
    with pytest.raises(cr.ShapeError, match=r"float32\[2\].*\(4, 5\)"):
        x[0] = cr.ones(2)


def test_gradients_pass_through_a_write():
    x, value = cr.ones(4, requires_grad=True), cr.ones((), requires_grad=True)
    y = x * 2
    y[1:3] = value
    y.backward(cr.asarray([1.0, 2, 3, 4]))
    assert (x.grad.tolist(), value.grad.item()) == ([2, 0, 0, 8], 5)


def test_indexing_compiles():
    def step(x, rows, mask):
        x = x.copy()
        x[rows, 1] = x[rows, 0, ::-1]
        x[:, mask] = 0
        return x[[True, False, True], :, rows[0]]

    arguments = ARRAY, np.array([2, -3]), np.array([False, False, True, False])
    assert_array_equal(cr.compile(step)(*arguments), step(*arguments))


def test_reading_by_a_mask_cannot_be_traced():
    with pytest.raises(cr.TraceError, match="shape depends"):
        cr.compile(lambda x: x[x > 0])(cr.ones(3))


def test_a_row_keeps_its_values_when_its_base_is_written():
    x = cr.arange(6).reshape(3, 2).copy()
    last, element = x[-1], x[0][1]
    x[2, 0] = x[0, 1] = 9
    assert (x.tolist(), last.tolist(), element.tolist()) == ([[0, 9], [2, 3], [9, 5]], [4, 5], 1)


def test_an_index_is_not_taken_for_an_earlier_one_that_equals_it():
    array = np.arange(12).reshape(3, 4)
    x = cr.asarray(array)
    for index in (np.s_[:, 1], np.s_[:, True], np.s_[1:2], np.s_[(1, 2, 1),], np.s_[1:2:1,]):
        assert x[index].tolist() == array[index].tolist()
    with pytest.raises(TypeError):
        x[1.0:2]
