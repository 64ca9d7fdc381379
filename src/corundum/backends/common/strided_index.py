"""From a kernel's flat row number to a position, and to an offset in memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.compiler.plan import BufferView
from corundum.ir.spec import Shape, Strides
from corundum.ir.symbolic import provably_equal, upper_bound
from corundum.primitives.nn.window import Window


def unravel(number: Index, lengths: Sequence[int | Register]) -> list[Any]:
    """The position of an element in row-major order, given all lengths but the outermost."""
    position = []
    for length in reversed(lengths):
        position.append(number % length)
        number //= length
    return [number, *reversed(position)]


def dot(position: Sequence[Index], strides: Sequence[int]) -> Index:
    return sum(index * step for index, step in zip(position, strides, strict=True) if step)


class StridedIndex(NamedTuple):
    """Maps a flat index over several axes to an offset. It omits the outermost length, so code suits any batch."""

    lengths: Shape
    strides: Strides

    @classmethod
    def along(cls, view: BufferView, axes: Sequence[int]) -> "StridedIndex":
        lengths: list[int] = []
        strides: list[int] = []
        for length, step in ((view.shape[axis], view.strides[axis]) for axis in axes if view.shape[axis] > 1):
            if strides and provably_equal(strides[-1], length * step):
                lengths[-1], strides[-1] = lengths[-1] * length, step
            else:
                lengths.append(length)
                strides.append(step)
        return cls(tuple(lengths[1:]), tuple(strides) or (0,))

    def offset(self, row: Index) -> Index:
        return dot(unravel(row, self.lengths), self.strides)


@dataclass(frozen=True)
class Taps:
    """Maps an output position, numbered as a row, and a tap of its window to an offset in the image.

    `window.before` may be negative, and `window.after` plays no part: `positions` says where the output ends.
    """

    window: Window
    image: Shape
    positions: Shape
    strides: Strides
    """Of the batch, then of each image axis."""
    padded: tuple[int, ...]
    """The image axes on which some tap may fall outside."""

    @classmethod
    def of(cls, window: Window, image: Shape, positions: Shape, strides: Strides) -> "Taps":
        ends = enumerate(zip(positions, window.stride, window.span, window.before, image, strict=True))
        padded = (
            axis
            for axis, (n, s, span, before, size) in ends
            if before > 0 or upper_bound((n - 1) * s + span - before - size) > 0
        )
        return cls(window, image, positions, strides, tuple(padded))

    @classmethod
    def over(cls, x: BufferView, window: Window, positions: Shape) -> "Taps":
        """For `[batch, channels, *image]`."""
        taps = cls.of(window, x.shape[2:], positions, (x.strides[0], *x.strides[2:]))
        if window.taps == 1 and not any(window.before) and not taps.padded:
            steps = (step * stride for step, stride in zip(x.strides[2:], window.stride, strict=True))
            seen = x._replace(spec=x.spec.with_shape((x.shape[0], *positions)), strides=(x.strides[0], *steps))
            return cls.single(StridedIndex.along(seen, range(len(positions) + 1)))
        return taps

    @classmethod
    def single(cls, rows: StridedIndex) -> "Taps":
        """The rows of a matrix, as windows of one tap."""
        ones, zeros = (1,) * len(rows.lengths), (0,) * len(rows.lengths)
        return cls(Window(ones, ones, ones, zeros, zeros), rows.lengths, rows.lengths, rows.strides, ())

    @property
    def rows(self) -> StridedIndex | None:
        """The index of the rows, if these are the taps of a plain matrix."""
        index = StridedIndex(self.positions, self.strides)
        return index if self.window == Taps.single(index).window and not self.padded else None

    def corner(self, row: Index) -> list[Any]:
        """The batch entry of a row, and the image position of its first tap."""
        batch, *position = unravel(row, self.positions)
        moves = zip(position, self.window.stride, self.window.before, strict=True)
        return [batch, *(index * stride - before for index, stride, before in moves)]

    def tap(self, corner: Sequence[Register], tap: Sequence[Index]) -> tuple[Index, Any]:
        """A tap's offset, and whether it is inside the image: True if it always is."""
        moves = [index * dilation for index, dilation in zip(tap, self.window.dilation, strict=True)]
        checks = [(corner[axis + 1] + moves[axis]).within(self.image[axis]) for axis in self.padded]
        return dot(corner, self.strides) + dot(moves, self.strides[1:]), reduce(and_, checks) if checks else True

    def reader(self, row: Index, tap: Sequence[Index]) -> tuple[Index, Any]:
        """`tap` for the transposed operation: the offset of the output whose window has this tap on this pixel."""
        batch, *pixel = unravel(row, self.positions)
        window, position, inside = self.window, [batch], True
        for axis, (stride, length) in enumerate(zip(window.stride, self.image, strict=True)):
            reach = pixel[axis] + window.before[axis] - tap[axis] * window.dilation[axis]
            position.append(reach // stride)
            check = reach.within(length * stride) & (reach % stride == 0)
            inside = check if inside is True else check & inside
        return dot(position, self.strides), inside

    def address(self, image: Pointer, zeros: Pointer, corner: Sequence[Register], tap: Sequence[Index]) -> Pointer:
        """Where a tap's channels are: in `zeros`, if it falls on padding."""
        offset, inside = self.tap(corner, tap)
        return image + offset if inside is True else zeros.unless(inside, image + offset)
