"""Operators that pad, crop, resize, warp and compare images."""

from functools import reduce
from operator import add
from typing import Any, Literal

import numpy as np

from corundum import ops, vision
from corundum.ir.spec import Shape
from corundum.ir.symbolic import is_symbolic
from corundum.mxnet.base import require
from corundum.mxnet.operators.common import as_positions
from corundum.mxnet.registry import Attributes, operator
from corundum.nn import functional as F
from corundum.nn.functional.image_indexing import table
from corundum.tensor import Tensor

_PAD_MODES = {"constant": "constant", "edge": "replicate", "reflect": "reflect"}


def require_images(*inputs: Tensor) -> None:
    require(all(x.ndim == 4 for x in inputs), "it takes [batch, channels, height, width].")


@operator("Pad", aliases=("pad",))
def pad(
    data: Tensor, *, mode: Literal["constant", "edge", "reflect"], pad_width: Shape, constant_value: float = 0.0
) -> Tensor:
    """Give images or volumes a border. `pad_width` has a width before and after each axis; the first four are 0."""
    require(data.ndim in (4, 5), "it takes four or five axes.")
    require(len(pad_width) == 2 * data.ndim and min(pad_width) >= 0, "pad_width needs two widths for each axis.")
    require(not any(pad_width[:4]), "the batch and channel axes cannot be padded.")
    widths = [width for axis in reversed(range(2, data.ndim)) for width in pad_width[2 * axis : 2 * axis + 2]]
    return F.pad(data, widths, _PAD_MODES[mode], constant_value if mode == "constant" else None)


@operator("Crop", mixed_dtypes=True)
def crop(
    *data: Tensor, num_args: int | None = None, offset: Shape = (0, 0), h_w: Shape = (0, 0), center_crop: bool = False
) -> Tensor:
    """Cut images to the size `h_w`, or to that of a second input: at `offset`, or in the middle."""
    require(len(data) <= 2, "it takes one or two inputs.")
    require_images(*data)
    size = data[1].shape[2:] if len(data) == 2 else h_w
    require(len(size) == len(offset) == 2 and min(size) > 0, "it needs a height and a width, and an offset for each.")
    spare = [length - wanted for length, wanted in zip(data[0].shape[2:], size, strict=True)]
    top, left = (room // 2 for room in spare) if center_crop else offset
    require(0 <= top <= spare[0] and 0 <= left <= spare[1], f"{size} pixels at {top, left} do not lie inside.")
    return data[0][..., top : top + size[0], left : left + size[1]]


def _bilinear_kernel(scale: int) -> int:
    return 2 * scale - scale % 2


def _upsampling_shapes(data: Shape, a: Attributes) -> dict[str, Shape]:
    return {"weight": (data[1], 1, *[_bilinear_kernel(a.scale)] * 2)} if a.sample_type == "bilinear" else {}


@operator("UpSampling", shapes=_upsampling_shapes)
def upsampling(
    *data: Tensor,
    scale: int,
    num_filter: int = 0,
    sample_type: Literal["bilinear", "nearest"],
    multi_input_mode: Literal["concat", "sum"] = "concat",
    num_args: int | None = None,
    workspace: int = 512,
) -> Tensor:
    """Enlarge images by a whole `scale`.

    "nearest" brings all its inputs to the first one's new size, and joins them. "bilinear" is a transposed convolution
    of each channel by a second input, the weight.
    """
    require_images(*data)
    require(scale > 0, "scale must be positive.")
    if sample_type == "bilinear":
        shape = (data[0].shape[1], 1, *[_bilinear_kernel(scale)] * 2)
        require(len(data) == 2 and data[1].shape == shape, f"it takes data and a weight of the shape {shape}.")
        require(num_filter in (0, shape[0]), "num_filter must be the number of channels.")
        return F.conv_transpose2d(data[0], data[1], stride=scale, padding=scale // 2, groups=shape[0])
    height, width = (length * scale for length in data[0].shape[2:])
    whole = all(height % x.shape[2] == width % x.shape[3] == 0 for x in data)
    require(whole, f"each image must divide the size {height, width}.")
    parts = [F.interpolate(x, (height, width)) for x in data]
    if multi_input_mode == "sum":
        require(all(x.shape == parts[0].shape for x in parts), "a sum needs equal numbers of images and channels.")
        return reduce(add, parts)
    return parts[0] if len(parts) == 1 else ops.concat(parts, axis=1)


@operator("contrib.BilinearResize2D", uses=lambda a: {"like": a.mode == "like"})
def bilinear_resize(
    data: Tensor,
    like: Tensor | None = None,
    *,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: Literal["like", "odd_scale", "size", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"] = "size",
    align_corners: bool = True,
) -> Tensor:
    """Resize images to `height` and `width`, by the scales, to the size of `like`, or to an even or odd size.

    "odd_scale" scales the distance between the outermost pixels of an axis whose length is odd.
    """
    require_images(data, *([] if like is None else [like]))
    image, size = data.shape[2:], [height, width]
    if like is not None:
        size = list(like.shape[2:])
    elif mode.startswith("to_"):
        size = [n + (n % 2 != ("odd" in mode)) * (1 if mode.endswith("up") else -1) for n in image]
    elif scale_height is not None or mode == "odd_scale":
        require(None not in (scale_height, scale_width), "it needs both scale_height and scale_width.")
        for axis, scale in enumerate((scale_height, scale_width)):
            odd = image[axis] % 2 if mode == "odd_scale" else 0
            size[axis] = _scaled(image[axis] - odd, scale) + odd
    # MXNet makes a single row or column from the first, as aligned corners do anyway.
    if not align_corners:
        data = data[..., : 1 if size[0] == 1 else None, : 1 if size[1] == 1 else None]
    return F.interpolate(data, size, mode="bilinear", align_corners=align_corners)


def _scaled(length: int, scale: Any) -> int:
    """As MXNet rounds, in float32. A product that is exact there stays symbolic."""
    if is_symbolic(length) and scale * 64 % 1 == 0:
        return length * int(scale * 64) // 64
    return int(np.float32(scale) * np.float32(length))


@operator("contrib.AdaptiveAvgPooling2D")
def adaptive_avg_pooling(data: Tensor, *, output_size: Shape = ()) -> Tensor:
    """Average images down to `output_size`, by default to one pixel."""
    require_images(data)
    return F.adaptive_avg_pool2d(data, output_size or 1)


@operator("im2col")
def im2col(data: Tensor, *, kernel: Shape, stride: Shape = (), dilate: Shape = (), pad: Shape = ()) -> Tensor:
    """The patches that a convolution would see, as `[batch, channels * taps, positions]`."""
    require(data.ndim == len(kernel) + 2, f"the kernel {kernel} needs batch, channels and {len(kernel)} more axes.")
    return F.unfold(data, kernel, dilate or 1, pad or 0, stride or 1)


@operator("col2im")
def col2im(
    data: Tensor, *, output_size: Shape, kernel: Shape, stride: Shape = (), dilate: Shape = (), pad: Shape = ()
) -> Tensor:
    """The adjoint of `im2col`: images in which the patches that overlap are summed."""
    require(data.ndim == 3, "it takes [batch, channels * taps, positions].")
    return F.fold(data, output_size, kernel, dilate or 1, pad or 0, stride or 1)


@operator("GridGenerator")
def grid_generator(data: Tensor, *, transform_type: Literal["affine", "warp"], target_shape: Shape = (0, 0)) -> Tensor:
    """A grid for `BilinearSampler`, from matrices `[batch, 6]` or from a flow `[batch, 2, height, width]` in pixels."""
    if transform_type == "affine":
        require(data.shape[1:] == (6,), "affine matrices are [batch, 6].")
        require(len(target_shape) == 2 and min(target_shape) > 0, "target_shape must be a height and a width.")
        points = F.affine_grid(data.reshape(-1, 2, 3), (len(data), 1, *target_shape), align_corners=True)
        return points.transpose(0, 3, 1, 2)
    require(data.ndim == 4 and data.shape[1] == 2, "a flow is [batch, 2, height, width].")
    pixels = np.indices(data.shape[2:])[::-1]
    return (data + table(pixels, data)) / table(pixels[:, -1:, -1:] / 2, data) - 1


@operator("BilinearSampler")
def bilinear_sampler(data: Tensor, grid: Tensor, *, cudnn_off: bool | None = None) -> Tensor:
    """Images at the points `grid`, `[batch, 2, height, width]`: x and y from -1 to 1. Outside lie zeros."""
    require_images(data, grid)
    return F.grid_sample(data, grid.transpose(0, 2, 3, 1), align_corners=True)


@operator("SpatialTransformer", shapes=lambda data, a: {"loc": (data[0], 6)})
def spatial_transformer(
    data: Tensor,
    loc: Tensor,
    *,
    target_shape: Shape = (0, 0),
    transform_type: Literal["affine"],
    sampler_type: Literal["bilinear"],
    cudnn_off: bool | None = None,
) -> Tensor:
    """Images warped by the affine matrices `loc`, `[batch, 6]`, into `target_shape`."""
    return bilinear_sampler(data, grid_generator(loc, transform_type=transform_type, target_shape=target_shape))


@operator("Correlation")
def correlation(
    data1: Tensor,
    data2: Tensor,
    *,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Tensor:
    """FlowNet's comparison of patches, with a channel for each displacement: their mean product, or difference."""
    require(kernel_size % 2, "kernel_size must be odd.")
    return vision.correlation(
        data1,
        data2,
        max_displacement=max_displacement,
        kernel_size=kernel_size,
        stride=stride1,
        displacement_stride=stride2,
        padding=pad_size,
        difference=not is_multiply,
    )


def _regions(data: Tensor, rois: Tensor, pooled_size: Shape) -> tuple[Tensor, Tensor]:
    """The regions, each moved to an image that exists; and which were in one. The others are padding."""
    require(rois.shape[1:] == (5,), "regions are [count, 5]: an image's position, and corners.")
    require(len(pooled_size) == 2, "pooled_size must be a height and a width.")
    images = as_positions(rois[:, :1], len(data))
    real = images == rois[:, :1].astype(images.dtype)
    return ops.concat([images.astype(rois.dtype), rois[:, 1:]], axis=1), real[..., None, None]


@operator("ROIPooling")
def roi_pooling(data: Tensor, rois: Tensor, *, pooled_size: Shape, spatial_scale: float) -> Tensor:
    """The maxima in a grid of bins over each region: an image's position, and corners. Other images give zeros."""
    require(0 <= spatial_scale <= 1, "spatial_scale must be between 0 and 1.")
    regions, real = _regions(data, rois, pooled_size)
    return ops.where(real, vision.roi_pool(data, regions, pooled_size, spatial_scale), 0)


@operator("contrib.ROIAlign")
def roi_align(
    data: Tensor,
    rois: Tensor,
    *,
    pooled_size: Shape,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Tensor:
    """As `ROIPooling`, with the mean of `sample_ratio` bilinear samples each way, by default about one to a pixel."""
    require(0 <= spatial_scale <= 1, "spatial_scale must be between 0 and 1.")
    regions, real = _regions(data, rois, pooled_size)
    align = vision.ps_roi_align if position_sensitive else vision.roi_align
    return ops.where(real, align(data, regions, pooled_size, spatial_scale, sample_ratio, aligned), 0)
