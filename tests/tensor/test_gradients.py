"""`cr.grad`, and gradients of gradients. Each primitive's own are in tests/primitives/test_higher_derivatives.py."""

import numpy as np
import pytest

import corundum as cr
from corundum import nn

MODES = pytest.mark.parametrize("wrap", [lambda function: function, cr.compile], ids=["eager", "compiled"])


def leaf(*values):
    return cr.asarray(np.array(values, float), requires_grad=True)


class Square(cr.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = 2 * x
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.slope


@MODES
def test_gradients_of_leaves_and_of_what_lies_between(wrap):
    x, w = leaf(1, 2), leaf(3, 4)

    def function(x):
        hidden = x * w
        return cr.grad([(hidden * hidden).sum(), hidden], [x, hidden, w], [None, [1, 10]])

    assert [each.tolist() for each in wrap(function)(x)] == [[21, 104], [7, 26], [7, 52]]
    assert x.grad is w.grad is None


@pytest.mark.parametrize(
    "twin", [cr.Tensor.copy, lambda x: x.reshape(2), lambda x: x[...], lambda x: cr.zeros_like(x).copy_(x)]
)
def test_a_copy_has_a_gradient_of_its_own(twin):
    x = leaf(1, 2)
    y = twin(x)
    assert [each.tolist() for each in cr.grad((y * 3 + x).sum(), [y, x])] == [[3, 3], [4, 4]]


def test_results_are_independent_and_untaped():
    x, y, weights = leaf(1), leaf(2), leaf(5)
    first, second = cr.grad(x + y, iter([x, y]), weights)
    first += 1
    assert (first.item(), second.item(), weights.item(), second.requires_grad) == (6, 5, 5, False)


def test_only_the_way_to_the_inputs_is_walked_and_freed():
    x = leaf(2)
    hidden = x * x
    assert cr.grad(hidden * hidden, hidden)[0].item() == 8
    hidden.backward()
    assert x.grad.item() == 4
    assert cr.grad(cr.exp(later := hidden * 0), later)[0].item() == 1
    with pytest.raises(cr.GradientError, match="retain_graph"):
        cr.grad(hidden + x, x)


def test_mistakes():
    x, unused = leaf(1, 2), leaf(3)
    assert cr.grad(x.sum(), [x, unused], allow_unused=True)[1] is None
    for arguments, error, message in [
        ((x.sum(), [x, unused]), cr.GradientError, "input 1.*allow_unused"),
        ((x * 2, x), cr.GradientError, "grad_outputs"),
        ((x * 2, x, cr.ones(3)), cr.ShapeError, "same shape"),
        ((x * 2, x, [x, x]), cr.GradientError, "1 outputs, but 2"),
        ((x.sum(), x.detach()), cr.GradientError, "does not require"),
        ((x.detach().sum(), x), cr.GradientError, "nothing that it was computed from"),
        ((cr.sum, x), TypeError, "tensors, not function"),
        ((x.sum(), []), ValueError, "no inputs"),
    ]:
        with pytest.raises(error, match=message):
            cr.grad(*arguments)


@MODES
def test_derivatives_of_any_order(wrap):
    def derivatives(x):
        found = [x**4 + cr.sin(x)]
        for _ in range(4):
            found += cr.grad(found[-1], x, create_graph=True)
        return found[1:]

    expected = [32 + np.cos(2), 48 - np.sin(2), 48 - np.cos(2), 24 + np.sin(2)]
    assert [each.item() for each in wrap(derivatives)(leaf(2))] == pytest.approx(expected)


@MODES
def test_backward_can_tape_the_grad_that_it_leaves(wrap):
    x = leaf(2)
    wrap(lambda: (x**3).backward(create_graph=True))()
    slope, x.grad = x.grad, None
    (slope * slope).backward()
    assert (slope.item(), x.grad.item()) == (12, 288)


def test_a_later_write_does_not_change_a_second_derivative():
    x = leaf(2)
    y = x * 1
    cube = y * y * y
    y *= 5
    assert cr.grad(cr.grad(cube, x, create_graph=True), x)[0].item() == 12


@MODES
def test_a_gradient_penalty_matches_finite_differences(wrap):
    cr.manual_seed(0)
    critic = nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.LeakyReLU(0.2), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(16, 1)
    ).to(cr.float64)
    images = cr.random.normal(size=(3, 2, 6, 6), dtype=cr.float64)

    def penalty(images):
        images = images.detach().requires_grad_()
        (slopes,) = cr.grad(critic(images).sum(), images, create_graph=True)
        return ((cr.linalg.vector_norm(slopes.flatten(1), axis=1) - 1) ** 2).mean()

    wrap(lambda images: penalty(images).backward())(images)
    for weight in (critic[0].weight, critic[1].weight, critic[5].weight):
        direction, losses = cr.random.normal(size=weight.shape, dtype=cr.float64), []
        for step in (1e-6, -2e-6, 1e-6):
            weight.data += step * direction
            losses.append(penalty(images).item())
        assert (weight.grad * direction).sum().item() == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-6)


@pytest.mark.parametrize(("square", "name"), [(Square.apply, "Square"), (cr.compile(cr.square), r"compile\(square\)")])
def test_an_opaque_gradient_refuses_a_second_derivative_only(square, name):
    x, other = leaf(3), leaf(1)
    (slope,) = cr.grad(square(x) + x * x, x, create_graph=True)
    assert cr.grad(slope * other, other, retain_graph=True)[0].item() == 12
    with pytest.raises(cr.GradientError, match=f"{name} has no second derivative"):
        slope.backward()


def test_a_compiled_call_does_not_hide_a_part_of_a_gradient():
    hidden, out = cr.compile(lambda x: (hidden := x * 2, hidden * 3))(leaf(1))
    assert cr.grad(out + hidden, out, retain_graph=True)[0].item() == 1
    with pytest.raises(cr.GradientError, match="hides the gradient"):
        cr.grad(out + hidden, hidden)


def test_a_trace_does_not_miss_a_way_that_lies_outside_it():
    x = leaf(1)
    assert cr.compile(lambda y: cr.grad(y * y, y))(x * 2)[0].item() == 4
    with pytest.raises(cr.TraceError, match="computed outside"):
        cr.compile(lambda y: cr.grad(y * x, x))(x * 2)


def test_logaddexp_is_smooth_where_its_operands_are_equal():
    x = leaf(1)
    (slope,) = cr.grad(cr.logaddexp(x, 1.0), x, create_graph=True)
    assert (slope.item(), cr.grad(slope, x)[0].item()) == (0.5, 0.25)
