"""Convolution and transposed convolution, and the padding that they share with pooling."""

from typing import Literal

from corundum.aten.patterns.copies import without_border
from corundum.ir.spec import Shape
from corundum.ir.symbolic import maximum
from corundum.nn import functional as F
from corundum.nn.arguments import per_channel
from corundum.nn.functional.convolution import conv, conv_transpose
from corundum.onnx.reader.operators.table import Ints, operator
from corundum.tensor import Tensor

AutoPad = Literal["NOTSET", "", "VALID", "SAME_UPPER", "SAME_LOWER"]
Sides = list[tuple[int, int]]


def or_ones(given: Ints, axes: int) -> Shape:
    return tuple(given) or (1,) * axes


def spans(kernel: Ints, dilations: Ints) -> list[int]:
    return [(size - 1) * step + 1 for size, step in zip(kernel, or_ones(dilations, len(kernel)), strict=True)]


def paired(pads: Ints, axes: int) -> Sides:
    return list(zip(pads[:axes], pads[axes:], strict=True)) if pads else [(0, 0)] * axes


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    return (total // 2, total - total // 2) if auto_pad == "SAME_UPPER" else (total - total // 2, total // 2)


def padding(image: Shape, span: Ints, strides: Ints, pads: Ints, auto_pad: str) -> Sides:
    """Before and after each axis."""
    if not auto_pad.startswith("SAME"):
        return paired(() if auto_pad == "VALID" else pads, len(image))
    axes = zip(image, span, or_ones(strides, len(image)), strict=True)
    return [_halves(maximum(reach - 1 - (length - 1) % stride, 0), auto_pad) for length, reach, stride in axes]


@operator("Conv")
def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    own = padding(x.shape[2:], spans(weight.shape[2:], dilations), strides, pads, auto_pad)
    x, sides = without_border(x, own)
    return conv(x, weight, bias, strides or 1, sides, dilations or 1, group)


@operator("ConvTranspose")
def convolve_transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: AutoPad = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    output_padding: Ints = (),
    output_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Tensor:
    image, span = x.shape[2:], spans(weight.shape[2:], dilations)
    strides, extra = or_ones(strides, len(image)), output_padding or [0] * len(image)
    sides = paired(() if auto_pad == "VALID" else pads, len(image))
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-len(image) :] or [n * stride for n, stride in zip(image, strides, strict=True)]
        axes = zip(image, strides, span, extra, wanted, strict=True)
        totals = [(n - 1) * stride + reach + more - length for n, stride, reach, more, length in axes]
        sides = [_halves(total, auto_pad) if total >= 0 else (0, total) for total in totals]
    # The output padding takes back what is cut from the end, and beyond that it adds zeros.
    cuts = [(before, maximum(after - more, 0)) for (before, after), more in zip(sides, extra, strict=True)]
    zeros = [maximum(more - after, 0) for (_, after), more in zip(sides, extra, strict=True)]
    if not any(zeros):
        return conv_transpose(x, weight, bias, strides, cuts, 0, group, dilations or 1)
    out = conv_transpose(x, weight, None, strides, cuts, 0, group, dilations or 1)
    out = F.pad(out, [width for after in reversed(zeros) for width in (0, after)])
    return out if bias is None else out + per_channel(bias, out)


@operator("Col2Im")
def col2im(
    x: Tensor, image_shape: Ints, block_shape: Ints, *, dilations: Ints = (), pads: Ints = (), strides: Ints = ()
) -> Tensor:
    return F.fold(x, image_shape, block_shape, dilations or 1, paired(pads, len(image_shape)), strides or 1)
