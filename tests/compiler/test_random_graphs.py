"""Seeded graphs of views, broadcasts, reductions and products with shared values, against the references."""

import numpy as np
import pytest

from corundum.backends.cpu.backend import CpuBackend
from corundum.primitives.elementwise import Maximum, Relu, where
from corundum.primitives.indexing import Concat
from corundum.primitives.matmul import MatMul
from corundum.primitives.softmax import Softmax
from corundum.primitives.transcendental import Tanh
from corundum.primitives.views import BroadcastTo, Slice, Transpose, UpdateSlice, slice_along
from graphs import FencedBackend, assert_matches_float64, normal


def random_graph(seed):
    def function(*values):
        generator, values = np.random.default_rng(seed), list(values)

        def pick(options):
            return options[max(generator.integers(len(options), size=2))]  # More often a recent one.

        for _ in range(generator.integers(4, 25)):
            x, axis = pick(values), int(generator.integers(3))
            y = pick([y for y in values if all(a == b or 1 in (a, b) for a, b in zip(x.shape, y.shape, strict=True))])
            axes = tuple(axis for axis in range(3) if generator.integers(2))
            part = slice_along(x.shape, axis, range(x.shape[axis])[:: pick([-1, 2, -3])])
            values.append(
                RULES[generator.integers(len(RULES))](x, y, axis, axes, part, tuple(generator.permutation(3).tolist()))
            )
        return [values[-1], *(pick(values) for _ in range(generator.integers(4)))]

    return function


RULES = [
    lambda x, y, *_: x + y,
    lambda x, y, *_: Tanh()(x) * y,
    lambda x, y, *_: Relu()(x - y * 0.5),
    lambda x, y, *_: Maximum()(x, y + 0.25),
    lambda x, y, *_: where(x > 100, x, y + 1),
    lambda x, y, axis, axes, *_: x.sum(axes, keepdims=True) * 0.1,
    lambda x, y, axis, *_: x.max(axis, keepdims=True),
    lambda x, y, axis, *_: x - x.sum(axis, keepdims=True) * 0.1,
    lambda x, y, axis, *_: Softmax(axis)(x),
    lambda x, y, axis, axes, part, order: Transpose(order)(x),
    lambda x, y, axis, axes, part, order: x.reshape([x.shape[axis] for axis in order]),
    lambda x, y, axis, axes, part, _: part(x),
    lambda x, y, axis, axes, part, _: UpdateSlice(part.ranges)(x, Slice(part.ranges)(x) * 2),
    lambda x, y, *_: BroadcastTo(np.broadcast_shapes(x.shape, y.shape))(x),
    lambda x, y, axis, axes, part, _: Concat(axis)(x, part(x)) if x.spec.size < 50_000 else x,
    lambda x, y, *_: MatMul(transposed=True)(x, y) * 0.1 if x.shape[2] == y.shape[2] and max(x.shape) < 100 else y,
]


@pytest.mark.parametrize("seed", range(40))
def test_random_graph(seed):
    generator = np.random.default_rng([seed, 1])
    shape = generator.choice([1, 2, 5, 17, 33, 40], 3).tolist()
    shapes = shape, shape, [length if generator.integers(2) else 1 for length in shape]
    arrays = [
        normal(*shape, seed=i, dtype=np.float64, order=generator.permutation(3)) for i, shape in enumerate(shapes)
    ]
    # Fences find overruns, and the real arena finds buffers that share space too early.
    for backend in (FencedBackend(), CpuBackend()):
        assert_matches_float64(random_graph(seed), *arrays, backend=backend, stable=[seed % 4, 2], tolerance=1e-10)
