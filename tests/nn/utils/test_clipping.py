import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn.utils import clip_grad_norm_, clip_grad_value_

GRADS = [np.random.default_rng(0).standard_normal(shape).astype(np.float32) for shape in ((3, 19), (5,), (), (0, 2))]

modes = pytest.mark.parametrize("mode", [lambda function: function, cr.compile], ids=["eager", "compiled"])


def with_grads(grads=GRADS):
    parameters = [nn.Parameter(np.zeros_like(grad)) for grad in grads]
    for parameter, grad in zip(parameters, grads, strict=True):
        parameter.grad = cr.asarray(grad)
    return parameters


@modes
@pytest.mark.parametrize(("limit", "order"), [(1, 2), (100, 2), (2, 1), (0.5, 3.5), (0.5, np.inf)])
def test_the_joint_norm_is_clipped(limit, order, mode):
    parameters = with_grads()
    norm = mode(lambda: clip_grad_norm_(iter([*parameters, nn.Parameter([1.0])]), limit, order))()
    expected = np.linalg.norm(np.concatenate([grad.ravel() for grad in GRADS]).astype(float), order)
    assert (norm.dtype, norm.item()) == (cr.float32, pytest.approx(expected))
    for parameter, grad in zip(parameters, GRADS, strict=True):
        np.testing.assert_allclose(parameter.grad, grad * min(limit / (expected + 1e-6), 1), rtol=1e-6)


@pytest.mark.parametrize("grad", [np.float32([3e30, 4e30]), np.float16([3e4, 4e4])])
def test_squares_do_not_overflow(grad):
    (parameter,) = with_grads([grad])
    clip_grad_norm_(parameter, 5)
    np.testing.assert_allclose(parameter.grad, [3, 4], rtol=1e-6)


@modes
def test_a_norm_that_is_not_finite_may_raise_and_change_nothing(mode):
    parameters = with_grads([np.float32([3, np.inf])])
    clip = mode(lambda: clip_grad_norm_(parameters, 1, error_if_nonfinite=True))
    with pytest.raises(FloatingPointError, match="NaN or infinite"):
        clip()
    assert parameters[0].grad.tolist() == [3, np.inf]
    parameters[0].grad = cr.asarray([3.0, 4.0])
    assert clip().item() == 5


@modes
def test_values_are_clipped(mode):
    parameters = with_grads()
    mode(lambda: clip_grad_value_(parameters, 0.5))()
    for parameter, grad in zip(parameters, GRADS, strict=True):
        np.testing.assert_array_equal(parameter.grad, np.clip(grad, -0.5, 0.5))


def test_bad_input():
    assert clip_grad_norm_([], 1).item() == 0
    with pytest.raises(TypeError, match="model.parameters"):
        clip_grad_norm_(nn.Linear(1, 1), 1)
    with pytest.raises(ValueError, match="norm_type must be above 0"):
        clip_grad_norm_(with_grads(), 1, 0)
    with pytest.raises(ValueError, match="clip_value must be a number of at least 0"):
        clip_grad_value_(with_grads(), -1)
