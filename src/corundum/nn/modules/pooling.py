"""Max and average pooling as layers, in one to three dimensions."""

from collections.abc import Callable
from typing import Any, ClassVar

from corundum.nn.arguments import Padding, Sizes
from corundum.nn.functional.pooling import (
    avg_pool1d,
    avg_pool2d,
    avg_pool3d,
    max_pool1d,
    max_pool2d,
    max_pool3d,
    pooling_window,
)
from corundum.nn.module import Module
from corundum.tensor import Tensor


class MaxPoolNd(Module):
    _axes: ClassVar[int]
    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        pooling_window(type(self).__name__, self._axes, kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, input: Tensor) -> Any:
        window = self.kernel_size, self.stride, self.padding, self.dilation
        return type(self)._function(input, *window, self.ceil_mode, self.return_indices)


class MaxPool1d(MaxPoolNd):
    """Each window's maximum, over `[batch, channels, length]`."""

    _axes, _function = 1, max_pool1d


class MaxPool2d(MaxPoolNd):
    """Each window's maximum, over `[batch, channels, height, width]`."""

    _axes, _function = 2, max_pool2d


class MaxPool3d(MaxPoolNd):
    """Each window's maximum, over `[batch, channels, depth, height, width]`."""

    _axes, _function = 3, max_pool3d


class AvgPoolNd(Module):
    _axes: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__()
        pooling_window(type(self).__name__, self._axes, kernel_size, stride, padding)
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.ceil_mode = padding, ceil_mode
        self.count_include_pad, self.divisor_override = count_include_pad, divisor_override

    def forward(self, input: Tensor) -> Tensor:
        window = self.kernel_size, self.stride, self.padding, self.ceil_mode
        return type(self)._function(input, *window, self.count_include_pad, self.divisor_override)


class AvgPool1d(AvgPoolNd):
    """Each window's mean, over `[batch, channels, length]`."""

    _axes, _function = 1, avg_pool1d


class AvgPool2d(AvgPoolNd):
    """Each window's mean, over `[batch, channels, height, width]`."""

    _axes, _function = 2, avg_pool2d


class AvgPool3d(AvgPoolNd):
    """Each window's mean, over `[batch, channels, depth, height, width]`."""

    _axes, _function = 3, avg_pool3d
