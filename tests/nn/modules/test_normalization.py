import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import arrays, assert_close, assert_follows, draw, randomised


def standard(x, axes, eps=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + eps)


@pytest.mark.parametrize(
    ("function", "normalised"),
    [
        (lambda x, w, b: F.batch_norm(x, None, None, w, b, training=True), lambda x: standard(x, (0, 2, 3))),
        (lambda x, w, b: F.instance_norm(x, weight=w, bias=b, eps=0.1), lambda x: standard(x, (2, 3), 0.1)),
        (lambda x, w, b: F.group_norm(x, 2, w, b), lambda x: standard(x.reshape(3, 2, -1), 2).reshape(x.shape)),
    ],
    ids=["batch", "instance", "group"],
)
@pytest.mark.parametrize("compiled", [False, True])
def test_norms_with_parameters_per_channel(function, normalised, compiled):
    def reference(x, weight, bias):
        return normalised(x) * weight[:, None, None] + bias[:, None, None]

    assert_follows(function, reference, draw(3, 4, 2, 5), draw(4, seed=5), draw(4, seed=6), compiled=compiled)


@pytest.mark.parametrize("groups", [1, 2, 6])
@pytest.mark.parametrize("shape", [(3, 6), (1, 6, 5)])
def test_group_norm_without_parameters(shape, groups):
    def reference(x):
        return standard(x.reshape(len(x), groups, -1), 2).reshape(shape)

    assert_follows(nn.GroupNorm(groups, 6, affine=False), reference, draw(*shape), compiled=groups == 2)


def test_layer_norm():
    layer = randomised(nn.LayerNorm((3, 4)))
    weight, bias = arrays(layer)
    assert_follows(layer, lambda x: standard(x, (1, 2)) * weight + bias, draw(2, 3, 4))
    assert_follows(nn.LayerNorm(4, elementwise_affine=False), lambda x: standard(x, 2), draw(2, 3, 4))
    assert list(nn.LayerNorm(4, bias=False).state_dict()) == ["weight"]


@pytest.mark.parametrize("size", [1, 2, 5])
def test_local_response_norm(size):
    def reference(x):
        sums = [np.square(x[:, max(c - size // 2, 0) : c + (size + 1) // 2]).sum(1) for c in range(x.shape[1])]
        return x / (2 + 0.3 / size * np.stack(sums, 1)) ** 0.6

    assert_follows(nn.LocalResponseNorm(size, 0.3, 0.6, 2), reference, draw(2, 4, 3, 2))


@pytest.mark.parametrize("momentum", [0.25, None])
@pytest.mark.parametrize("compiled", [False, True])
def test_running_statistics_serve_evaluation(momentum, compiled):
    layer = randomised(nn.BatchNorm1d(3, momentum=momentum))
    run, mean, variance = cr.compile(layer) if compiled else layer, 0, 1
    for step in range(3):
        x, share = draw(5, 3, seed=step) + 2, momentum or 1 / (step + 1)
        run(cr.asarray(x))
        mean, variance = mean + share * (x.mean(0) - mean), variance + share * (x.var(0, ddof=1) - variance)
    weight, bias = arrays(layer.eval())
    assert_follows(run, lambda x: (x - mean) / np.sqrt(variance + 1e-5) * weight + bias, draw(1, 3))
    assert layer.num_batches_tracked.item() == 3


def test_without_running_statistics_evaluation_uses_the_batch():
    layer = nn.BatchNorm3d(2, affine=False, track_running_stats=False).eval()
    assert not layer.state_dict()
    assert_follows(layer, lambda x: standard(x, (0, 2, 3, 4)), draw(2, 2, 2, 3, 1))


def test_instance_norm_tracks_the_mean_of_its_samples_statistics():
    layer, x = nn.InstanceNorm2d(2, momentum=1, track_running_stats=True, dtype=cr.float64), draw(3, 2, 4, 2)
    layer(cr.asarray(x))
    mean, variance = x.mean((0, 2, 3))[:, None, None], x.var((2, 3), ddof=1).mean(0)[:, None, None]
    assert_close(layer.eval()(cr.asarray(x[0])), (x[0] - mean) / np.sqrt(variance + 1e-5))


@pytest.mark.parametrize("compiled", [False, True])
def test_batch_norm_is_accurate_when_the_mean_dwarfs_the_deviation(compiled):
    layer, x = nn.BatchNorm2d(3), (draw(8, 3, 8, 8) + 1000).astype(np.float32)
    assert_close((cr.compile(layer) if compiled else layer)(cr.asarray(x)), standard(x.astype(float), (0, 2, 3)), 1e-4)


def test_a_half_precision_input_keeps_its_dtype():
    x = draw(4, 3).astype(np.float16)
    out = nn.BatchNorm1d(3)(cr.asarray(x))
    assert out.dtype == cr.float16
    assert_close(out, standard(x.astype(float), 0), 2e-3)


def test_one_value_per_channel_is_refused_and_counts_as_no_batch():
    layer = nn.BatchNorm2d(3)
    with pytest.raises(ValueError, match=r"BatchNorm2d.*more than one value per channel.*\[1, 3, 1, 1\]"):
        layer(cr.ones((1, 3, 1, 1)))
    assert layer.num_batches_tracked.item() == 0


def test_an_empty_batch_leaves_the_statistics():
    layer = nn.BatchNorm1d(2)
    assert layer(cr.ones((0, 2))).shape == (0, 2)
    assert layer.running_var.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.BatchNorm2d(3)(cr.ones((2, 4, 2, 2))), r"BatchNorm2d.*has 4 channels.*\[3\]"),
        (lambda: nn.BatchNorm1d(3)(cr.ones((2, 3, 2, 2))), "BatchNorm1d.*2 or 3 axes"),
        (lambda: nn.GroupNorm(4, 6), "GroupNorm: 4 groups do not divide 6 channels"),
        (lambda: nn.LayerNorm(4)(cr.ones((4, 3))), r"LayerNorm.*does not end in \[4\]"),
        (lambda: nn.BatchNorm2d(3, momentum=9), "momentum must be between 0 and 1"),
        (lambda: F.batch_norm(cr.ones((2, 2)), None, None), "needs running_mean"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("compiled", [False, True])
def test_rms_norm(compiled):
    def reference(x, weight):
        return x / np.sqrt((x**2).mean((1, 2), keepdims=True) + 0.1) * weight

    operands = draw(2, 3, 5), draw(3, 5, seed=4)
    assert_follows(lambda x, weight: F.rms_norm(x, (3, 5), weight, 0.1), reference, *operands, compiled=compiled)


def test_rms_norm_has_the_range_and_the_epsilon_of_float32():
    x = np.array([[300, -400], [1e-4, 2e-4]], np.float16)
    out, wide = nn.RMSNorm(2).half()(cr.asarray(x)), x.astype(float)
    assert out.dtype == cr.float16
    assert_close(out, wide / np.sqrt((wide**2).mean(1, keepdims=True) + 2**-23), 1e-3)
