"""Giving tensors a border."""

from collections.abc import Sequence
from operator import index
from typing import ClassVar

from corundum.checks import require_choice
from corundum.ir.errors import ShapeError
from corundum.nn.arguments import Sizes, require_tensor
from corundum.nn.module import Module
from corundum.nn.pixels import PADDING_MODES, padded
from corundum.ops import broadcast_to
from corundum.primitives.views import UpdateSlice
from corundum.tensor import Tensor, asarray

_MODES = ("constant", *(mode for mode in PADDING_MODES if mode != "zeros"))


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """Add `pad[0]` elements before the last axis and `pad[1]` after it, the next two around the axis before, and so on.

    A negative number cuts elements off. The mode "constant" fills with `value`, by default zero; "reflect" mirrors
    about the outermost element, "replicate" repeats it, and "circular" continues from the other end.
    """
    require_tensor("pad", input)
    require_choice("pad", "mode", mode, _MODES)
    if value and mode != "constant":
        raise ValueError(f"pad: the mode {mode!r} takes no value.")
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ShapeError(f"pad takes two numbers for each of the last axes of {input.spec}, not {tuple(pad)}.")
    widths = [*map(index, pad), *[0] * (2 * input.ndim - len(pad))]
    before, after = widths[-2::-2], widths[::-2]
    shape = tuple(map(sum, zip(input.shape, before, after, strict=True)))
    if any(
        length + min(start, 0) + min(end, 0) < 0 for length, start, end in zip(input.shape, before, after, strict=True)
    ):
        raise ShapeError(f"pad: {tuple(pad)} cuts off more than {input.spec} has.")

    def cropped(x: Tensor) -> Tensor:
        edges = zip(x.shape, before, after, strict=True)
        return x[tuple(slice(max(-start, 0), length + min(end, 0)) for length, start, end in edges)]

    ahead, behind = (tuple(max(width, 0) for width in side) for side in (before, after))
    if not any(ahead + behind):
        return cropped(input)
    if mode == "constant":
        x, ground = cropped(input), asarray(value or 0, dtype=input.dtype, device=input.device)
        inside = tuple(range(start, start + length) for start, length in zip(ahead, x.shape, strict=True))
        return UpdateSlice(inside)(broadcast_to(ground, shape), x)
    # As in PyTorch, a circle closes over what is left after cutting, and a mirror shows what is cut off too.
    x = cropped(input) if mode == "circular" else input
    leading = min(input.ndim - len(pad) // 2, 2)
    lift = (1,) * (2 - leading)
    x = padded(x.reshape(lift + x.shape), ahead[leading:], behind[leading:], mode)
    x = x.reshape(x.shape[len(lift) :])
    return x if mode == "circular" else cropped(x)


class Pad(Module):
    """`pad` of the last `_axes`. `padding` is one width for all sides, or a width for each, the last axis's first."""

    _axes: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value: float | None = None

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        sides = 2 * self._axes
        self.padding = tuple(map(index, padding if isinstance(padding, Sequence) else [padding] * sides))
        if len(self.padding) != sides:
            raise ValueError(f"{type(self).__name__} takes one number or {sides} as its padding, not {padding}.")

    def forward(self, x: Tensor) -> Tensor:
        return pad(x, self.padding, self._mode, self.value)


class ConstantPad(Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value


class ZeroPad1d(Pad):
    """Zeros around the last axis."""

    _axes = 1


class ZeroPad2d(Pad):
    """Zeros around the last two axes."""

    _axes = 2


class ZeroPad3d(Pad):
    """Zeros around the last three axes."""

    _axes = 3


class ConstantPad1d(ConstantPad):
    """`value` around the last axis."""

    _axes = 1


class ConstantPad2d(ConstantPad):
    """`value` around the last two axes."""

    _axes = 2


class ConstantPad3d(ConstantPad):
    """`value` around the last three axes."""

    _axes = 3


class ReflectionPad1d(Pad):
    """Mirrors the last axis about the outermost elements."""

    _axes, _mode = 1, "reflect"


class ReflectionPad2d(Pad):
    """Mirrors the last two axes about the outermost elements."""

    _axes, _mode = 2, "reflect"


class ReflectionPad3d(Pad):
    """Mirrors the last three axes about the outermost elements."""

    _axes, _mode = 3, "reflect"


class ReplicationPad1d(Pad):
    """Repeats the outermost elements of the last axis."""

    _axes, _mode = 1, "replicate"


class ReplicationPad2d(Pad):
    """Repeats the outermost elements of the last two axes."""

    _axes, _mode = 2, "replicate"


class ReplicationPad3d(Pad):
    """Repeats the outermost elements of the last three axes."""

    _axes, _mode = 3, "replicate"


class CircularPad1d(Pad):
    """Continues the last axis from the other end."""

    _axes, _mode = 1, "circular"


class CircularPad2d(Pad):
    """Continues the last two axes from the other end."""

    _axes, _mode = 2, "circular"


class CircularPad3d(Pad):
    """Continues the last three axes from the other end."""

    _axes, _mode = 3, "circular"
