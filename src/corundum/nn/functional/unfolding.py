"""The patches that a sliding window sees, as the columns of a matrix: im2col and col2im."""

from collections.abc import Sequence
from math import prod

from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape, inverse_order
from corundum.nn.arguments import Padding, Sizes, per_axis, require_floating, sides
from corundum.nn.functional.image_indexing import Table, as_image, as_rows, indices, padded, pick, row_numbers
from corundum.ops import zeros
from corundum.primitives.nn.window import Window
from corundum.primitives.shape.indexing import Scatter
from corundum.tensor import Tensor


def _window(who: str, kernel_size: Sizes, dilation: Sizes, padding: Padding, stride: Sizes) -> Window:
    axes = len(kernel_size) if isinstance(kernel_size, Sequence) else 2
    settings = {"kernel_size": kernel_size, "stride": stride, "dilation": dilation}
    size, step, spacing = (per_axis(who, name, value, axes) for name, value in settings.items())
    return Window(size, step, spacing, *sides(who, padding, axes))


def _seen(who: str, x: Tensor, window: Window, image: Shape) -> list[Table]:
    """For each axis of the padded image, the pixel that each tap sees at each position, tap by tap."""
    positions = window.positions(image)
    if any(count < 1 for count in positions):
        raise ShapeError(f"{who}: the window {window.span} is larger than the padded image {window.padded(image)}.")
    axes = zip(window.size, window.dilation, positions, window.stride, strict=True)
    return [
        (indices(taps, x, count)[:, None] * gap + indices(count, x) * step).ravel() for taps, gap, count, step in axes
    ]


def _interleaved(window: Window, image: Shape) -> tuple[Shape, Shape]:
    """The lengths of `_seen` with taps and positions apart, and the order of axes that brings the taps together."""
    shape = tuple(length for pair in zip(window.size, window.positions(image), strict=True) for length in pair)
    return shape, (0, 1, *range(2, len(shape) + 2, 2), *range(3, len(shape) + 2, 2))


def unfold(input: Tensor, kernel_size: Sizes, dilation: Sizes = 1, padding: Padding = 0, stride: Sizes = 1) -> Tensor:
    """The patches of `[batch, channels, height, width]`, as `[batch, channels * taps, positions]`.

    The batch axis may be left out. A `kernel_size` of one or three numbers takes images of so many axes.
    """
    require_floating("unfold", input)
    window = _window("unfold", kernel_size, dilation, padding, stride)
    axes = len(window.size)
    if input.ndim - axes not in (1, 2):
        raise ShapeError(f"unfold takes batch, channels and {axes} image axes, not {input.spec}.")
    x = input if input.ndim == axes + 2 else input[None]
    (batch, channels), image = x.shape[:2], x.shape[2:]
    seen, (shape, order) = _seen("unfold", input, window, image), _interleaved(window, image)
    if any(window.before + window.after):
        x = padded(x, window.before, window.after, "zeros")
    patches = pick(x, seen).reshape(batch, channels, *shape).transpose(order)
    return patches.reshape(*input.shape[: -axes - 1], channels * window.taps, prod(window.positions(image)))


def fold(
    input: Tensor, output_size: Sizes, kernel_size: Sizes, dilation: Sizes = 1, padding: Padding = 0, stride: Sizes = 1
) -> Tensor:
    """The adjoint of `unfold`: images of `output_size`, in which patches that overlap are summed."""
    require_floating("fold", input)
    window = _window("fold", kernel_size, dilation, padding, stride)
    image = per_axis("fold", "output_size", output_size, len(window.size))
    seen, (_, order), positions = (
        _seen("fold", input, window, image),
        _interleaved(window, image),
        window.positions(image),
    )
    if input.ndim not in (2, 3) or input.shape[-2] % window.taps or input.shape[-1] != prod(positions):
        raise ShapeError(f"fold needs [batch, channels * {window.taps}, {prod(positions)}] here, not {input.spec}.")
    batch, channels, whole = prod(input.shape[:-2]), input.shape[-2] // window.taps, window.padded(image)
    patches = input.reshape(batch, channels, *window.size, *positions).transpose(inverse_order(order))
    ground = zeros((batch * prod(whole), channels), dtype=input.dtype, device=input.device)
    sums = Scatter(add=True)(ground, row_numbers(patches, seen, whole).flatten(), as_rows(patches))
    inside = (slice(start, start + length) for start, length in zip(window.before, image, strict=True))
    images = as_image(sums.reshape(batch, *whole, channels))[(..., *inside)]
    return images.reshape(*input.shape[:-2], channels, *image)
