"""Comparing two images at a range of displacements, as networks for optical flow do."""

from corundum.checks import count
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import require_floating, require_shape
from corundum.nn.functional.padding import pad
from corundum.nn.functional.pooling import avg_pool2d
from corundum.ops import concat
from corundum.tensor import Tensor


def correlation(
    input1: Tensor,
    input2: Tensor,
    *,
    max_displacement: int = 1,
    kernel_size: int = 1,
    stride: int = 1,
    displacement_stride: int = 1,
    padding: int = 0,
    difference: bool = False,
) -> Tensor:
    """FlowNet's cost volume of two `[batch, channels, height, width]`, with a channel for each displacement.

    Each element is the mean, over the channels and a square patch, of `input1` times the displaced `input2`; or with
    `difference`, of their absolute difference. The displacements are the multiples of `displacement_stride` up to
    `max_displacement` each way, row by row. Patches keep that far from the edge of the padded images.
    """
    require_floating("correlation", input1)
    require_shape("correlation", "input2", input2, input1.shape)
    margin = count("correlation", "max_displacement", max_displacement, least=0)
    border, patch = count("correlation", "padding", padding, least=0), count("correlation", "kernel_size", kernel_size)
    step = count("correlation", "displacement_stride", displacement_stride)
    if input1.ndim != 4 or any(length + 2 * (border - margin) < patch for length in input1.shape[2:]):
        raise ShapeError(
            f"correlation takes [batch, channels, height, width] with room for a patch of {patch} "
            f"and displacements of {margin}, not {input1.spec} padded by {border}."
        )
    first, second = pad(input1, [border - margin] * 4), pad(input2, [border] * 4)
    height, width = first.shape[2:]

    def compared(top: int, left: int) -> Tensor:
        moved = second[..., top : top + height, left : left + width]
        return (abs(first - moved) if difference else first * moved).mean(1, keepdims=True)

    starts = range(margin % step, 2 * margin + 1, step)
    return avg_pool2d(concat([compared(top, left) for top in starts for left in starts], axis=1), patch, stride)
