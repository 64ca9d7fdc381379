import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import corundum as cr


def leaf(*values):
    return cr.asarray(values, requires_grad=True)


def test_gradients_sum_over_uses_broadcasts_and_calls():
    x, y = leaf(1.0, 2.0), cr.asarray([[3.0], [4.0]], dtype=cr.float64, requires_grad=True)
    for _ in range(2):
        (x * y + x).sum().backward()
    assert (x.grad.tolist(), x.grad.dtype) == ([18, 18], cr.float32)
    assert y.grad.tolist() == [[6], [6]]


def test_leaves_do_not_share_a_gradient():
    x, y = leaf(1.0), leaf(2.0)
    (x + y).backward()
    x.grad.zero_()
    assert y.grad.item() == 1


def test_the_tape_saves_values():
    x, scale = leaf(1.0, 2.0), cr.asarray([3.0, 4.0])
    y = x * scale
    scale[0] = 100
    x.data[0] = 100
    y *= y
    y.sum().backward()
    assert x.grad.tolist() == [18, 64]


def test_a_deep_chain_needs_no_recursion():
    y = x = leaf(1.0)
    for _ in range(5000):
        y = y + x
    y.backward()
    assert x.grad.item() == 5001


def test_the_tape_keeps_only_what_it_needs_and_only_until_backward():
    x = leaf(1.0, 2.0)
    needless = x + 1
    needed = cr.exp(needless)
    loss = needed.sum()
    memory = [weakref.ref(np.asarray(y).base) for y in (needless, needed)]
    del needless, needed
    assert [each() is not None for each in memory] == [False, True]
    loss.backward()
    assert memory[1]() is None


def test_a_second_backward_needs_the_graph_retained():
    x = leaf(3.0)
    y = x * x
    y.backward(retain_graph=True)
    y.backward()
    with pytest.raises(cr.GradientError, match="retain_graph"):
        (y + x).backward()
    assert x.grad.item() == 12


def test_mistakes_are_named():
    x = leaf(1.0, 2.0)
    with pytest.raises(cr.GradientError, match="one element"):
        (x * 2).backward()
    with pytest.raises(cr.ShapeError, match="same shape"):
        (x * 2).backward(cr.ones(3))
    with pytest.raises(cr.GradientError, match="requires gradients"):
        x.detach().sum().backward()
    with pytest.raises(cr.GradientError, match="no_grad"):
        x += 1
    with pytest.raises(cr.GradientError, match="Detach"):
        (x * 2).requires_grad = False
    with pytest.raises(cr.DTypeError, match="Only floats"):
        cr.arange(2).requires_grad_()
    with pytest.raises(cr.ShapeError, match="cannot be the gradient"):
        x.grad = cr.ones(3)


def test_the_gradient_mode_nests_decorates_and_belongs_to_a_thread():
    x, seen = leaf(1.0), []
    with cr.no_grad():
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        with cr.enable_grad():
            seen += [(x * 2).requires_grad, cr.no_grad()(cr.is_grad_enabled)()]
        seen += [(x * 2).requires_grad, x.reshape(1).requires_grad]
    assert seen == [True, True, False, False, False]
    assert cr.is_grad_enabled()


def test_the_gradient_modes_decorate_without_parentheses():
    @cr.enable_grad
    def taped(x):
        return x * 2

    @cr.no_grad
    def both(x):
        return x * 3, taped(x)

    assert [(y.item(), y.requires_grad) for y in both(leaf(1.0))] == [(3, False), (2, True)]
    with pytest.raises(TypeError, match="decorate a function, not False"):
        cr.no_grad(False)


class ScaledRounding(cr.Function):
    """Passes gradients as if it did not round."""

    @staticmethod
    def forward(ctx, x, scale, offset):
        ctx.save_for_backward(x, scale)
        return cr.round(x * scale) + offset, x

    @staticmethod
    def backward(ctx, grad, passed):
        x, scale = ctx.saved_tensors
        return grad * scale + passed, (grad * x).sum() if ctx.needs_input_grad[1] else None, None


@pytest.mark.parametrize("where", ["eager", "inside", "outside"])
def test_a_function_has_its_own_gradient(where):
    def loss(x, scale):
        total = ScaledRounding.apply(x, scale, 1)[0].sum()
        if where == "inside":
            total.backward()
        return total

    x, scale = leaf(0.3, 0.9), cr.asarray(2.0, requires_grad=True)
    total = (loss if where == "eager" else cr.compile(loss))(x, scale)
    if where != "inside":
        total.backward()
    assert (total.item(), x.grad.tolist()) == (5, [2, 2])
    assert_allclose(scale.grad, 1.2, rtol=1e-6)


@pytest.mark.parametrize(
    ("gradients", "message"),
    [(lambda g: (g, g), "2 gradients for 1 arguments"), (lambda g: g.sum(), r"float32\[\].*float32\[2\]")],
)
def test_a_function_that_returns_the_wrong_gradients_is_told(gradients, message):
    class Wrong(cr.Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, grad: gradients(grad))

    with pytest.raises(cr.GradientError, match=f"Wrong.backward.*{message}"):
        Wrong.apply(leaf(1.0, 2.0)).sum().backward()
