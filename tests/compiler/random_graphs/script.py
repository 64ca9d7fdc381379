"""What a random program can name, and how it runs. It is plain source, so what a failure prints is what ran."""

from contextlib import contextmanager
from unittest import mock

import numpy as np

import corundum as cr
from corundum import optim
from corundum.backends import cpu
from corundum.ir.dtypes import as_dtype, is_floating
from corundum.nn import functional as F
from corundum.tensor.replay.sites import site_of
from corundum.tensor.tensor import prepared


def _numbers(generator, shape, dtype, values):
    if not is_floating(dtype):
        if isinstance(values, range):
            return generator.integers(values.start, values.stop, shape)
        if dtype.kind == "b":
            return generator.integers(2, size=shape)
        limits, small = np.iinfo(dtype), generator.integers(-5 if dtype.kind == "i" else 0, 9, shape).astype(dtype)
        extreme = generator.choice(np.array([limits.min, limits.max, limits.max // 3], dtype), shape)
        return np.where(generator.random(shape) < (0.2 if values == "extreme" else 0), extreme, small)
    numbers = generator.standard_normal(shape)
    if values == "positive":
        return np.abs(numbers) + 0.5
    if values == "tied":
        return np.round(numbers * 2) / 2
    if values == "extreme":
        rare = generator.random(shape) < min(0.2, 3 / max(np.size(numbers), 1))
        return np.where(rare, generator.choice([np.nan, np.inf, -np.inf, 0.0, -0.0], shape), numbers)
    return numbers


def draw(seed, shape, dtype, values="normal", order=None, steps=None):
    """A tensor with its axes in `order` in memory. `steps` make it a slice of a larger one; zero repeats an element."""
    dtype, order, steps = as_dtype(dtype), order or range(len(shape)), steps or (1,) * len(shape)
    whole = [length * abs(step) if step else 1 for length, step in zip(shape, steps, strict=True)]
    numbers = _numbers(np.random.default_rng(seed), [whole[axis] for axis in order], dtype, values)
    x = cr.permute_dims(cr.asarray(np.asarray(numbers).astype(dtype)), tuple(np.argsort(order).tolist()))
    return cr.Tensor(cr.broadcast_to(x[tuple(slice(None, None, step or 1) for step in steps)], shape))


@contextmanager
def as_cpu(backend):
    """Eager calls remember how the back end evaluates them, so that is forgotten on the way in and out."""
    prepared.cache_clear()
    site_of.cache_clear()
    try:
        with mock.patch.object(cpu, "BACKEND", backend):
            yield
    finally:
        prepared.cache_clear()
        site_of.cache_clear()


def execute(source, backend, names=None):
    """Run `source` with `backend` as the CPU's, and return its globals."""
    names = {"cr": cr, "F": F, "optim": optim, "draw": draw} if names is None else names
    with as_cpu(backend):
        exec(source, names)  # noqa: S102
    return names


def observe(source, backend):
    """What a program leaves in `seen`. It is read only at the end, when a later call may have spoilt a result."""
    cr.manual_seed(0)
    seen = execute(source, backend)["seen"]
    return {name: None if x is None else np.array(x.detach().numpy()) for name, x in seen.items()}
