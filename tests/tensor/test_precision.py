from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F

narrow = pytest.mark.parametrize("dtype", [cr.bfloat16, cr.float16], ids=str)


def normal(*shape):
    return cr.asarray(np.random.default_rng(shape).standard_normal(shape), dtype=cr.float32)


@narrow
def test_products_narrow_and_what_needs_range_widens(dtype):
    x = normal(3, 3)
    with cr.autocast(dtype=dtype):
        y = x @ x
        assert {z.dtype for z in (y, y @ x, x @ y, x[0] @ y, F.linear(y, x, x[0]), F.relu(y), y * 2)} == {dtype}
        assert y.sum(dtype=dtype).dtype == y.prod(dtype=dtype).dtype == dtype
        wide = y.sum(), cr.exp(y), F.softmax(y, 1), F.mse_loss(y, y), F.cross_entropy(y, cr.arange(3)), x + y, -x
        assert {z.dtype for z in wide} == {cr.float32}
        assert (y @ x.astype(cr.float64)).dtype == cr.float64
        assert (x.astype(cr.int32) @ x.astype(cr.int32)).dtype == cr.int32
    assert ((y @ x).dtype, y.sum().dtype) == (cr.float32, dtype)


def test_it_nests_decorates_and_belongs_to_one_thread():
    def product():
        return (cr.ones((1, 1)) @ cr.ones((1, 1))).dtype

    with cr.autocast(), ThreadPoolExecutor(1) as pool:
        assert (cr.autocast(enabled=False)(product)(), pool.submit(product).result()) == (cr.float32, cr.float32)
        assert (cr.autocast("cpu", cr.float16)(product)(), product()) == (cr.float16, cr.bfloat16)
        assert cr.is_autocast_enabled()
    assert not cr.is_autocast_enabled()


def test_a_decorated_generator_is_in_the_mode_only_while_it_runs():
    @cr.autocast()
    def steps():
        yield cr.is_autocast_enabled()

    assert [(inside, cr.is_autocast_enabled()) for inside in steps()] == [(True, False)]


def test_a_compiled_function_follows_the_mode_of_its_caller():
    square, x = cr.compile(lambda x: x @ x), normal(2, 2)
    for _ in range(2):
        assert square(x).dtype == cr.float32
        assert cr.autocast()(square)(x).dtype == cr.bfloat16
    assert square.retraces == ["autocast changed from None to bfloat16"]


@pytest.mark.parametrize("mode", ["eager", "compiled model", "compiled step"])
@narrow
def test_parameters_get_float32_gradients_near_the_exact_ones(dtype, mode):
    cr.manual_seed(0)
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.SiLU(), nn.ConvTranspose2d(8, 4, 2, 2)),
        *(nn.AvgPool2d(2), nn.Linear((4, 4, 4), 16), nn.LayerNorm(16), nn.GELU(), nn.Linear(16, 5)),
    )
    x, labels = normal(5, 3, 6, 6), cr.arange(5)

    def step(forward, enabled):
        model.zero_grad()
        with cr.autocast(dtype=dtype, enabled=enabled):
            F.cross_entropy(forward(x), labels).backward()  # Inside, where the gradients must not be converted.
        return [parameter.grad for parameter in model.parameters()]

    exact = step(model, False)
    found = (cr.compile(step) if "step" in mode else step)(cr.compile(model) if "model" in mode else model, True)
    for actual, expected in zip(found, exact, strict=True):
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        assert actual.dtype == cr.float32
        assert 0 < error < 4 * cr.finfo(dtype).eps


def test_a_users_function_needs_no_knowledge_of_it():
    class Product(cr.Function):
        @staticmethod
        def forward(ctx, a, b):
            ctx.save_for_backward(a, b)
            return a @ b

        @staticmethod
        def backward(ctx, grad):
            a, b = ctx.saved_tensors
            return grad @ b.T, a.T @ grad

    a, b = nn.Parameter([[2.0]]), nn.Parameter([[3.0]])
    cr.autocast()(Product.apply)(a, b).sum().backward()
    assert (a.grad.dtype, a.grad.item(), b.grad.item()) == (cr.float32, 3, 2)


def test_activations_take_little_more_than_half_the_memory():
    model = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Conv2d(32, 32, 3, padding=1), nn.ReLU())))

    def arena(enabled):
        step = cr.compile(cr.autocast(enabled=enabled)(lambda x: model(x).sum().backward()))
        return step.blueprint(cr.zeros((32, 32, 32, 32))).arena_bytes

    assert arena(True) < 0.6 * arena(False)


def test_bad_input():
    with pytest.raises(TypeError, match=r"autocast\(dtype="):
        cr.autocast(cr.float16)
    with pytest.raises(cr.DTypeError, match="float16 or bfloat16, not float32"):
        cr.autocast(dtype=cr.float32)
    with pytest.raises(cr.DeviceError):
        cr.autocast("abacus")
