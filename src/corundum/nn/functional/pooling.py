"""Maximum and average pooling with a window of a given size."""

from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from corundum.checks import count
from corundum.ir.dtypes import compute_dtype, int64
from corundum.ir.spec import Shape
from corundum.ir.symbolic import is_symbolic
from corundum.nn.arguments import Padding, Sizes, for_images, per_axis, require_floating, sides
from corundum.nn.functional.image_indexing import Table, counting, crossed, flat_index, indices, table
from corundum.nn.functional.symbolic_bins import gathered_maxima
from corundum.primitives.nn import pooling
from corundum.primitives.nn.window import Window
from corundum.tensor import Tensor


def pooling_window(
    who: str, axes: int, size: Sizes, stride: Sizes | None, padding: Padding, dilation: Sizes = 1
) -> Window:
    size = per_axis(who, "kernel_size", size, axes)
    stride = size if stride is None else per_axis(who, "stride", stride, axes)
    window = Window(size, stride, per_axis(who, "dilation", dilation, axes), *sides(who, padding, axes))
    if any(max(ends) >= span for span, *ends in zip(window.span, window.before, window.after, strict=True)):
        raise ValueError(
            f"{who}: the padding {padding} must be less than the window {window.span}, which it would fill."
        )
    return window


def rounded_up(window: Window, image: Shape) -> Window:
    """With the padding that admits a last window that overhangs, unless that window would begin beyond the image."""
    padding = []
    for length, span, stride, before, after in zip(
        image, window.span, window.stride, window.before, window.after, strict=True
    ):
        most = min(after + stride - 1, span - 1)  # This is right for every length, but no window may reach its end.
        unused = 0 if is_symbolic(length) else (before + length + most - span) % stride
        padding.append(max(most - unused, after))
    return replace(window, after=tuple(padding))


def _spanned_axes(window: Window, image: Shape) -> list[int]:
    """The image axes that a window of a symbolic size reduces whole, if it leaves the others as they are."""
    if not is_symbolic(window.size) or any(window.before + window.after) or max(window.dilation) > 1:
        return []
    axes = [axis for axis, size in enumerate(window.size) if (size, window.stride[axis]) != (1, 1)]
    return axes if all(window.size[axis] == image[axis] for axis in axes) else []


def winning_pixels(winner: Tensor, window: Window) -> list[Tensor]:
    """For each image axis, the position of the tap that `MaxPool` says has won."""
    tap, positions = winner.astype(int64), []
    for axis in reversed(range(len(window.size))):
        start = counting(winner, axis + 2) * window.stride[axis] - window.before[axis]
        positions.append(tap % window.size[axis] * window.dilation[axis] + start)
        tap = tap // window.size[axis]
    return positions[::-1]


def max_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    """Each window's maximum, which is never padding; with `return_indices`, also its position in the flat image."""
    image = input.shape[2:]
    window = pooling_window(f"max_pool{len(image)}d", len(image), kernel_size, stride, padding, dilation)
    if axes := _spanned_axes(window, image):
        return gathered_maxima(input, tuple(1 if i in axes else n for i, n in enumerate(image)), return_indices)
    out, winner = pooling.MaxPool(rounded_up(window, image) if ceil_mode else window).outputs(input)
    return (out, flat_index(winning_pixels(winner, window), image)) if return_indices else out


def divided(total: Tensor, cells: list[Table]) -> Tensor:
    """Each element of an image, over the product of its `cells` along each axis."""
    cells = [each[:1] if isinstance(each, np.ndarray) and each.min() == each.max() else each for each in cells]
    counts = reduce(mul, crossed(cells, total))
    if isinstance(counts, Tensor):
        return total * (1 / table(counts, total))
    return total * (1 / counts.item() if counts.size == 1 else table(1 / counts, total))


def averaged(x: Tensor, window: Window, cells: list[Table]) -> Tensor:
    """Each window's sum, divided by the product of that window's `cells` along each axis."""
    return divided(pooling.SumPool(window)(x.astype(compute_dtype(x.dtype))), cells).astype(x.dtype)


def cells_covered(window: Window, x: Tensor, counted: Window | None) -> list[Table]:
    """Along each axis, how many cells each window covers of the images `x` and of the padding that `counted` has."""
    cells, image = [], x.shape[2:]
    for axis, (length, positions) in enumerate(zip(image, window.positions(image), strict=True)):
        before, after = (counted.before[axis], counted.after[axis]) if counted else (0, 0)
        if window.before[axis] <= before and window.after[axis] <= after:
            cells.append(np.array([window.size[axis]]))
        else:
            starts = indices(positions, x, length) * window.stride[axis] - window.before[axis]
            cells.append((starts + window.size[axis]).clip(None, length + after) - starts.clip(-before, None))
    return cells


def avg_pool(
    input: Tensor,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Each window's mean. Padding counts as zeros or not at all; what `ceil_mode` overhangs never counts."""
    image = input.shape[2:]
    who = f"avg_pool{len(image)}d"
    require_floating(who, input)
    given = pooling_window(who, len(image), kernel_size, stride, padding)
    if divisor_override is None and (axes := _spanned_axes(given, image)):
        return input.mean([axis + 2 for axis in axes], keepdims=True)
    window = rounded_up(given, image) if ceil_mode else given
    window.slide(pooling.SumPool(window), input.spec)
    if divisor_override is not None:
        return averaged(input, window, [np.array([count(who, "divisor_override", divisor_override)])])
    return averaged(input, window, cells_covered(window, input, given if count_include_pad else None))


max_pool1d, max_pool2d, max_pool3d = (for_images(max_pool, axes) for axes in (1, 2, 3))
avg_pool1d, avg_pool2d, avg_pool3d = (for_images(avg_pool, axes) for axes in (1, 2, 3))
