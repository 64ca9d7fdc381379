"""Layers that pool to a given output size, whatever the size of their input."""

from collections.abc import Callable
from typing import Any, ClassVar

from corundum.nn.functional.adaptive_pooling import (
    OutputSize,
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
    checked_output_size,
)
from corundum.nn.module import Module
from corundum.tensor import Tensor


class AdaptivePool(Module):
    _axes: ClassVar[int]

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        checked_output_size(type(self).__name__, output_size, (1,) * self._axes)
        self.output_size = output_size


class AdaptiveAvgPool(AdaptivePool):
    _function: ClassVar[Callable[..., Tensor]]

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.output_size)


class AdaptiveAvgPool1d(AdaptiveAvgPool):
    """Averages `[batch, channels, length]` down to the length `output_size`."""

    _axes, _function = 1, adaptive_avg_pool1d


class AdaptiveAvgPool2d(AdaptiveAvgPool):
    """Averages `[batch, channels, height, width]` down to images of `output_size`."""

    _axes, _function = 2, adaptive_avg_pool2d


class AdaptiveAvgPool3d(AdaptiveAvgPool):
    """Averages `[batch, channels, depth, height, width]` down to volumes of `output_size`."""

    _axes, _function = 3, adaptive_avg_pool3d


class AdaptiveMaxPool(AdaptivePool):
    _function: ClassVar[Callable[..., Any]]

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(AdaptiveMaxPool):
    """Takes maxima of `[batch, channels, length]` down to the length `output_size`."""

    _axes, _function = 1, adaptive_max_pool1d


class AdaptiveMaxPool2d(AdaptiveMaxPool):
    """Takes maxima of `[batch, channels, height, width]` down to images of `output_size`."""

    _axes, _function = 2, adaptive_max_pool2d


class AdaptiveMaxPool3d(AdaptiveMaxPool):
    """Takes maxima of `[batch, channels, depth, height, width]` down to volumes of `output_size`."""

    _axes, _function = 3, adaptive_max_pool3d
