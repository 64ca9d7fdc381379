"""Checks that one symbolic trace of a function gives eager results at several sizes."""

from unittest import mock

import numpy as np

import corundum as cr
from corundum.backends import backend_for
from corundum.compiler.blueprint import Blueprint
from corundum.compiler.symbolic import Blueprints
from corundum.ir.symbolic import fixed, lower_bound, upper_bound
from corundum.jit import symbolic_trace
from corundum.jit.backward import blueprints_of
from corundum.jit.symbolic_trace import SymbolicTrace


class Interpreted(Blueprint):
    """In place of a blueprint, it runs a graph's nodes one by one in NumPy, so that hundreds of cases need no LLVM."""

    aliases, is_loaded = (), True

    def __init__(self, graph, scope):
        self.graph = graph

    def load(self):
        return self

    def retained(self):
        return {}

    def run(self, inputs, *_):
        arrays = {entry.value: storage.numpy() for entry, storage in zip(self.graph.inputs, inputs, strict=True)}
        for node in self.graph.nodes:
            operands, specs = [arrays.get(x, x.constant) for x in node.inputs], [x.spec for x in node.outputs]
            assert list(node.primitive.specs([x.spec for x in node.inputs])) == specs
            arrays.update(zip(node.outputs, node.primitive.compute(operands, specs), strict=True))
        return [backend_for("cpu").from_numpy(arrays.get(x.value, x.value.constant)) for x in self.graph.outputs]


def leaves(result):
    return [leaf for part in result for leaf in leaves(part)] if isinstance(result, tuple | list) else [result]


def with_gradients(function):
    """`function`, which gives its results and then the gradients of its arguments."""

    def step(*arguments):
        own = [x.detach().requires_grad_() if getattr(x, "dtype", None) == cr.float32 else x for x in arguments]
        results = leaves(function(*own))
        wanted, taped = ([x for x in each if getattr(x, "requires_grad", False)] for each in (own, results))
        if not (wanted and taped):
            return results
        found = cr.grad(sum(cr.sin(x).sum() for x in taped), wanted, allow_unused=True)
        return results + [grad for grad in found if grad is not None]

    return step


def _arguments(layouts, numbers, rng):
    """A layout names a shape, as "b,3,h" does. "b,n<4" is of integers, and a mere name of a float is that number."""
    for layout in layouts.split():
        shape, _, bound = layout.partition("<")
        if isinstance(numbers.get(layout), float):
            yield numbers[layout]
        else:
            shape = [numbers.get(name) or int(name) for name in shape.split(",")]
            data = rng.integers(0, numbers.get(bound) or int(bound), shape) if bound else rng.normal(size=shape)
            yield cr.asarray(data if bound else data.astype(np.float32))


def _compare(fast, step, arguments):
    results = []
    for function in (fast, step):
        cr.manual_seed(3)
        results.append([*leaves(function(*arguments)), cr.random.uniform(size=2)])  # The random state moves on alike.
    for got, expected in zip(*results, strict=True):
        got, expected = np.asarray(got), np.asarray(expected)
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        np.testing.assert_allclose(got, expected, rtol=2e-4, atol=5e-5)


def assert_symbolic(function, layouts, sizes, *, compiled=False, planned=True):
    """One trace serves all the `sizes`, with its gradients, and if `planned`, planning it fixes none of its lengths."""
    names = [dict(enumerate(layout.partition("<")[0].split(","))) for layout in layouts.split()]
    axes = {i: {axis: name for axis, name in each.items() if name.isalpha()} for i, each in enumerate(names)}
    step, rng, traced = with_gradients(function), np.random.default_rng(0), []
    fast = cr.compile(step, dynamic_axes=axes)

    def blueprints(graph, scope):
        traced.append((graph, scope))
        return blueprints_of(graph, scope) if compiled else Blueprints(graph, scope, Interpreted, symbolic=False)

    with mock.patch.object(symbolic_trace, "blueprints_of", blueprints):
        for numbers in sizes:
            _compare(fast, step, list(_arguments(layouts, numbers, rng)))
    varies = any(
        isinstance(sizes[0].get(layout), float) for layout in layouts.split()
    )  # That shows in the second call.
    assert isinstance(fast._cache.latest_trace, SymbolicTrace), "the trace fell back on plain numbers"
    assert not fast.retraces[varies:], fast.retraces
    if planned and not compiled:
        graph, scope = traced[-1]
        plans = blueprints_of(graph, scope)
        plans.at(tuple(fixed(scope.symbols)))
        symbols = plans._plans[0].scope.symbols
        assert [x.name for x in symbols if isinstance(x, int) and lower_bound(x) == upper_bound(x)] == []
