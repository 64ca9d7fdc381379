"""Each network against a float64 NumPy forward pass that knows only torchvision's keys."""

import sys
from math import prod
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import corundum as cr
from corundum import models


def windows(x, size, stride, padding, fill=0.0):
    x = np.pad(x, [(0, 0), (0, 0), (padding, padding), (padding, padding)], constant_values=fill)
    return sliding_window_view(x, (size, size), axis=(2, 3))[:, :, ::stride, ::stride]


def convolve(x, weight, stride, padding):
    patches = windows(x, weight.shape[-1], stride, padding)
    if weight.shape[1] != x.shape[1]:
        return np.einsum("nchwij,cij->nchw", patches, weight[:, 0])
    return np.tensordot(patches, weight, ([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)


def conv_norm(state, conv, norm, x, stride=1):
    weight = state[f"{conv}.weight"]
    scale, bias, mean, variance = (
        state[f"{norm}.{name}"][:, None, None] for name in ("weight", "bias", "running_mean", "running_var")
    )
    return (convolve(x, weight, stride, weight.shape[-1] // 2) - mean) / np.sqrt(variance + 1e-5) * scale + bias


def linear(state, name, x):
    return x @ state[f"{name}.weight"].T + state[f"{name}.bias"]


def relu(x):
    return np.maximum(x, 0)


def mlp(state, x):
    return linear(state, 4, relu(linear(state, 2, relu(linear(state, 0, x.reshape(len(x), -1))))))


def cnn(state, x):
    for layer in (0, 2):
        x = relu(convolve(x, state[f"{layer}.weight"], 1, 0) + state[f"{layer}.bias"][:, None, None])
    x = windows(x, 2, 2, 0).max((4, 5))
    return linear(state, 8, relu(linear(state, 6, x.reshape(len(x), -1))))


def resnet(state, x):
    x = windows(relu(conv_norm(state, "conv1", "bn1", x, 2)), 3, 2, 1, -np.inf).max((4, 5))
    for block in sorted({key[: len("layer1.0")] for key in state if key.startswith("layer")}):
        stride = 2 if block in ("layer2.0", "layer3.0", "layer4.0") else 1
        y, strides = x, (1, stride, 1) if f"{block}.conv3.weight" in state else (stride, 1)
        for i, step in enumerate(strides, 1):
            y = conv_norm(state, f"{block}.conv{i}", f"{block}.bn{i}", relu(y), step)
        if f"{block}.downsample.0.weight" in state:
            x = conv_norm(state, f"{block}.downsample.0", f"{block}.downsample.1", x, stride)
        x = relu(x + y)
    return linear(state, "fc", x.mean((2, 3)))


def mobilenet(state, x):
    def activated(name, x, stride=1):
        return conv_norm(state, f"{name}.0", f"{name}.1", x, stride).clip(0, 6)

    x = activated("features.0", x, 2)
    x = conv_norm(state, "features.1.conv.1", "features.1.conv.2", activated("features.1.conv.0", x))
    for i in range(2, 18):
        block = f"features.{i}.conv"
        y = activated(f"{block}.1", activated(f"{block}.0", x), 2 if i in (2, 4, 7, 14) else 1)
        y = conv_norm(state, f"{block}.2", f"{block}.3", y)
        x = x + y if y.shape == x.shape else y
    return linear(state, "classifier.1", activated("features.18", x).mean((2, 3)))


def arrays(network):
    return {name: np.asarray(tensor) for name, tensor in network.state_dict().items()}


@pytest.mark.parametrize(
    ("build", "options", "reference"),
    [
        (models.mlp, {"input_shape": (2, 37, 34)}, mlp),
        (models.cnn, {"input_shape": (2, 37, 34)}, cnn),
        (models.resnet18, {"in_channels": 2}, resnet),
        (models.resnet50, {"in_channels": 2}, resnet),
        (models.mobilenet_v2, {"in_channels": 2}, mobilenet),
    ],
    ids=["mlp", "cnn", "resnet18", "resnet50", "mobilenet_v2"],
)
def test_forward_matches_numpy(build, options, reference):
    cr.manual_seed(0)
    rng = np.random.default_rng(0)
    network = build(num_classes=5, **options).eval()
    state = arrays(network)
    for name, array in state.items():
        if name.endswith(("bias", "running_mean")):
            state[name] = rng.normal(0, 0.1, array.shape).astype(np.float32)
        elif array.ndim == 1:  # Norms that are all alike would hide a mix-up between them.
            state[name] = rng.uniform(0.7, 1.3, array.shape).astype(np.float32)
        elif array.ndim == 4:  # Scaled so that the input still matters after fifty layers.
            state[name] = array / array.std() * np.float32(np.sqrt(1.5 / array[0].size))
    network.load_state_dict({name: cr.asarray(array) for name, array in state.items()})
    x = rng.standard_normal((2, 2, 37, 34), np.float32)
    with cr.no_grad():
        logits = np.asarray(network(cr.asarray(x)))
    expected = reference(state, x.astype(np.float64))
    assert logits.shape == (2, 5)
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3 * np.abs(expected[0] - expected[1]).max())


@pytest.mark.parametrize(
    ("build", "parameters", "keys"),
    [
        (models.mlp, 669_706, 6),
        (models.cnn, 1_199_882, 8),
        (models.resnet18, 11_689_512, 122),
        (models.resnet50, 25_557_032, 320),
        (models.mobilenet_v2, 3_504_872, 314),
    ],
)
def test_default_sizes_are_the_published_ones(build, parameters, keys):
    network = build()
    assert sum(prod(parameter.shape) for parameter in network.parameters()) == parameters
    assert len(network.state_dict()) == keys


def test_initialisation_is_torchvisions():
    cr.manual_seed(0)
    residual, mobile = arrays(models.resnet18()), arrays(models.mobilenet_v2())
    for weight in (array for array in (*residual.values(), *mobile.values()) if array.ndim == 4):
        fan_out = weight.size // weight.shape[1]
        assert weight.std() == pytest.approx(np.sqrt(2 / fan_out), rel=4 / np.sqrt(weight.size))
    assert np.abs(residual["fc.weight"]).max() == pytest.approx(512**-0.5, rel=1e-3)
    assert mobile["classifier.1.weight"].std() == pytest.approx(0.01, rel=0.01)
    assert not mobile["classifier.1.bias"].any()


def test_cnn_refuses_images_that_it_would_shrink_to_nothing():
    with pytest.raises(cr.ShapeError, match="at least 6 x 6 pixels, and these are 5 x 28"):
        models.cnn(input_shape=(1, 5, 28))


def test_weights_come_from_a_file_or_from_the_hub(tmp_path, monkeypatch):
    path, trained = tmp_path / "weights.safetensors", models.resnet18(num_classes=2)
    cr.save(trained.state_dict(), path)
    hub = {("timm/resnet18.a1_in1k", "model.safetensors"): path}
    monkeypatch.setitem(sys.modules, "huggingface_hub", SimpleNamespace(hf_hub_download=lambda *name: hub[name]))
    for weights in (path, "timm/resnet18.a1_in1k"):
        np.testing.assert_equal(arrays(models.resnet18(num_classes=2, weights=weights)), arrays(trained))


def test_weights_that_cannot_be_had_say_why(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(ImportError, match="hub extra"):
        models.resnet18(weights="timm/resnet18.a1_in1k")
    with pytest.raises(FileNotFoundError, match="no file runs/best.*timm/resnet18.a1_in1k"):
        models.resnet18(weights="runs/best")
