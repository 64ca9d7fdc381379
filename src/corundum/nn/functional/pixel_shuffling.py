"""Moving channels into square blocks of pixels, and back."""

from corundum.checks import count
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import require_tensor
from corundum.tensor import Tensor


def _image_shape(who: str, input: Tensor) -> tuple[int, ...]:
    require_tensor(who, input)
    if input.ndim < 3:
        raise ShapeError(f"{who} takes [..., channels, height, width], not {input.spec}.")
    return input.shape


def _rearranged(x: Tensor, parts: tuple[int, ...], order: tuple[int, ...], image: tuple[int, ...]) -> Tensor:
    """The last three axes split into five `parts`, put in `order`, and merged into `image`."""
    batch = x.shape[:-3]
    moved = x.reshape(batch + parts).transpose([*range(len(batch)), *(len(batch) + axis for axis in order)])
    return +moved.reshape(batch + image)  # No view, as in PyTorch.


def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """`[..., channels * r * r, height, width]` as `[..., channels, height * r, width * r]`."""
    *_, depth, height, width = _image_shape("pixel_shuffle", input)
    side = count("pixel_shuffle", "upscale_factor", upscale_factor)
    channels, rest = divmod(depth, side**2)
    if rest:
        raise ShapeError(f"pixel_shuffle of {input.spec}: the channels must be a multiple of {side**2}.")
    parts = channels, side, side, height, width
    return _rearranged(input, parts, (0, 3, 1, 4, 2), (channels, height * side, width * side))


def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`."""
    *_, channels, height, width = _image_shape("pixel_unshuffle", input)
    side = count("pixel_unshuffle", "downscale_factor", downscale_factor)
    if height % side or width % side:
        raise ShapeError(f"pixel_unshuffle of {input.spec}: the height and the width must be multiples of {side}.")
    rows, columns = height // side, width // side
    parts = channels, rows, side, columns, side
    return _rearranged(input, parts, (0, 2, 4, 1, 3), (channels * side**2, rows, columns))
