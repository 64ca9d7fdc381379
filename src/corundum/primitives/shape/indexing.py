"""Index checks, gather, scatter and concatenation."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate, pairwise
from math import prod
from typing import Any

import numpy as np

from corundum.ir.dtypes import ALL, INTEGER, Array, int64, uint64
from corundum.ir.errors import DTypeError
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Order, Spec, inverse_order
from corundum.ir.symbolic import is_whole, length_of, span
from corundum.primitives.elementwise.arithmetic import Iota, where
from corundum.primitives.shape.views import BroadcastTo, Slice, Transpose, Update, UpdateSlice, slice_along, zeros


class CheckIndices(Primitive):
    """Users' indices as int64 positions in `[0, length)`, or an `IndexError`. `Take` and `Scatter` trust the result.

    `signed` indices may count from the end, unless they are class `labels` or name rows of a `table` of embeddings.
    One that equals `ignore` passes unchanged.
    """

    length: int
    labels: bool = False
    ignore: int | None = None
    table: bool = False
    signed: bool = True
    sized = ("length",)
    kind, dtypes = Kind.CHECK, INTEGER
    samples = (
        Sample(Draw((3, 19), -7, 7), length=7),
        Sample(Draw((19,), -1, 5), length=5, labels=True, ignore=-1),
    )

    @property
    def wraps(self) -> bool:
        return self.signed and not (self.labels or self.table)

    def infer(self, indices: Spec) -> Spec:
        if indices.dtype not in INTEGER:
            raise DTypeError(f"{'Class labels' if self.labels else 'Indices'} must be integers, not {indices}.")
        return indices.with_dtype(int64)

    def reference(self, indices: Array) -> Array:
        positions = indices.astype(int64)
        unsigned = positions.view(uint64)  # A negative one is huge here.
        if not unsigned.size or unsigned.item(unsigned.argmax()) < self.length:  # `max` takes longer to start.
            return positions
        bad = (indices < (-self.length if self.wraps else 0)) | (indices >= self.length)
        if self.ignore is not None:
            bad &= indices != self.ignore
        if bad.any():
            first = indices[bad].flat[0]
            if self.labels:
                raise IndexError(f"Class label {first} is out of range for {self.length} classes.")
            bounds = f"a table of {self.length} embeddings" if self.table else f"an axis of length {self.length}"
            raise IndexError(f"Index {first} is out of range for {bounds}.")
        return np.where(positions < 0, positions + self.length, positions) if self.wraps else positions


class Take(Primitive):
    """`x[positions]`: rows of the matrix `x`, by a vector of checked positions."""

    kind, saves, dtypes = Kind.OPAQUE, Saves.INPUTS, ALL
    samples = (Sample((7, 19), Draw((12,), 0, 7, int64)), Sample((7, 1), Draw((20,), 0, 7, int64)))

    def infer(self, x: Spec, positions: Spec) -> Spec:
        self.require(x.ndim == 2 and positions.ndim == 1, "it needs a matrix and a vector", x, positions)
        return x.with_shape((positions.size, x.shape[1]))

    def reference(self, x: Array, positions: Array) -> Array:
        return x.take(positions, 0) if x.flags.c_contiguous else x[positions]  # `take` would copy any other layout.

    def gradient(self, grad: Operand, out: Operand, x: Operand, positions: Operand) -> Gradients:
        return Scatter(add=True)(zeros(grad, x.shape), positions, grad), None


class Scatter(Primitive):
    """A copy of the matrix `x` with `rows` added to, or put in place of, those at checked positions; the last wins."""

    add: bool
    kind, saves, dtypes = Kind.OPAQUE, Saves.INPUTS, ALL
    slowness = 8
    samples = tuple(Sample((7, 19), Draw((12,), 0, 7, int64), (12, 19), add=add) for add in (True, False))

    def infer(self, x: Spec, positions: Spec, rows: Spec) -> Spec:
        self.require_dtype(x, rows)
        self.require(rows.shape == Take().infer(x, positions).shape, "each position needs a row", x, positions, rows)
        return x

    def reference(self, x: Array, positions: Array, rows: Array) -> Array:
        out = x.copy()
        if self.add:
            np.add.at(out, positions, rows)
        else:
            out[positions] = rows
        return out

    def gradient(self, grad: Operand, out: Operand, x: Operand, positions: Operand, rows: Operand) -> Gradients:
        if self.add:
            return grad, None, lambda: Take()(grad, positions)

        def of_rows() -> Operand:
            order = Iota((rows.shape[0], 1)).like(grad)
            last = self(BroadcastTo((x.shape[0], 1))(grad._constant(0, int64)), positions, order)
            return where(Take()(last, positions) == order, Take()(grad, positions), 0)

        return lambda: self(grad, positions, zeros(grad, rows.shape)), None, of_rows


class AdvancedIndex(Primitive):
    """An index with a vector of checked positions for each of `axes`, all equally long, and `ranges` for the others.

    Unlike `Take` and `Scatter`, it leaves the array in its shape and layout, so it costs only what it selects.
    """

    ranges: tuple[range, ...]
    axes: tuple[int, ...]
    sized = ("ranges",)
    kind, saves, dtypes = Kind.OPAQUE, Saves.INPUTS, ALL

    @property
    def others(self) -> list[int]:
        return [axis for axis in range(len(self.ranges)) if axis not in self.axes]

    @property
    def order(self) -> Order:
        """The selection's axes, with that of the positions first. NumPy has it in place of `axes` if they adjoin."""
        place = self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0
        return (place, *(axis for axis in range(len(self.others) + 1) if axis != place))

    def selected(self, x: Spec, *positions: Spec) -> Spec:
        Slice(self.ranges).infer(x)
        assert all(self.ranges[axis] == span(x.shape[axis]) for axis in self.axes)
        fits = [each.shape for each in positions] == [(positions[0].size,)] * len(self.axes)
        self.require(fits, "each axis needs a vector of as many positions", x, *positions)
        lengths = (positions[0].size, *(length_of(self.ranges[axis]) for axis in self.others))
        return x.with_shape([lengths[axis] for axis in inverse_order(self.order)])

    def index(self, positions: Sequence[Array]) -> tuple[Any, ...]:
        by_axis = dict(zip(self.axes, positions, strict=True))
        return tuple(by_axis.get(axis, part) for axis, part in enumerate(Slice(self.ranges).slices))

    def _as_matrix(self, x: Operand) -> Operand:
        """The slice, with a row for each element of `axes`."""
        part = Transpose((*self.axes, *self.others))(x if self._is_whole(x) else Slice(self.ranges)(x))
        return part.reshape((prod(part.shape[: len(self.axes)]), prod(part.shape[len(self.axes) :])))

    def _row_numbers(self, first: Operand, *others: Operand) -> Operand:
        for axis, positions in zip(self.axes[1:], others, strict=True):
            first = first * length_of(self.ranges[axis]) + positions
        return first

    def _is_whole(self, x: Operand) -> bool:
        return all(map(is_whole, self.ranges, x.shape))


_INDEXED = (
    ((3, 7, 19), (2, 9, 19), [Draw((9,), 0, 7, int64)], {"ranges": (range(1, 3), range(7), range(19)), "axes": (1,)}),
    ((5, 6), (3, 4), [Draw((4,), 0, 6, int64)], {"ranges": (range(4, -1, -2), range(6)), "axes": (1,)}),
    (
        (2, 3, 4, 5),
        (6, 3, 4),
        [Draw((6,), 0, 2, int64), Draw((6,), 0, 4, int64)],
        {"ranges": (range(2), range(3), range(4), range(1, 5)), "axes": (0, 2)},
    ),
)


class IndexGet(AdvancedIndex):
    """`x[index]`."""

    samples = tuple(Sample(x, *positions, **index) for x, _, positions, index in _INDEXED)

    def infer(self, x: Spec, *positions: Spec) -> Spec:
        return self.selected(x, *positions)

    def reference(self, x: Array, *positions: Array) -> Any:
        return x[self.index(positions)]

    def decompose(self, x: Operand, *positions: Operand) -> Operand:
        rows = Take()(self._as_matrix(x), self._row_numbers(*positions))
        shape = (rows.shape[0], *(length_of(self.ranges[axis]) for axis in self.others))
        return Transpose(inverse_order(self.order))(rows.reshape(shape))

    def gradient(self, grad: Operand, out: Operand, x: Operand, *positions: Operand) -> Gradients:
        of_x = IndexPut(self.ranges, self.axes, add=True)(zeros(grad, x.shape), grad, *positions)
        return of_x, *(None for _ in positions)


class IndexPut(AdvancedIndex, Update):
    """`x[index] = values`, where the last write wins; or with `add`, `+=` as often as an element is named."""

    add: bool = False
    slowness = 8
    samples = tuple(
        Sample(x, values, *positions, **index, add=add)
        for x, values, positions, index in _INDEXED
        for add in (False, True)
    )

    def infer(self, x: Spec, values: Spec, *positions: Spec) -> Spec:
        self.require_dtype(x, values)
        shape = self.selected(x, *positions).shape
        self.require(values.shape == shape, f"the selection has the shape {shape}", x, values)
        return x

    def reference(self, x: Array, values: Array, *positions: Array) -> Array:
        out = x.copy(order="K")
        if self.add:
            np.add.at(out, self.index(positions), values)
        else:
            out[self.index(positions)] = values
        return out

    def decompose(self, x: Operand, values: Operand, *positions: Operand) -> Operand:
        matrix, order = self._as_matrix(x), (*self.axes, *self.others)
        rows = Transpose(self.order)(values).reshape((positions[0].shape[0], matrix.shape[1]))
        matrix = Scatter(self.add)(matrix, self._row_numbers(*positions), rows)
        part = Transpose(inverse_order(order))(matrix.reshape([length_of(self.ranges[axis]) for axis in order]))
        return part if self._is_whole(x) else UpdateSlice(self.ranges)(x, part)

    def gradient(self, grad: Operand, out: Operand, x: Operand, values: Operand, *positions: Operand) -> Gradients:
        def of_values() -> Operand:
            picked = IndexGet(self.ranges, self.axes)(grad, *positions)
            if self.add:
                return picked
            rows, number = self._row_numbers(*positions), Iota((positions[0].shape[0], 1)).like(grad)
            blank = BroadcastTo((prod(x.shape[axis] for axis in self.axes), 1))(grad._constant(0, int64))
            wins = Take()(Scatter(add=False)(blank, rows, number), rows) == number
            shape = [length if axis == self.order[0] else 1 for axis, length in enumerate(values.shape)]
            return where(wins.reshape(shape), picked, 0)

        of_x = grad if self.add else lambda: self(grad, zeros(grad, values.shape), *positions)
        return of_x, of_values, *(None for _ in positions)


class Concat(Primitive):
    axis: int
    kind, saves, dtypes = Kind.OPAQUE, Saves.NOTHING, ALL
    samples = (Sample((3, 9), (3, 1), (3, 17), axis=1), Sample((2, 4), (0, 4), (1, 4), axis=0))

    def infer(self, *parts: Spec) -> Spec:
        self.require_dtype(*parts)
        others = [(part.ndim, part.shape[: self.axis], part.shape[self.axis + 1 :]) for part in parts]
        self.require(
            others.count(others[0]) == len(parts), f"the shapes may differ only along axis {self.axis}", *parts
        )
        _, before, after = others[0]
        return parts[0].with_shape((*before, sum(part.shape[self.axis] for part in parts), *after))

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def ranges(self, *parts: Spec) -> list[range]:
        """Where each part lies along the axis."""
        return [span(*ends) for ends in pairwise(accumulate((part.shape[self.axis] for part in parts), initial=0))]

    def gradient(self, grad: Operand, out: Operand, *parts: Operand) -> Gradients:
        ranges = self.ranges(*(part.spec for part in parts))
        return tuple(partial(slice_along(grad.shape, self.axis, positions), grad) for positions in ranges)
