"""Each family of kernels on symbolic sizes, between guard pages, against the references."""

from functools import partial

import numpy as np
import pytest

import corundum as cr
from compiler.random_graphs.guarded import Guarded
from compiler.random_graphs.reference import Reference
from compiler.random_graphs.script import as_cpu
from corundum.backends import cpu
from corundum.backends.cpu.runtime.executable import CpuExecutable
from corundum.backends.cpu.runtime.program import Program, compile_program
from corundum.compiler.symbolic import bucket
from corundum.nn import functional as F
from graphs import assert_close, normal


def weight(*shape):
    return cr.asarray(normal(*shape, seed=1) / np.sqrt(np.prod(shape[1:]), dtype=np.float32), requires_grad=True)


IMAGES = [(3, 9, 17), (4, 16, 32), (3, 13, 18), (4, 10, 23)]
SEQUENCES = [(3, 33, 34), (4, 64, 64), (3, 47, 61), (4, 40, 33)]
CASES = {
    "dense": (lambda x, w: F.gelu(F.linear(x, w)), "a b 40", [(72, 40)], SEQUENCES),
    "products": (lambda q, k: F.softmax(q @ k.mT, -1) @ k, "a b 12, a c 12", [], SEQUENCES),
    "attention": (F.scaled_dot_product_attention, "a 2 b 16, a 2 c 16, a 2 c 16", [], SEQUENCES),
    "few queries": (F.scaled_dot_product_attention, "b 2 a 16, b 2 c 16, b 2 c 16", [], SEQUENCES),
    "strided": (partial(F.conv2d, stride=2, padding=1), "a 3 b c", [(20, 3, 3, 3)], IMAGES),
    "winograd": (partial(F.conv2d, padding=1), "a 32 b c", [(32, 32, 3, 3)], IMAGES),
    "depthwise": (partial(F.conv2d, padding=2, groups=12), "a 12 b c", [(12, 1, 5, 5)], IMAGES),
    "strided depthwise": (partial(F.conv2d, stride=2, padding=1, groups=6), "a 12 b c", [(6, 2, 3, 3)], IMAGES),
    "pooling": (lambda x: F.max_pool2d(x, 3, 2, 1), "a 5 b c", [], IMAGES),
    "reductions": (lambda x: x.sum(0) * x.mean(2, keepdims=True) + x.max(1, keepdims=True), "a b c", [], SEQUENCES),
    "rearranging": (lambda x: cr.concat([x.mT[:, 1:], x.cumsum(1).mT[:, ::-2]], axis=1), "a b c", [], SEQUENCES),
    "scan": (lambda x, w: cr.scan(lambda h, row: (cr.tanh(h @ w + row),) * 2, x[0], x)[1], "b a 8", [(8, 8)], IMAGES),
}


def results(function, inputs, weights):
    out = function(*inputs, *weights)
    return out, *cr.grad((out * out).sum(), [*inputs, *weights])


@pytest.mark.parametrize("name", CASES)
def test_one_plan_serves_its_bucket(name):
    function, signature, weights, sizes = CASES[name]
    weights, shapes = [weight(*shape) for shape in weights], [each.split() for each in signature.split(",")]
    axes = {i: {axis: size for axis, size in enumerate(shape) if size in "abc"} for i, shape in enumerate(shapes)}
    step = cr.compile(lambda *inputs: results(function, inputs, weights), dynamic_axes=axes)
    backend = Guarded(None, True, [1, 2, 3], 16)
    for point in sizes:
        named = dict(zip("abc", point, strict=True))
        arrays = [normal(*(named.get(size) or int(size) for size in shape), seed=i) for i, shape in enumerate(shapes)]
        with as_cpu(Reference()):
            wide = [[cr.asarray(x, dtype=cr.float64, requires_grad=True) for x in each] for each in (arrays, weights)]
            expected = results(function, *wide)
        with as_cpu(backend):
            actual = step(*(cr.asarray(array, requires_grad=True) for array in arrays))
        for one, other in zip(actual, expected, strict=True):
            assert_close(one.numpy(), other.numpy(), 2e-5)
    assert (step.retraces, backend.symbolic_plans) == ([], 1)


def test_buckets_end_at_powers_of_two():
    expected = [(0, 0), (1, 1), (2, 2), (3, 4), (3, 4), (5, 8), (33, 64), (33, 64), (-8, -5)]
    assert [bucket(n) for n in (0, 1, 2, 3, 4, 5, 33, 64, -7)] == expected


def test_the_arena_shrinks_with_the_sizes():
    first, second = weight(256, 16).detach(), weight(16, 256).detach()
    function = lambda x: cr.tanh(F.linear(x, first)) @ second.T  # noqa: E731
    step = cr.compile(function, dynamic_axes={0: {0: "batch", 1: "length"}})
    for shape in ((33, 65, 16), (64, 128, 16)):
        exact = cr.compile(function).blueprint(cr.ones(shape))
        assert step.blueprint(cr.ones(shape)).flops == exact.flops
        assert exact.arena_bytes <= step.blueprint(cr.ones(shape)).arena_bytes < 1.15 * exact.arena_bytes


def test_a_symbolic_program_is_plain_data():
    step = cr.compile(lambda x: (x * 2).sum(1), dynamic_axes={"x": {1: "length"}})
    general = step.blueprint(cr.ones((3, 20))).general
    program = Program.from_bytes(compile_program(general._plan, cpu.BACKEND.target).to_bytes())
    executable, x = CpuExecutable(program), normal(3, 29)
    assert_close(executable.at((29,)).run([cr.asarray(x)._data], {})[0].numpy(), 2 * x.sum(1))
    with pytest.raises(ValueError, match="not compiled for the sizes"):
        executable.at((33,))
