"""Every primitive's gradient either has the right gradient in turn, or refuses."""

import numpy as np
import pytest

import corundum as cr
from corundum.ir.dtypes import float64
from corundum.ir.primitive import Primitive
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.transcendental import Power
from corundum.primitives.nn.binary_losses import BinaryCrossEntropyWithLogits
from corundum.primitives.ordering import CumulativeProduct
from corundum.primitives.reductions import Product
from samples import cases

REFUSING = {"ctc_loss": "ctc", "recurrence": "recurrence"}


def differentiable():
    for case in cases([float64]):
        primitive, arrays = case.values
        output = primitive.specs([Spec(array.shape, array.dtype) for array in arrays])[0]
        if type(primitive).gradient is not Primitive.gradient and output.dtype == float64:
            yield case
    zeros = np.array([[0.0, 2, 3, -1, 5], [2, 0, 0, 3, 1], [1, 2, 3, 4, 0]])
    yield pytest.param(Product((1,)), [zeros], id="product-of-zeros")
    yield pytest.param(Product((0, 1)), [zeros[::2, :3]], id="product-of-zeros-over-two-axes")
    yield pytest.param(CumulativeProduct(), [zeros], id="cumulative-product-of-zeros")
    yield pytest.param(Power(), [np.array([0.5, 2]), np.zeros(2)], id="power-of-zero")
    yield pytest.param(
        BinaryCrossEntropyWithLogits(), [np.zeros(3), np.array([0, 0.3, 1]), np.full(3, 2.0)], id="logit-zero"
    )


def weighted(tensors, seed):
    generator = np.random.default_rng(seed)
    return sum((x * generator.standard_normal(x.shape)).sum() for x in tensors if x is not None and x.dtype == float64)


def derivative(primitive, arrays, order, create_graph=False):
    """A random sum of the derivatives of this order, and the leaves that it is a function of."""
    tensors = [cr.asarray(array).requires_grad_(array.dtype == float64) for array in arrays]
    leaves = [tensor for tensor in tensors if tensor.requires_grad]
    outputs = primitive.outputs(*tensors)
    results = outputs if primitive.name in ("eigh", "qr", "svd", "binary_scores") else outputs[:1]
    total = weighted([cr.sin(x) for x in results], 0)  # The sine makes the result's gradient vary too.
    for level in range(order):
        taped = create_graph or level + 1 < order
        total = weighted(cr.grad(total, leaves, create_graph=taped, allow_unused=True), level + 1)
    return total, leaves


@pytest.mark.parametrize("order", [1, 2], ids=["second", "third"])
@pytest.mark.parametrize(("primitive", "arrays"), list(differentiable()))
def test_higher_derivatives_match_finite_differences_or_refuse(primitive, arrays, order):
    if primitive.name in REFUSING:
        total, leaves = derivative(primitive, arrays, 1, create_graph=True)
        for leaf in leaves:
            with pytest.raises(cr.GradientError, match=f"{REFUSING[primitive.name]} has no second derivative"):
                cr.grad(total, leaf, retain_graph=True)
        return
    total, leaves = derivative(primitive, arrays, order, create_graph=True)
    assert total.item() == pytest.approx(derivative(primitive, arrays, order)[0].item(), rel=1e-9, abs=1e-9)
    found = iter(cr.grad(total, leaves, allow_unused=True))
    for number, array in enumerate(arrays):
        if array.dtype == float64:
            direction, gradient = np.random.default_rng(9).standard_normal(array.shape), next(found)

            def moved(step, number=number, direction=direction):
                others = [array + step * direction if i == number else array for i, array in enumerate(arrays)]
                return derivative(primitive, others, order)[0].item()

            slope = 0 if gradient is None else (np.asarray(gradient) * direction).sum()
            assert slope == pytest.approx((moved(1e-6) - moved(-1e-6)) / 2e-6, rel=1e-5, abs=1e-6)
