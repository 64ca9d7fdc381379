"""Layers that hold the filters of a convolution or a transposed convolution."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

from corundum.checks import count, require_choice
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape
from corundum.nn.arguments import (
    Padding,
    Sizes,
    per_axis,
)
from corundum.nn.functional.convolution import (
    checked_output_padding,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
    convolution_window,
    smallest_image,
    transposed_window,
)
from corundum.nn.functional.image_indexing import PADDING_MODES
from corundum.nn.init import reset_weight_and_bias
from corundum.nn.layer_weights import Use
from corundum.nn.module import Module
from corundum.nn.parameter import blank, lay_out_filters
from corundum.primitives.nn.window import Window
from corundum.tensor import Tensor


class Filters(Module):
    """The settings and parameters that both kinds of convolution have."""

    _axes: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]

    def __init__(self, in_channels: int, out_channels: int, window: Window, groups: int) -> None:
        super().__init__()
        who = type(self).__name__
        self.in_channels = count(who, "in_channels", in_channels)
        self.out_channels = count(who, "out_channels", out_channels)
        self.groups = count(who, "groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ShapeError(
                f"{who}: {groups} groups must divide both the {in_channels} input and {out_channels} output channels."
            )
        self.kernel_size, self.stride, self.dilation = window.size, window.stride, window.dilation
        self.padding: Padding | str = (
            window.before if window.before == window.after else tuple(zip(window.before, window.after, strict=True))
        )

    def _arrange(self) -> None:
        lay_out_filters(self.weight)

    def _add_parameters(self, outer: int, inner: int, bias: bool, device: str | None, dtype: Any) -> None:
        shape = (outer, inner // self.groups, *self.kernel_size)
        self.weight = blank(shape, device, dtype)
        self._arrange()
        self.bias = blank((self.out_channels,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Give the parameters new first values."""
        reset_weight_and_bias(self.weight, self.bias)


class Conv(Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding | str = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        require_choice(who, "padding_mode", padding_mode, PADDING_MODES)
        size = per_axis(who, "kernel_size", kernel_size, self._axes)
        super().__init__(in_channels, out_channels, convolution_window(who, size, stride, padding, dilation), groups)
        if isinstance(padding, str):
            self.padding = padding
        self.padding_mode = padding_mode
        self._add_parameters(self.out_channels, self.in_channels, bias, device, dtype)

    def _layer_weights(self) -> Iterable[tuple[Any, Use]]:
        return [(self.weight, Use.FILTERS)]

    def forward(self, input: Tensor) -> Tensor:
        settings = self.stride, self.padding, self.dilation, self.groups
        return type(self)._function(input, self.weight, self.bias, *settings, padding_mode=self.padding_mode)


class Conv1d(Conv):
    """Cross-correlates `[batch, in_channels, length]`. Padding may be `[(before, after)]`."""

    _axes, _function = 1, conv1d


class Conv2d(Conv):
    """Cross-correlates `[batch, in_channels, height, width]`. Padding may be `[(top, bottom), (left, right)]`."""

    _axes, _function = 2, conv2d


class Conv3d(Conv):
    """Cross-correlates `[batch, in_channels, depth, height, width]`."""

    _axes, _function = 3, conv3d


class ConvTranspose(Filters):
    padding: Padding

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Padding = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        who = type(self).__name__
        require_choice(who, "padding_mode", padding_mode, ("zeros",))
        size = per_axis(who, "kernel_size", kernel_size, self._axes)
        window = transposed_window(who, size, stride, padding, dilation)
        super().__init__(in_channels, out_channels, window, groups)
        self.output_padding = checked_output_padding(who, output_padding, window)
        self._add_parameters(self.in_channels, self.out_channels, bias, device, dtype)

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """`output_size`, in place of `output_padding`, chooses among the sizes that a stride above one leaves open."""
        extra = self.output_padding if output_size is None else self._padding_to_reach(input, output_size)
        return type(self)._function(
            input, self.weight, self.bias, self.stride, self.padding, extra, self.groups, self.dilation
        )

    def _padding_to_reach(self, x: Tensor, output_size: Sequence[int]) -> Shape:
        who, axes = type(self).__name__, self._axes
        if x.ndim <= axes or len(output_size) not in (axes, x.ndim):
            raise ShapeError(f"output_size {list(output_size)} is neither an image's shape nor a result for {x.spec}.")
        window = transposed_window(who, self.kernel_size, self.stride, self.padding, self.dilation)
        smallest = smallest_image(x.shape[-axes:], window)
        extra = tuple(wanted - least for wanted, least in zip(output_size[-axes:], smallest, strict=True))
        if not all(0 <= e < s for e, s in zip(extra, self.stride, strict=True)):
            largest = [least + s - 1 for least, s in zip(smallest, self.stride, strict=True)]
            raise ShapeError(
                f"For {x.spec}, output_size must be from {smallest} to {largest}, not {list(output_size)}."
            )
        return extra


class ConvTranspose1d(ConvTranspose):
    """The adjoint of `Conv1d`: a stride makes the result longer."""

    _axes, _function = 1, conv_transpose1d


class ConvTranspose2d(ConvTranspose):
    """The adjoint of `Conv2d`: a stride makes the image larger."""

    _axes, _function = 2, conv_transpose2d


class ConvTranspose3d(ConvTranspose):
    """The adjoint of `Conv3d`: a stride makes the volume larger."""

    _axes, _function = 3, conv_transpose3d
