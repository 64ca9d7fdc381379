"""Concatenations whose parts are written in place, and gradients of slices that are added in place."""

import numpy as np

import corundum as cr
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.shape.indexing import Concat
from graphs import assert_matches_float64, labels, normal, planned


def test_parts_with_one_use_are_not_copied():
    def joined(x, w):
        shared = x * 3
        return Concat(0)(Concat(1)(MatMul()(x, w) + 1, x * 2), Concat(1)(shared, x - 1)), shared

    arrays = normal(70, 19), normal(19, 19)
    assert labels(planned(joined, *arrays)[0]).count("concat") == 1
    assert_matches_float64(joined, *arrays)
    assert_matches_float64(joined, *arrays, frozen=(1,))


def test_a_part_that_follows_from_weights_alone_is_written_in_every_run():
    def joined(x, w):
        return Concat(1)(w * 2, x + 1) * 3

    blueprint, inputs = planned(joined, x := normal(5, 7), w := normal(5, 9), frozen=(1,))
    for _ in range(2):
        np.testing.assert_array_equal(blueprint.run(inputs)[0].numpy(), np.hstack([w * 2, x + 1]) * 3)


def test_the_gradients_of_many_rows_move_no_more_than_a_few_wholes():
    def step(x):
        sum((x[i] * i).sum() for i in range(40)).backward()

    x, compiled = cr.asarray(normal(40, 3000)).requires_grad_(), cr.compile(step)
    compiled(x)
    np.testing.assert_array_equal(x.grad, np.arange(40)[:, None].repeat(3000, 1))
    assert compiled.blueprint().bytes_moved < 16 * x.spec.nbytes
