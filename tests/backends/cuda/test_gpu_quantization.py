"""A quantised model rounds on a GPU as it does on the CPU."""

import numpy as np
import pytest

import corundum as cr
from corundum import nn
from graphs import assert_close, normal


def text():
    return nn.Sequential(nn.Embedding(40, 32), nn.Linear(32, 32)), np.arange(6) * 7


def images():
    layers = nn.Conv2d(8, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(8, 8, 3, padding=1)
    return nn.Sequential(*layers), normal(2, 8, 4, 4)


@pytest.mark.parametrize(("make", "scheme"), [(text, "int8"), (text, "int4-weights"), (images, "int8")])
def test_a_quantised_model_moves_to_a_gpu(gpu, make, scheme):
    cr.manual_seed(0)
    model, x = make()
    quantized = cr.quantize(model, scheme, [(x,)])
    assert cr.quantization.report(quantized).layers[-1].scheme == scheme
    expected, found = quantized(cr.asarray(x)).numpy(), quantized.to(gpu)(cr.asarray(x, device=gpu))
    assert found.device == gpu
    assert_close(found.numpy(), expected)
    assert quantized._quantized_call.blueprint().host_steps == ()


def test_a_model_is_calibrated_on_a_gpu(gpu):
    cr.manual_seed(0)
    model, x = nn.Linear(32, 32), cr.asarray(normal(6, 32))
    theirs, ours = cr.quantize(model, "int8", [(x,)]), cr.quantize(model.to(gpu), "int8", [(x.to(gpu),)])
    assert cr.quantization.report(ours).error == pytest.approx(cr.quantization.report(theirs).error, 1e-3)
    assert_close(ours(x.to(gpu)).numpy(), theirs(x).numpy())
