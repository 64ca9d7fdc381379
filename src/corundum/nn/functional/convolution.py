"""Convolution and transposed convolution, in one to three dimensions."""

from dataclasses import replace

from corundum.checks import count, require_choice
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape
from corundum.ir.symbolic import is_symbolic
from corundum.nn.arguments import (
    Padding,
    Sizes,
    factors,
    for_images,
    per_axis,
    per_channel,
    require_shape,
    require_tensor,
    sides,
)
from corundum.nn.functional.image_indexing import PADDING_MODES, padded
from corundum.primitives.nn.convolution import Convolution, TransposedConvolution
from corundum.primitives.nn.window import Window
from corundum.tensor import Tensor


def convolution_window(who: str, size: Shape, stride: Sizes, padding: Padding | str, dilation: Sizes) -> Window:
    axes = len(size)
    stride, dilation = per_axis(who, "stride", stride, axes), per_axis(who, "dilation", dilation, axes)
    if isinstance(padding, str):
        require_choice(who, "padding", padding, ("same", "valid"))
        if padding == "same" and max(stride) > 1:
            raise ValueError(f"{who}: padding='same' needs a stride of 1, not {stride}. Give (before, after) pairs.")
        totals = [(length - 1) * step * (padding == "same") for length, step in zip(size, dilation, strict=True)]
        padding = [(total // 2, total - total // 2) for total in totals]
    return Window(size, stride, dilation, *sides(who, padding, axes))


def _kernel_size(who: str, x: Tensor, weight: Tensor) -> Shape:
    require_tensor(who, weight)
    if weight.ndim != x.ndim:
        raise ShapeError(f"{who} needs a weight with {x.ndim} axes, not {weight.spec}.")
    return weight.shape[2:]


def _biased(who: str, out: Tensor, bias: Tensor | None) -> Tensor:
    require_shape(who, "the bias", bias, out.shape[1:2])
    return out if bias is None else out + per_channel(bias.astype(out.dtype), out)


def conv(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding | str = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    padding_mode: str = "zeros",
) -> Tensor:
    """The cross-correlation of `[batch, channels, *image]` with a weight `[filters, channels / groups, *kernel]`.

    `padding` is "same", "valid", one number, or for each axis a number or a `(before, after)` pair.
    """
    who = f"conv{input.ndim - 2}d"
    require_choice(who, "padding_mode", padding_mode, PADDING_MODES)
    window = convolution_window(who, _kernel_size(who, input, weight), stride, padding, dilation)
    x, weight = factors(input, weight)
    if is_symbolic(widths := window.before + window.after) or (padding_mode != "zeros" and any(widths)):
        x, none = padded(x, window.before, window.after, padding_mode), (0,) * len(window.size)
        window = replace(window, before=none, after=none)
    return _biased(who, Convolution(window, count(who, "groups", groups))(x, weight), bias)


def transposed_window(who: str, size: Shape, stride: Sizes, padding: Padding, dilation: Sizes) -> Window:
    if isinstance(padding, str):
        raise ValueError(f"{who}: a transposed convolution takes numbers as its padding, not {padding!r}.")
    return convolution_window(who, size, stride, padding, dilation)


def checked_output_padding(who: str, value: Sizes, window: Window) -> Shape:
    extra = per_axis(who, "output_padding", value, len(window.size), least=0)
    if any(e >= max(s, d) for e, s, d in zip(extra, window.stride, window.dilation, strict=True)):
        raise ValueError(
            f"{who}: output_padding {extra} must be less than the stride {window.stride} "
            f"or the dilation {window.dilation}."
        )
    return extra


def smallest_image(positions: Shape, window: Window) -> list[int]:
    """Of the images in which `window` has so many positions."""
    axes = zip(positions, window.stride, window.span, window.before, window.after, strict=True)
    return [(length - 1) * stride + span - before - after for length, stride, span, before, after in axes]


def conv_transpose(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
) -> Tensor:
    """The adjoint of a convolution: it spreads each pixel by a weight `[channels, filters / groups, *kernel]`.

    `padding` is cut from the result's edges, and `output_padding` is given back at the end of each axis.
    """
    who = f"conv_transpose{input.ndim - 2}d"
    window = transposed_window(who, _kernel_size(who, input, weight), stride, padding, dilation)
    extra = checked_output_padding(who, output_padding, window)
    image = tuple(map(sum, zip(smallest_image(input.shape[2:], window), extra, strict=True)))
    if any(length < 1 for length in image):
        raise ShapeError(f"{who} of {input.spec}: the padding {padding} leaves an image of the shape {list(image)}.")
    x, weight = factors(input, weight)
    # With dilation, the output padding may hold whole strides. The window has positions there too, which add zeros.
    further = tuple(e // s if d > s else 0 for e, s, d in zip(extra, window.stride, window.dilation, strict=True))
    if any(further):
        x = padded(x, (0,) * len(further), further, "zeros")
    return _biased(who, TransposedConvolution(window, count(who, "groups", groups), image)(x, weight), bias)


conv1d, conv2d, conv3d = (for_images(conv, axes) for axes in (1, 2, 3))
conv_transpose1d, conv_transpose2d, conv_transpose3d = (for_images(conv_transpose, axes) for axes in (1, 2, 3))
