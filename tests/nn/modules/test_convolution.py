from functools import partial

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from corundum.nn import functional as F
from nn.checks import arrays, assert_close, assert_follows, draw, randomised

CONV = {1: F.conv1d, 2: F.conv2d, 3: F.conv3d}
TRANSPOSED = {1: F.conv_transpose1d, 2: F.conv_transpose2d, 3: F.conv_transpose3d}


def correlate(x, weight, bias, stride, padding, dilation, groups, fill="constant"):
    x = np.pad(x, [(0, 0), (0, 0), *padding], fill)
    spans = (np.array(weight.shape[2:]) - 1) * dilation + 1
    out = np.zeros((len(x), len(weight), *((x.shape[2:] - spans) // stride + 1)))
    for n, o, *position in np.ndindex(out.shape):
        channels = np.split(x[n], groups)[o // (len(weight) // groups)]
        seen = [slice(p * s, p * s + span, d) for p, s, span, d in zip(position, stride, spans, dilation, strict=True)]
        out[n, o, *position] = np.sum(channels[:, *seen] * weight[o]) + bias[o]
    return out


def spread(x, weight, bias, stride, padding, output_padding, groups, dilation):
    spans = (np.array(weight.shape[2:]) - 1) * dilation + 1
    out = np.zeros((len(x), len(bias), *((np.array(x.shape[2:]) - 1) * stride + spans + output_padding)))
    for n, c, *position in np.ndindex(x.shape):
        filters = np.split(out[n], groups)[c // (x.shape[1] // groups)]
        seen = [slice(p * s, p * s + span, d) for p, s, span, d in zip(position, stride, spans, dilation, strict=True)]
        filters[:, *seen] += x[n, c, *position] * weight[c]
    kept = [slice(before, length - after) for (before, after), length in zip(padding, out.shape[2:], strict=True)]
    return out[:, :, *kept] + bias.reshape(-1, *[1] * len(spans))


def geometry(seed):
    rng, axes = np.random.default_rng(seed), seed % 3 + 1
    size, stride, dilation = rng.integers(1, [[4], [4], [3]], (3, axes)).tolist()
    settings = {"stride": stride, "dilation": dilation, "groups": int(rng.integers(1, 3))}
    return rng, size, settings | {"padding": rng.integers(0, 3, (axes, 2)).tolist()}


@pytest.mark.parametrize("seed", range(6))
def test_convolution(seed):
    _, size, settings = geometry(seed)
    operands = draw(2, 4, *[5] * len(size)), draw(6, 4 // settings["groups"], *size), draw(6)
    assert_follows(partial(CONV[len(size)], **settings), partial(correlate, **settings), *operands, compiled=seed == 1)


@pytest.mark.parametrize("seed", range(6))
def test_transposed_convolution(seed):
    _, size, settings = geometry(seed)
    settings["output_padding"] = (np.maximum(settings["stride"], settings["dilation"]) - 1).tolist()
    operands = draw(1, 2, *[5] * len(size)), draw(2, 3, *size), draw(3 * settings["groups"])
    assert_follows(
        partial(TRANSPOSED[len(size)], **settings), partial(spread, **settings), *operands, compiled=seed == 1
    )


@pytest.mark.parametrize(
    ("mode", "fill"), [("zeros", "constant"), ("reflect", "reflect"), ("replicate", "edge"), ("circular", "wrap")]
)
def test_same_padding_puts_the_odd_pixel_after_in_every_mode(mode, fill):
    layer = randomised(nn.Conv2d(2, 3, (4, 3), padding="same", dilation=(1, 2), padding_mode=mode))
    weight, bias = arrays(layer)
    assert_follows(
        layer, lambda x: correlate(x, weight, bias, (1, 1), [(1, 2), (2, 2)], (1, 2), 1, fill), draw(2, 2, 5, 4)
    )


def test_an_input_may_lack_the_batch_axis():
    layer, x = randomised(nn.Conv1d(2, 4, 3, stride=2, padding=[(0, 2)], groups=2)), draw(2, 7)
    assert_close(layer(cr.asarray(x)), correlate(x[None], *arrays(layer), (2,), [(0, 2)], (1,), 2)[0])


def test_output_size_chooses_the_output_padding():
    layer, x = randomised(nn.ConvTranspose2d(2, 3, 3, stride=2, padding=1)), draw(1, 2, 3, 3)
    expected = spread(x, *arrays(layer), (2, 2), [(1, 1), (1, 1)], (1, 0), 1, (1, 1))
    assert_close(layer(cr.asarray(x), output_size=(1, 3, 6, 5)), expected)
    with pytest.raises(ValueError, match=r"from \[5, 5\] to \[6, 6\], not \[7, 5\]"):
        layer(cr.asarray(x), output_size=(7, 5))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Conv2d(3, 8, 3, groups=2), "Conv2d: 2 groups .* 3 input and 8 output"),
        (lambda: nn.ConvTranspose1d(4, 3, 3, groups=2), "ConvTranspose1d: 2 groups .* 4 input and 3 output"),
        (lambda: nn.Conv2d(1, 1, 0), "Conv2d: kernel_size must be at least 1"),
        (lambda: nn.Conv2d(1, 1, 3, padding=-1), "Conv2d: padding must be at least 0"),
        (lambda: nn.Conv1d(1, 1, 3, padding=(1, 2)), "Conv1d: padding takes one entry"),
        (lambda: nn.Conv2d(1, 1, 3, padding="same", stride=2), "needs a stride of 1"),
        (lambda: nn.Conv2d(1, 1, 3, padding_mode="mirror"), "padding_mode must be one of"),
        (lambda: nn.ConvTranspose2d(1, 1, 3, padding="same"), "takes numbers"),
        (lambda: nn.ConvTranspose2d(1, 1, 3, output_padding=1), "output_padding"),
        (lambda: nn.Conv2d(1, 1, 5, padding=1)(cr.ones((1, 1, 2, 9))), r"Conv2d.*\(5, 5\) is larger .* \(4, 11\)"),
        (lambda: nn.Conv2d(3, 1, 1)(cr.ones((1, 2, 4, 4))), "Conv2d.*2 channels, not 3"),
        (lambda: nn.Conv3d(1, 1, 1)(cr.ones((1, 4, 4))), "Conv3d.*depth, height, width"),
        (lambda: nn.Conv1d(1, 1, 1, padding=3, padding_mode="reflect")(cr.ones((1, 1, 3))), "at least 4"),
        (lambda: nn.ConvTranspose1d(1, 1, 1, padding=1)(cr.ones((1, 1, 2))), r"ConvTranspose1d.*shape \[0\]"),
    ],
)
def test_bad_input(make, message):
    with pytest.raises(ValueError, match=message):
        make()
