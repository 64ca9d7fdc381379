"""Index checks, gather, scatter and concatenation."""

from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from corundum.ir.dtypes import ALL, INTEGER, Array, int64
from corundum.ir.errors import DTypeError
from corundum.ir.operand import Operand
from corundum.ir.primitive import Draw, Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Spec
from corundum.primitives.elementwise.arithmetic import Iota, where
from corundum.primitives.shape.views import BroadcastTo, slice_along, zeros


class CheckIndices(Primitive):
    """Users' indices as int64 positions in `[0, length)`, or an `IndexError`. `Take` and `Scatter` trust the result.

    Indices may count from the end, unless they are class `labels` or name rows of a `table` of embeddings. One that
    equals `ignore` passes unchanged.
    """

    length: int
    labels: bool = False
    ignore: int | None = None
    table: bool = False
    kind, dtypes = Kind.CHECK, INTEGER
    samples = (
        Sample(Draw((3, 19), -7, 7), length=7),
        Sample(Draw((19,), -1, 5), length=5, labels=True, ignore=-1),
    )

    @property
    def wraps(self) -> bool:
        return not (self.labels or self.table)

    def infer(self, indices: Spec) -> Spec:
        if indices.dtype not in INTEGER:
            raise DTypeError(f"{'Class labels' if self.labels else 'Indices'} must be integers, not {indices}.")
        return indices.with_dtype(int64)

    def reference(self, indices: Array) -> Array:
        bad = (indices < (-self.length if self.wraps else 0)) | (indices >= self.length)
        if self.ignore is not None:
            bad &= indices != self.ignore
        if bad.any():
            first = indices[bad].flat[0]
            if self.labels:
                raise IndexError(f"Class label {first} is out of range for {self.length} classes.")
            bounds = f"a table of {self.length} embeddings" if self.table else f"an axis of length {self.length}"
            raise IndexError(f"Index {first} is out of range for {bounds}.")
        positions = indices.astype(int64)
        return np.where(positions < 0, positions + self.length, positions) if self.wraps else positions


class Take(Primitive):
    """`x[positions]`: rows of the matrix `x`, by a vector of checked positions."""

    kind, saves, dtypes = Kind.OPAQUE, Saves.INPUTS, ALL
    samples = (Sample((7, 19), Draw((12,), 0, 7, int64)), Sample((7, 1), Draw((20,), 0, 7, int64)))

    def infer(self, x: Spec, positions: Spec) -> Spec:
        self.require(x.ndim == 2 and positions.ndim == 1, "it needs a matrix and a vector", x, positions)
        return x.with_shape((positions.size, x.shape[1]))

    def reference(self, x: Array, positions: Array) -> Array:
        return x[positions]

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


class Concat(Primitive):
    axis: int
    kind, saves, dtypes = Kind.OPAQUE, Saves.NOTHING, ALL
    samples = (Sample((3, 9), (3, 1), (3, 17), axis=1), Sample((2, 4), (0, 4), (1, 4), axis=0))

    def infer(self, *parts: Spec) -> Spec:
        self.require_dtype(*parts)
        others = {(part.ndim, part.shape[: self.axis], part.shape[self.axis + 1 :]) for part in parts}
        self.require(len(others) == 1, f"the shapes may differ only along axis {self.axis}", *parts)
        _, before, after = others.pop()
        return parts[0].with_shape((*before, sum(part.shape[self.axis] for part in parts), *after))

    def reference(self, *parts: Array) -> Array:
        return np.concatenate(parts, self.axis)

    def ranges(self, *parts: Spec) -> list[range]:
        """Where each part lies along the axis."""
        return [range(*ends) for ends in pairwise(accumulate((part.shape[self.axis] for part in parts), initial=0))]

    def gradient(self, grad: Operand, out: Operand, *parts: Operand) -> Gradients:
        ranges = self.ranges(*(part.spec for part in parts))
        return tuple(partial(slice_along(grad.shape, self.axis, positions), grad) for positions in ranges)
