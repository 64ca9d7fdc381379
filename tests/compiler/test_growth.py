"""Planning does work in proportion to the graph. The work is counted in lines of Python that run."""

import sys

import pytest

import corundum as cr
from corundum import nn
from corundum.compiler.lowering import make_plan
from corundum.jit.backward import CompiledBackward


def dense_layers(count, *, residual=False, clip=False):
    layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(count))
    optimizer = cr.optim.SGD(layers.parameters(), lr=0.1)

    def step(x):
        optimizer.zero_grad()
        for layer in layers:
            x = x + cr.tanh(layer(x)) if residual else nn.functional.relu(layer(x))
        x.sum().backward()
        if clip:
            nn.utils.clip_grad_norm_(layers.parameters(), 1.0)
        optimizer.step()

    return step


def residual_layers(count):
    return dense_layers(count, residual=True)


def clipped_gradients(count):
    return dense_layers(count, clip=True)


def unrolled_gru(count):
    cell = nn.GRUCell(8, 8)

    def step(x):
        state = x
        for number in range(count // 2):
            state = cell(x + number, state)
        state.sum().backward()

    return step


def one_value_with_many_readers(count):
    def step(x):
        shared = cr.exp(x)
        return [(shared * number).sum(number % 2) for number in range(4 * count)]

    return step


def many_results_with_a_tape(count):
    layer = nn.Linear(8, 8)

    def step(x):
        return [x := cr.tanh(layer(x)) for _ in range(count)]

    return step


def views_of_views(count):
    def step(x):
        return [cr.exp(x := x[::-1]) for _ in range(4 * count)]

    return step


def lines_run(step):
    """By the compiler, and by the analysis of the results' tape."""
    counted, lines, depth = {make_plan.__wrapped__.__code__, CompiledBackward.__init__.__code__}, 0, 0

    def inside(frame, event, _):
        nonlocal lines, depth
        lines += 1
        depth -= event == "return" and frame.f_code in counted
        return inside

    def on_call(frame, *_):
        nonlocal depth
        depth += frame.f_code in counted
        return inside if depth else None

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        cr.compile(step).blueprint(cr.ones((4, 8)))
    finally:
        sys.settrace(previous)
    return lines


@pytest.mark.parametrize(
    "build",
    [
        dense_layers,
        residual_layers,
        clipped_gradients,
        unrolled_gru,
        one_value_with_many_readers,
        many_results_with_a_tape,
        views_of_views,
    ],
)
def test_each_further_layer_costs_the_same(build):
    cr.compile(build(2)).blueprint(cr.ones((4, 8)))  # Imports and caches are not to count.
    small, medium, large = (lines_run(build(count)) for count in (10, 30, 90))
    assert 0 < (large - medium) / 60 < 1.1 * (medium - small) / 20
