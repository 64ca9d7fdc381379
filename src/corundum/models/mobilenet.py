"""MobileNetV2 (Sandler et al., 2018). The modules nest as torchvision's do, so that its weights load."""

from os import PathLike

from corundum import nn
from corundum.models.blocks import convolution
from corundum.models.weights import load_weights
from corundum.tensor import Tensor

# For each stage: the expansion, the output channels, the number of blocks, and the first block's stride.
_STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))
_STEM_CHANNELS = 32
_FEATURES = 1280


class InvertedResidual(nn.Module):
    """Widen, filter each channel alone, and narrow again; add the input if the shape is unchanged."""

    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        widen = [_activated(inputs, wide, 1)] if expansion > 1 else []
        depthwise = _activated(wide, wide, 3, stride, groups=wide)
        self.conv = nn.Sequential(*widen, depthwise, convolution(wide, outputs, 1), nn.BatchNorm2d(outputs))
        self.keeps_shape = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.conv(x)
        return x + y if self.keeps_shape else y


class MobileNetV2(nn.Module):
    """Maps `[batch, in_channels, height, width]` to `[batch, num_classes]`."""

    def __init__(self, num_classes: int, in_channels: int) -> None:
        super().__init__()
        layers: list[nn.Module] = [_activated(in_channels, _STEM_CHANNELS, 3, stride=2)]
        inputs = _STEM_CHANNELS
        for expansion, outputs, depth, stride in _STAGES:
            layers.append(InvertedResidual(inputs, outputs, stride, expansion))
            layers.extend(InvertedResidual(outputs, outputs, 1, expansion) for _ in range(depth - 1))
            inputs = outputs
        self.features = nn.Sequential(*layers, _activated(inputs, _FEATURES, 1))

        head = nn.Linear(_FEATURES, num_classes)
        assert head.bias is not None
        nn.init.normal_(head.weight, std=0.01)
        nn.init.zeros_(head.bias)
        self.classifier = nn.Sequential(nn.Dropout(0.2), head)

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.classifier(self.features(x).mean(axis=(2, 3)))
        return logits


def mobilenet_v2(
    *, num_classes: int = 1000, in_channels: int = 3, weights: str | PathLike[str] | None = None
) -> MobileNetV2:
    """MobileNetV2 at full width. `weights` is a safetensors file with torchvision's keys."""
    return load_weights(MobileNetV2(num_classes, in_channels), weights)


def _activated(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Sequential:
    return nn.Sequential(convolution(inputs, outputs, size, stride, groups), nn.BatchNorm2d(outputs), nn.ReLU6())
