import numpy as np
import pytest

import corundum as cr
from corundum import signal
from graphs import assert_close, normal
from nn.checks import assert_follows


def by_definition(name, x, k, mode, stride):
    (down, across), (height, width) = stride, k.shape
    if (name == "conv2d") == (mode == "valid"):
        k = k[::-1, ::-1]
    if mode == "valid":
        rows, columns = range(0, len(x) - height + 1, down), range(0, x.shape[1] - width + 1, across)
        return np.array([[np.sum(x[i : i + height, j : j + width] * k) for j in columns] for i in rows])
    out = np.zeros(((len(x) - 1) * down + height, (x.shape[1] - 1) * across + width))
    for (i, j), value in np.ndenumerate(x):
        out[i * down : i * down + height, j * across : j * across + width] += value * k
    return out


def reverse_by_definition(x, grad, stride):
    (down, across), (height, width) = stride, grad.shape
    rows, columns = range(len(x) - (height - 1) * down), range(x.shape[1] - (width - 1) * across)
    return np.array([[np.sum(x[i::down, j::across][:height, :width] * grad) for j in columns] for i in rows])


def test_a_full_convolution_by_hand():
    out = signal.conv2d(cr.asarray([[1.0, 2], [3, 4]]), cr.asarray([[1, 0], [0, -1]]), mode="full")
    assert (out.dtype, out.tolist()) == (cr.float32, [[1, 2, 0], [3, 3, -2], [0, -3, -4]])


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
@pytest.mark.parametrize("stride", [(1, 1), (2, 3)])
@pytest.mark.parametrize("mode", ["valid", "full"])
@pytest.mark.parametrize("name", ["conv2d", "xcorr2d"])
def test_values_and_gradients(name, mode, stride, compiled):
    x, k = normal(10, 14, dtype=float), normal(3, 4, dtype=float)
    expected = by_definition(name, x, k, mode, stride).shape
    assert expected == tuple(signal.conv_size(*axis, mode) for axis in zip(x.shape, k.shape, stride, strict=True))
    assert_follows(
        lambda x, k: getattr(signal, name)(x, k, mode=mode, stride=stride, alpha=-0.5),
        lambda x, k: -0.5 * by_definition(name, x, k, mode, stride),
        x,
        k,
        compiled=compiled,
    )


@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "compiled"])
def test_the_reverse_form(compiled):
    assert_follows(
        lambda x, grad: signal.xcorr2d_reverse(x, grad, stride=(2, 3), alpha=2),
        lambda x, grad: 2 * reverse_by_definition(x, grad, (2, 3)),
        normal(10, 14, dtype=float),
        normal(4, 4, dtype=float),
        compiled=compiled,
    )


def test_the_corner_of_the_reverse_form_is_the_kernels_gradient():
    x, k, grad = cr.asarray(normal(10, 14)), cr.asarray(normal(3, 4), requires_grad=True), normal(4, 4)
    signal.xcorr2d(x, k, stride=(2, 3)).backward(grad)
    out = signal.xcorr2d_reverse(x, grad, stride=(2, 3))
    assert out.shape == (4, 5)
    assert_close(out[:3, :4].numpy(), k.grad.numpy())


@pytest.mark.parametrize("mode", ["valid", "full"])
def test_large_eager_calls_on_shared_views(mode):
    x, k = normal(200, 190)[::2, 5:], normal(5, 7)
    out = signal.conv2d(cr.from_dlpack(x), cr.from_dlpack(k), mode=mode)
    assert_close(out.numpy(), by_definition("conv2d", x.astype(float), k, mode, (1, 1)))


def test_add_to_a_window_of_flat_storage_touches_nothing_else():
    storage, x, k = np.arange(40.0), normal(4, 5, dtype=float), normal(2, 2, dtype=float)
    expected, window = storage.copy(), storage[7:19].reshape(3, 4)
    expected[7:19] += 3 * by_definition("xcorr2d", x, k, "valid", (1, 1)).ravel()
    assert signal.xcorr2d(x, k, alpha=3, add_to=window) is window
    assert_close(storage, expected)


@pytest.mark.parametrize("wrap", [lambda function: function, cr.compile], ids=["eager", "compiled"])
def test_add_to_a_tensor_accumulates(wrap):
    total, ones = cr.ones(4).reshape(2, 2), cr.ones((3, 3))
    step = wrap(lambda x: signal.conv2d(x, x[1:, 1:], add_to=total))
    step(ones)
    assert step(ones).tolist() == total.tolist() == [[9, 9], [9, 9]]


def test_gradients_flow_through_add_to():
    assert_follows(
        lambda x, k, start: signal.xcorr2d(x, k, add_to=start * 2),
        lambda x, k, start: by_definition("xcorr2d", x, k, "valid", (1, 1)) + start * 2,
        *(normal(*shape, dtype=float) for shape in ((4, 5), (2, 2), (3, 4))),
    )


X, K = np.ones((4, 5), np.float32), np.ones((2, 2), np.float32)


@pytest.mark.parametrize(
    ("call", "error", "problem"),
    [
        (lambda: signal.conv2d(K, X), cr.ShapeError, r"kernel float32\[4, 5\] must not be larger than the input"),
        (lambda: signal.xcorr2d(X, X.T), cr.ShapeError, "larger than the input"),
        (lambda: signal.conv2d(X, K, mode="same"), ValueError, "mode must be one of 'valid', 'full', not 'same'"),
        (lambda: signal.conv2d(X[0], K), cr.ShapeError, "2-D"),
        (lambda: signal.conv2d(X, K[:0], mode="full"), cr.ShapeError, "empty"),
        (lambda: signal.conv2d(X.astype(int), K.astype(int)), cr.DTypeError, "floating"),
        (lambda: signal.conv2d(X, K, stride=(1, 0)), ValueError, "stride must be at least 1"),
        (lambda: signal.conv2d(X, K, stride=1.5), TypeError, "stride must be an integer"),
        (lambda: signal.conv2d(X, K, stride=(1, 1, 1)), ValueError, "stride takes"),
        (lambda: signal.conv2d(X, K, alpha=[1]), TypeError, "alpha"),
        (lambda: signal.conv2d(X, K, add_to=np.ones(12)), cr.ShapeError, r"shape \[3, 4\]"),
        (lambda: signal.conv2d(X, K, add_to=np.ones((3, 4), int)), cr.DTypeError, "add_to"),
        (lambda: signal.conv2d(X, K, add_to=cr.ones((3, 4)).numpy()), ValueError, "read-only"),
        (
            lambda: cr.compile(lambda x: signal.conv2d(x, x, add_to=np.ones((1, 1))))(cr.asarray(X)),
            cr.TraceError,
            "NumPy",
        ),
        (lambda: signal.xcorr2d_reverse(X, K, stride=4), cr.ShapeError, "larger than the input"),
        (lambda: signal.conv_size(3, 4, 1, "valid"), cr.ShapeError, "larger than the input"),
        (lambda: signal.conv_size(3, 2, 1, "V"), ValueError, "mode"),
    ],
)
def test_mistakes_are_named(call, error, problem):
    with pytest.raises(error, match=problem):
        call()
