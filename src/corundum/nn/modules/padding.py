"""Layers that pad with a constant, a reflection, the edge or the opposite side."""

from collections.abc import Sequence
from operator import index
from typing import ClassVar

from corundum.nn.arguments import Sizes
from corundum.nn.functional.padding import pad
from corundum.nn.module import Module
from corundum.tensor import Tensor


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

    def forward(self, input: Tensor) -> Tensor:
        return pad(input, self.padding, self._mode, self.value)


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
