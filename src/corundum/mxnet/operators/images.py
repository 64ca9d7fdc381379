"""The operators that prepare images, `[..., height, width, channels]`. Gluon's transforms export to them."""

from corundum import ops
from corundum.data.resizing import short_side_size
from corundum.ir.dtypes import float32, is_floating
from corundum.ir.spec import Shape
from corundum.mxnet.base import require
from corundum.mxnet.registry import operator
from corundum.nn import functional as F
from corundum.tensor import Tensor

_MODES = ("nearest", "bilinear")


def _require_images(data: Tensor) -> None:
    require(data.ndim in (3, 4), "it takes an image of three axes, or a batch of them.")


@operator("image.to_tensor")
def to_tensor(data: Tensor) -> Tensor:
    """Planes `[..., channels, height, width]` of float32, in which the level 255 is one."""
    _require_images(data)
    return ops.moveaxis(data, -1, -3).astype(float32) / 255


@operator("image.normalize")
def normalize(data: Tensor, *, mean: tuple[float, ...] = (0.0,), std: tuple[float, ...] = (1.0,)) -> Tensor:
    """`(data - mean) / std` of planes `[..., channels, height, width]`, with one number or one for each channel."""
    _require_images(data)
    require(is_floating(data.dtype), "it takes floats, as to_tensor gives.")
    require({len(mean), len(std)} <= {1, data.shape[-3]}, "mean and std have one number, or one for each channel.")
    centre, spread = (ops.asarray(x, dtype=data.dtype, device=data.device)[:, None, None] for x in (mean, std))
    return (data - centre) / spread


@operator("image.resize")
def resize(data: Tensor, *, size: Shape = (), keep_ratio: bool = False, interp: int = 1) -> Tensor:
    """Resize to `size`: (width, height), or one length for both, or with `keep_ratio` for the shorter side.

    `interp` is 0 for nearest or 1 for bilinear.
    """
    _require_images(data)
    require(len(size) in (1, 2) and min(size) > 0, f"size must be one or two positive lengths, not {size}.")
    require(0 <= interp < len(_MODES), f"interp must be 0 or 1, not {interp}. mx.image.imresize has the others.")
    new = short_side_size(data.shape[-3:-1], size[0]) if keep_ratio and len(size) == 1 else (size[-1], size[0])
    planes = ops.moveaxis(data.reshape(-1, *data.shape[-3:]), -1, 1)
    if is_floating(data.dtype):
        planes = F.interpolate(planes, new, mode=_MODES[interp])
    else:
        planes = ops.round(F.interpolate(planes.astype(float32), new, mode=_MODES[interp])).astype(data.dtype)
    return ops.moveaxis(planes, 1, -1).reshape(*data.shape[:-3], *new, data.shape[-1])


@operator("image.crop")
def crop(data: Tensor, *, x: int, y: int, width: int, height: int) -> Tensor:
    """The part of this width and height from (x, y)."""
    _require_images(data)
    inside = 0 <= y < y + height <= data.shape[-3] and 0 <= x < x + width <= data.shape[-2]
    require(inside, f"the part of {width} x {height} from ({x}, {y}) must lie inside the image.")
    return data[..., y : y + height, x : x + width, :]


@operator("image.flip_left_right")
def flip_left_right(data: Tensor) -> Tensor:
    """The columns in reverse order."""
    _require_images(data)
    return data[..., ::-1, :]


@operator("image.flip_top_bottom")
def flip_top_bottom(data: Tensor) -> Tensor:
    """The rows in reverse order."""
    _require_images(data)
    return data[..., ::-1, :, :]
