"""Giving tensors a border."""

from collections.abc import Sequence

from corundum.checks import require_choice
from corundum.ir.errors import ShapeError
from corundum.ir.symbolic import as_size, maximum, minimum, provably_equal, span
from corundum.nn.arguments import require_tensor
from corundum.nn.functional.image_indexing import PADDING_MODES, padded
from corundum.ops import broadcast_to
from corundum.primitives.shape.views import UpdateSlice
from corundum.tensor import Tensor, asarray
from corundum.tensor.replay.sites import replayed

_MODES = ("constant", *(mode for mode in PADDING_MODES if mode != "zeros"))


@replayed
def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add `pad[0]` elements before the last axis and `pad[1]` after it, the next two around the axis before, and so on.

    A negative number cuts elements off. The mode "constant" fills with `value`, by default zero; "reflect" mirrors
    about the outermost element, "replicate" repeats it, and "circular" continues from the other end.
    """
    require_tensor("pad", input)
    require_choice("pad", "mode", mode, _MODES)
    if mode != "constant" and value:
        raise ValueError(f"pad: the mode {mode!r} takes no value.")
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError(f"pad takes two numbers for each of the last axes of {input.spec}, not {tuple(pad)}.")
    widths = [*map(as_size, pad), *[0] * (2 * input.ndim - len(pad))]
    before, after = widths[-2::-2], widths[::-2]
    shape = tuple(map(sum, zip(input.shape, before, after, strict=True)))
    if any(
        length + minimum(start, 0) + minimum(end, 0) < 0
        for length, start, end in zip(input.shape, before, after, strict=True)
    ):
        raise ShapeError(f"pad: {tuple(pad)} cuts off more than {input.spec} has.")

    def cropped(x: Tensor) -> Tensor:
        edges = zip(x.shape, before, after, strict=True)
        return +x[tuple(slice(maximum(-start, 0), length + minimum(end, 0)) for length, start, end in edges)]

    ahead, behind = (tuple(maximum(width, 0) for width in side) for side in (before, after))
    if provably_equal(ahead + behind, (0,) * len(widths)):
        return cropped(input)
    if mode == "constant":
        x, ground = cropped(input), asarray(0 if value is None else value, dtype=input.dtype, device=input.device)
        inside = tuple(span(start, start + length) for start, length in zip(ahead, x.shape, strict=True))
        return UpdateSlice(inside)(broadcast_to(ground, shape), x)
    # As in PyTorch, a circle closes over what is left after cutting, and a mirror shows what is cut off too.
    x = cropped(input) if mode == "circular" else input
    leading = min(input.ndim - len(pad) // 2, 2)
    lift = (1,) * (2 - leading)
    x = padded(x.reshape(lift + x.shape), ahead[leading:], behind[leading:], mode)
    x = x.reshape(x.shape[len(lift) :])
    return x if mode == "circular" else cropped(x)
