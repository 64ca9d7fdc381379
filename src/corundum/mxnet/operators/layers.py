"""The layers that multiply by a weight, and dropout."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Literal, TypeAlias

from corundum import ops
from corundum.checks import require_fraction
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.registry import Attributes, operator
from corundum.nn import functional as F
from corundum.nn.functional.convolution import conv, conv_transpose
from corundum.tensor import Tensor

Tuning: TypeAlias = Literal["fastest", "limited_workspace", "off"]
Layout: TypeAlias = Literal["NCDHW", "NCHW", "NCW", "NDHWC", "NHWC"]


def _bias_if_wanted(attributes: Attributes) -> Mapping[str, bool]:
    return {"bias": not attributes.no_bias}


def _dense_shapes(data: Shape, a: Attributes) -> Mapping[str, Shape]:
    return {"weight": (a.num_hidden, prod(data[1:]) if a.flatten else data[-1]), "bias": (a.num_hidden,)}


@operator("FullyConnected", uses=_bias_if_wanted, shapes=_dense_shapes)
def fully_connected(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    num_hidden: int,
    no_bias: bool = False,
    flatten: bool = True,
) -> Tensor:
    """`data @ weight.T + bias`. With `flatten`, all axes of `data` but the first count as one."""
    rows = data.reshape(len(data), prod(data.shape[1:])) if flatten and data.ndim != 2 else data
    require(weight.shape == (wanted := (num_hidden, rows.shape[-1])), f"the weight must have the shape {wanted}.")
    return F.linear(rows, weight, bias if bias is None or bias.shape != (num_hidden, 1) else bias.flatten())


def in_layout(layout: str | None, function: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """`function`, which wants channels along axis 1, of operands that may have them last. So then has the result."""
    if layout is None:
        return function(*operands)
    require(len(layout) == operands[0].ndim, f"the layout {layout} does not fit the data.")
    if layout[1] == "C":
        return function(*operands)
    return ops.moveaxis(function(*(ops.moveaxis(x, -1, 1) for x in operands)), 1, -1)


def per_axis(name: str, given: Shape, kernel: Shape, default: int) -> Shape:
    require(len(given) in (0, len(kernel)), f"{name} {given} needs an entry for each axis of the kernel {kernel}.")
    return given or (default,) * len(kernel)


def require_kernel_fits(kernel: Shape, data: Tensor) -> None:
    require(1 <= len(kernel) <= 3, f"the kernel {kernel} must have one to three axes.")
    require(data.ndim == len(kernel) + 2, f"the kernel {kernel} needs data with {len(kernel) + 2} axes.")


def _filter_shapes(data: Shape, a: Attributes, transposed: bool = False) -> Mapping[str, Shape]:
    require(a.num_group > 0 and len(data) > 1, "it needs at least one group, and data with channels.")
    last = bool(a.layout) and a.layout[1] != "C"
    channels = data[-1 if last else 1]
    outer, inner = (channels, a.num_filter) if transposed else (a.num_filter, channels)
    inner //= a.num_group
    return {"weight": (outer, *a.kernel, inner) if last else (outer, inner, *a.kernel), "bias": (a.num_filter,)}


def _require_filters(x: Tensor, weight: Tensor, kernel: Shape, filters: int, groups: int, transposed: bool) -> None:
    channels = x.shape[1]
    divides = groups > 0 and channels % groups == filters % groups == 0
    require(divides, f"{groups} groups must divide both the {channels} channels and the {filters} filters.")
    wanted = (channels, filters // groups, *kernel) if transposed else (filters, channels // groups, *kernel)
    require(weight.shape == wanted, f"the weight must have the shape {wanted}.")


@operator("Convolution", uses=_bias_if_wanted, shapes=_filter_shapes)
@operator("Convolution_v1", uses=_bias_if_wanted, shapes=_filter_shapes)
def convolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    num_filter: int,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: Tuning | None = None,
    cudnn_off: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    """The cross-correlation of `[batch, channels, *image]` with `[num_filter, channels / num_group, *kernel]`.

    `workspace` and the cuDNN settings do not change the result.
    """
    require_kernel_fits(kernel, data)
    stride, dilate = per_axis("stride", stride, kernel, 1), per_axis("dilate", dilate, kernel, 1)

    def correlate(x: Tensor, filters: Tensor) -> Tensor:
        _require_filters(x, filters, kernel, num_filter, num_group, transposed=False)
        return conv(x, filters, bias, stride, per_axis("pad", pad, kernel, 0), dilate, num_group)

    return in_layout(layout, correlate, data, weight)


@operator("Deconvolution", uses=_bias_if_wanted, shapes=lambda data, a: _filter_shapes(data, a, transposed=True))
def deconvolution(
    data: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    kernel: Shape,
    stride: Shape = (),
    dilate: Shape = (),
    pad: Shape = (),
    adj: Shape = (),
    target_shape: Shape = (),
    num_filter: int,
    num_group: int = 1,
    workspace: int = 512,
    no_bias: bool = True,
    cudnn_tune: Tuning | None = None,
    cudnn_off: bool = False,
    layout: Layout | None = None,
) -> Tensor:
    """The transposed convolution, with a weight `[channels, num_filter / num_group, *kernel]`.

    `pad` is cut from each edge of the result, and `adj` is added at the end. A `target_shape` overrides both.
    """
    require_kernel_fits(kernel, data)
    stride, dilate = per_axis("stride", stride, kernel, 1), per_axis("dilate", dilate, kernel, 1)

    def spread(x: Tensor, filters: Tensor) -> Tensor:
        _require_filters(x, filters, kernel, num_filter, num_group, transposed=True)
        cut, added = per_axis("pad", pad, kernel, 0), per_axis("adj", adj, kernel, 0)
        if any(target_shape):
            target = per_axis("target_shape", target_shape, kernel, 0)
            axes = zip(x.shape[2:], stride, kernel, dilate, target, strict=True)
            excess = [(n - 1) * s + (k - 1) * d + 1 - wanted for n, s, k, d, wanted in axes]
            require(min(excess) >= 0, f"the target_shape {target} is larger than the result without padding.")
            cut, added = tuple((each + 1) // 2 for each in excess), tuple(each % 2 for each in excess)
        require(all(a < s for a, s in zip(added, stride, strict=True)), f"adj {added} must be less than the stride.")
        return conv_transpose(x, filters, bias, stride, cut, added, num_group, dilate)

    return in_layout(layout, spread, data, weight)


@operator("Dropout")
def dropout(
    data: Tensor,
    *,
    p: float = 0.5,
    mode: Literal["always", "training"] = "training",
    axes: Shape = (),
    cudnn_off: bool | None = False,
    training: bool,
) -> Tensor:
    """Zero each element with the probability `p`, and divide the others by `1 - p`. The mask is shared along `axes`."""
    require_fraction("Dropout", "p", p)
    active = p > 0 and (training or mode == "always")
    if not (axes and active):
        return F.dropout(data, p, active)
    shape = list(data.shape)
    for axis in axes:
        shape[axis] = 1
    return data * F.dropout(ops.ones(tuple(shape), dtype=data.dtype, device=data.device), p)
