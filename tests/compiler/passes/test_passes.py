"""What the passes make of small graphs."""

from unittest import mock

import numpy as np
import pytest

from corundum.backends.cpu.runtime import functions
from corundum.backends.cpu.runtime.pool import shared_pool
from corundum.compiler.passes.fuse import GROUP_NODES
from corundum.compiler.plan import Phase
from corundum.ir.spec import channels_last, filters_last
from corundum.primitives.elementwise.arithmetic import Relu
from corundum.primitives.elementwise.transcendental import Exp
from corundum.primitives.linalg.factorizations import Qr
from corundum.primitives.linalg.matmul import MatMul
from corundum.primitives.nn.convolution import Convolution, ConvolutionWeightGradient
from corundum.primitives.nn.normalization import Normalize, NormalizeGradient, Standardize
from corundum.primitives.nn.softmax import CrossEntropy, Softmax
from corundum.primitives.nn.window import window
from corundum.primitives.shape.indexing import CheckIndices
from corundum.primitives.shape.views import Transpose, transpose_matrices
from graphs import assert_close, assert_matches_float64, labels, normal, planned, referenced

SAME = window((3, 3), before=1, after=1)
IMAGE, FILTERS = normal(4, 24, 6, 6, order=channels_last(4)), normal(24, 24, 3, 3, order=filters_last(4))
PER_CHANNEL = [np.abs(normal(24, 1, 1, seed=seed)) + 0.5 for seed in range(5)]


def passes_over(blueprint, size):
    """The kernels that touch a value with this many elements."""
    steps = [step for step in blueprint._plan.listing if step.phase is not Phase.PREPARE]
    return [step.label for step in steps if any(p.buffer.nbytes == 4 * size for p in (*step.reads, *step.writes))]


def test_a_chain_is_one_kernel_without_an_arena():
    blueprint, _ = planned(lambda x, y: Relu()(Exp()(x) * y + 2).reshape((-1,)), normal(50, 9), normal(9))
    assert (blueprint.kernels, blueprint.arena_bytes) == (1, 0)


def test_a_very_long_chain_is_cut_so_that_compiling_takes_linear_time():
    def chain(x):
        for _ in range(2 * GROUP_NODES + 1):
            x = Relu()(x)
        return x

    assert planned(chain, normal(5, 9))[0].kernels == 3


def test_repeats_dead_ends_and_constants_cost_nothing():
    def wasteful(x):
        Exp()(x * 7)
        back = Transpose((1, 0))(Transpose((1, 0))(Exp()(x))).reshape((-1,)).reshape(x.shape)
        return back + Exp()(x) * Exp()(x._constant(0, x.dtype))

    assert labels(planned(wasteful, normal(5, 9))[0]) == ["exp + multiply + add"]
    assert_matches_float64(wasteful, normal(5, 9))


def test_softmax_and_its_loss_each_read_the_logits_once():
    assert planned(Softmax(1), normal(50, 9))[0].kernels == 1
    assert len(passes_over(planned(CrossEntropy(), normal(50, 9), np.zeros((50, 1), int))[0], 450)) == 1


def test_batch_norm_takes_one_pass_beside_the_convolutions_in_each_direction():
    def forward(x, filters, weight, bias):
        out, mean, variance = Normalize((0, 2, 3), 1e-5).outputs(Convolution(SAME, 1)(x, filters), weight, bias)
        return Relu()(out + x), mean, variance

    def backward(x, filters, mean, variance, weight):
        grad = Convolution(SAME, 1)(x, filters) * (x > 0).astype(x.dtype)
        return NormalizeGradient((0, 2, 3), 1e-5, weight.shape).outputs(grad, x, mean, variance, weight)

    statistics = [array[None] for array in PER_CHANNEL[:2]]
    for function, others in ((forward, PER_CHANNEL[:2]), (backward, [*statistics, PER_CHANNEL[2]])):
        blueprint, _ = planned(function, IMAGE, FILTERS, *others)
        riding, alone = (label for label in passes_over(blueprint, IMAGE.size) if label != "winograd tiles")
        assert "convolution" in riding
        assert "sum" in riding
        assert "sum" not in alone
        assert_matches_float64(function, IMAGE, FILTERS, *others)


def test_group_norm_takes_two_passes_in_each_direction_with_its_activation():
    def forward(x, weight, bias):
        out, mean, variance = Normalize((2, 3), 1e-5, group=2).outputs(x, weight, bias)
        return Relu()(out), mean, variance

    def backward(grad, x, mean, variance, weight):
        return NormalizeGradient((2, 3), 1e-5, weight.shape, group=2).outputs(grad, x, mean, variance, weight)

    _, *statistics = referenced(forward, IMAGE, *PER_CHANNEL[:2])
    grad = normal(*IMAGE.shape, seed=1, order=channels_last(4))
    cases = (forward, [IMAGE, *PER_CHANNEL[:2]]), (backward, [grad, IMAGE, *statistics, PER_CHANNEL[0]])
    for function, arrays in cases:
        assert len(passes_over(planned(function, *arrays)[0], IMAGE.size)) == 2
        assert_matches_float64(function, *arrays)


def test_frozen_weights_are_folded_and_packed_once_and_again_when_they_change():
    def inference(x, filters, shift, *statistics):
        return Relu()(Standardize(1e-5)(Convolution(window((3, 3), stride=2), 1)(x, filters) + shift, *statistics))

    arrays = [IMAGE, FILTERS, *PER_CHANNEL]
    blueprint, inputs = planned(inference, *arrays, frozen=range(1, 7))
    assert (blueprint.kernels, labels(blueprint)[-1]) == (1, "convolution + add + relu")
    assert_close(blueprint.run(inputs)[0].numpy(), referenced(inference, *arrays)[0])
    with mock.patch.object(shared_pool(), "run", wraps=shared_pool().run) as launch:
        blueprint.run(inputs)
    assert [call.args[1] for call in launch.call_args_list] == [1]
    for changed in (1, 4):
        arrays[changed] = arrays[changed] * 2
        inputs[changed].writable()[...] = arrays[changed]
        assert_close(blueprint.run(inputs)[0].numpy(), referenced(inference, *arrays)[0])


def test_the_arena_of_a_deep_network_holds_two_activations():
    def deep(x, weight):
        for _ in range(30):
            x = Relu()(MatMul()(x, weight))
        return x

    blueprint, _ = planned(deep, normal(4000, 16), normal(16, 16), frozen=[1])
    assert blueprint.arena_bytes == 2 * 4000 * 16 * 4


def test_a_graph_thousands_of_nodes_deep():
    def deep(x):
        for _ in range(2500):
            x = Transpose((1, 0))(x + 1)
        return x

    blueprint, inputs = planned(deep, np.zeros((2, 3)))
    assert (blueprint.run(inputs)[0].numpy() == 2500).all()


def test_a_new_batch_size_needs_no_new_code():
    def step(x, filters, weight, classes):
        hidden = Relu()(Convolution(window((3, 3), stride=2), 1)(x, filters))
        features = hidden.sum((2, 3)) / x.shape[0]
        loss = CrossEntropy()(MatMul(transposed=True)(features, weight), CheckIndices(10, labels=True)(classes))
        gradient = ConvolutionWeightGradient(window((3, 3), stride=2), 1)(x, hidden)
        return loss.sum(), MatMul()(transpose_matrices(features), features), gradient

    def run(batch):
        blueprint, inputs = planned(
            step, IMAGE.repeat(9, 0)[:batch], FILTERS, normal(10, 24), np.zeros((batch, 1), int)
        )
        blueprint.run(inputs)
        return set(functions._loaded)

    assert run(27) >= run(23) >= run(19)  # Sizes far apart may be worth different methods.


def test_a_primitive_without_a_kernel_is_a_host_step(capsys):
    def function(x):
        q, r = Qr(complete=False).outputs(transpose_matrices(x * 2))
        return q + 1, r

    assert_matches_float64(function, normal(5, 9))
    blueprint, _ = planned(function, normal(5, 9))
    assert blueprint.host_steps == ("qr",)
    assert "host step: qr" in blueprint.explain() in capsys.readouterr().out


def test_explain_and_profile_name_what_was_fused():
    blueprint, _ = planned(lambda x, w: Relu()(Convolution(window((1, 1)), 1)(x, w)), IMAGE, normal(7, 24, 1, 1))
    text = blueprint.explain()
    assert "convolution + relu  float32[4, 7, 6, 6] channels-last" in text
    assert f"arena {blueprint.arena_bytes:,} bytes" in text
    row = blueprint.profile(2)[-1]
    assert (row.name, row.flops) == ("convolution + relu", 4 * 7 * 36 * (2 * 24 + 1))
    assert row.gflops == pytest.approx(row.flops / row.seconds / 1e9)


@pytest.mark.parametrize(
    "update",
    [
        lambda a, b: (b, a),
        lambda a, b: (a + transpose_matrices(a), b * 2),
        lambda a, b: (a + 1, transpose_matrices(a) + b),
        lambda a, b: (MatMul()(a, b), a - a.sum(0)),
        lambda a, b: (a + b, a + b, a),
    ],
)
@pytest.mark.parametrize("owned", [(), (0, 1)])
def test_state_is_overwritten_only_where_that_is_safe(update, owned):
    arrays = normal(150, 150), normal(150, 150, seed=1, order=(1, 0))
    blueprint, inputs = planned(update, *arrays, replaces=[0, 1])
    outputs = blueprint.run(inputs, owned)
    for actual, expected in zip(outputs, referenced(update, *arrays), strict=True):
        assert_close(actual.numpy(), expected)
    assert [storage.strided for storage in outputs[:2]] == [storage.strided for storage in inputs]
    assert owned or all(np.array_equal(storage.numpy(), array) for storage, array in zip(inputs, arrays, strict=True))


def test_other_inputs_than_were_planned_never_reach_a_kernel():
    blueprint, _ = planned(Exp(), normal(50, 9))
    with pytest.raises(ValueError, match="not the inputs"):
        blueprint.run([blueprint._backend.from_numpy(normal(5, 9))])
