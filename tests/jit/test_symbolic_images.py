"""The functions of images keep the batch, the height and the width symbolic."""

from functools import partial

import numpy as np
import pytest

import corundum as cr
from corundum import darknet, models, nn
from corundum.darknet.layers import UnbiasedBatchNorm
from corundum.nn import functional as F
from darknet_files import written
from symbolic import assert_symbolic

# The two images, of `h` by `w` and `r` by `c`, are also equal, and a whole multiple of each other.
SIZES = [
    dict(zip("bhwrc", each, strict=True))
    for each in [(3, 13, 11, 23, 14), (2, 8, 12, 16, 24), (4, 10, 7, 10, 7), (2, 9, 9, 6, 5), (2, 7, 14, 8, 15)]
]
IMAGE, PAIR = "b,2,h,w", "b,2,h,w b,2,r,c"
UP = nn.ConvTranspose2d(2, 2, 3, 2, 1)


def same_padding(x, weight):
    totals = [(-(-length // 2) - 1) * 2 + 3 - length for length in x.shape[2:]]
    return F.conv2d(x, weight, stride=2, padding=[(total // 2, total - total // 2) for total in totals])


def padded_to_match(x):
    up = F.interpolate(F.max_pool2d(x, 2), scale_factor=2)
    rows, columns = x.shape[2] - up.shape[2], x.shape[3] - up.shape[3]
    return x + F.pad(up, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])


def resized_like(x, other, **options):
    return F.interpolate(x, other.shape[2:], **options)


SMOOTH = [{"mode": mode, "align_corners": corners} for mode in ("bilinear", "bicubic") for corners in (False, True)]
CASES = {
    "conv": (partial(F.conv2d, stride=2, padding=1), f"{IMAGE} 3,2,3,3"),
    "conv1d": (partial(F.conv1d, stride=3, dilation=2), "b,2,h 3,2,2"),
    "conv same": (partial(F.conv2d, padding="same", padding_mode="reflect"), f"{IMAGE} 3,2,2,3"),
    "conv padded by its size": (same_padding, f"{IMAGE} 3,2,3,3"),
    "transposed": (partial(F.conv_transpose2d, stride=2, output_padding=2, dilation=3), f"{IMAGE} 2,2,2,2"),
    "transposed to a size": (lambda x: UP(F.max_pool2d(x, 1, 2), x.shape), IMAGE),
    "max": (lambda x: F.max_pool2d(x, 3, 2, 1, return_indices=True), IMAGE),
    "max ceil": (lambda x: [F.max_pool2d(x, *each, ceil_mode=True) for each in [(2, 2, 1), (3, 2), (1, 3)]], IMAGE),
    "avg": (lambda x: [F.avg_pool2d(x, 3, 2, 1, count_include_pad=counts) for counts in (False, True)], IMAGE),
    "avg ceil": (lambda x: [F.avg_pool2d(x, *each, ceil_mode=True) for each in [(2, 2, 1), (3, 2), (4, 3, 1)]], IMAGE),
    "avg of one axis": (partial(F.avg_pool2d, kernel_size=3, padding=1, count_include_pad=False), "b,2,h,5"),
    "whole axes": (
        lambda x: [f(x, size) for f in (F.avg_pool2d, F.max_pool2d) for size in (x.shape[2:], (1, x.shape[3]))],
        IMAGE,
    ),
    "adaptive avg": (lambda x: [F.adaptive_avg_pool2d(x, size) for size in (1, (5, 7), (None, 2))], IMAGE),
    "adaptive max": (
        lambda x: [F.adaptive_max_pool2d(x.round() + x * 0, n, True) for n in (1, (5, 7), (None, 2))],
        IMAGE,
    ),
    "adaptive max untaped": (lambda x: F.adaptive_max_pool1d(x.detach(), 5), "b,2,h"),
    "adaptive like another": (lambda x, other: F.adaptive_avg_pool2d(x, other.shape[2:]), PAIR),
    "nearest by factor": (lambda x: [F.interpolate(x, scale_factor=each) for each in (2, 0.5, 1.7, (2, 1.5))], IMAGE),
    "nearest to a size": (partial(F.interpolate, size=(14, 9)), IMAGE),
    "nearest like another": (resized_like, PAIR),
    **{f"{each} by factor": (partial(F.interpolate, scale_factor=(2, 0.7), **each), IMAGE) for each in SMOOTH[:3]},
    **{f"{each} like another": (partial(resized_like, **each), PAIR) for each in SMOOTH[:3]},
    "recomputed": (partial(F.interpolate, scale_factor=1.3, mode="linear", recompute_scale_factor=True), "b,2,h"),
    **{
        f"pad {mode}": (partial(F.pad, pad=(2, 1, -1, 3), mode=mode), IMAGE)
        for mode in ("constant", "reflect", "replicate", "circular")
    },
    "pad to match": (padded_to_match, IMAGE),
    "pad to a multiple": (lambda x: F.pad(x, (0, -x.shape[3] % 4, 0, -x.shape[2] % 4), "reflect"), IMAGE),
    "shuffle": (lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2) * 2, 2), "b,4,h,w"),
    "fold": (lambda x: F.fold(F.unfold(x, 3, 1, 1, 2) * 2, x.shape[2:], 3, 1, 1, 2), IMAGE),
    **{
        f"grid {mode}": (partial(F.grid_sample, mode=mode, padding_mode=border), f"{IMAGE} b,r,c,2")
        for mode, border in [("bilinear", "zeros"), ("nearest", "reflection")]
    },
    "affine grid": (lambda x, theta: F.affine_grid(theta, x.shape, True), f"{IMAGE} b,2,3"),
}


@pytest.mark.parametrize("name", CASES)
def test_one_trace_serves_every_size(name):
    assert_symbolic(*CASES[name], SIZES)


@pytest.mark.parametrize("head", ["[yolo] mask=0", "[region] softmax=1"])
def test_darknet_detectors(tmp_path, head):
    layers = (
        "[net] width=4 height=4 channels=2 [maxpool] size=2 stride=2 [upsample] stride=2 [shortcut] from=-1 "
        "[reorg3d] stride=2 [convolutional] filters=7 size=1 activation=linear"
    )
    network = darknet.load(written(tmp_path, f"{layers} {head} num=1 classes=2 anchors=2,3")).eval()
    sizes = [{"b": 3, "h": 6, "w": 10}, {"b": 2, "h": 8, "w": 4}, {"b": 2, "h": 6, "w": 6}]
    assert_symbolic(lambda x: network.best_boxes(x, overlap=None, limit=9), IMAGE, sizes)


def test_darknet_batch_norm_in_training():
    layer = UnbiasedBatchNorm(2, eps=0.1)

    def step(x):
        layer.running_mean.fill_(0.5)
        layer.running_var.fill_(2)
        return layer(x), layer.running_mean * 100, layer.running_var * 100

    assert_symbolic(step, IMAGE, [{"b": 3, "h": 3, "w": 4}, {"b": 2, "h": 2, "w": 2}, {"b": 2, "h": 5, "w": 3}])


def test_a_ready_model_is_traced_once():
    network = cr.compile(models.resnet18(num_classes=3).eval(), dynamic_axes={"x": {0: "b", 2: "h", 3: "w"}})
    with cr.no_grad():
        for batch, height, width in [(3, 100, 120), (4, 127, 97)]:
            assert network.blueprint(cr.zeros((batch, 3, height, width))).outputs[0].shape == (batch, 3)
    assert not network.retraces


def test_tables_that_kernels_compute():
    def step(x, other):
        pooled = F.avg_pool2d(F.pad(x, (1, 2, 2, 0), "reflect"), 3, 2, 1, ceil_mode=True)
        return F.adaptive_avg_pool2d(resized_like(pooled, other, mode="bilinear"), 3), resized_like(x, other)

    assert_symbolic(step, PAIR, [SIZES[0], {"b": 4, "h": 12, "w": 14, "r": 24, "c": 14}], compiled=True)


def test_a_run_that_keeps_the_size_keeps_infinities_and_a_whole_factor_is_exact():
    axes = {"x": {2: "old"}, "other": {2: "new"}}
    fast = cr.compile(
        lambda x, other: (resized_like(x, other, mode="linear"), resized_like(x, other)), dynamic_axes=axes
    )
    x = cr.asarray([[[1.0, np.inf, 3.0]]])
    fast(x, cr.zeros((1, 1, 4)))
    assert fast(x, x.copy())[0].tolist() == x.tolist()
    np.testing.assert_array_equal(fast(x, cr.zeros((1, 1, 123)))[1], np.repeat(x.numpy(), 41, axis=2))
    assert not fast.retraces
