"""Primitives that move no data: each `view` gives the strides and offset that show its result in the same memory."""

from functools import cached_property, lru_cache
from math import prod

import numpy as np

from corundum.ir.dtypes import ALL, Array, Number
from corundum.ir.operand import Operand
from corundum.ir.primitive import Gradients, Kind, Primitive, Sample, Saves
from corundum.ir.spec import Shape, Spec, StridedSpec, Strides, dense_strides, inverse_order
from corundum.ir.symbolic import example_of, length_of, span


class View(Primitive):
    kind, saves, dtypes = Kind.VIEW, Saves.NOTHING, ALL

    def view(self, x: StridedSpec) -> tuple[Strides, int] | None:
        """The result's strides and its offset from `x`; None if `x` must first be copied into row-major order."""
        raise AssertionError(f"{self.name} must define its view")


class Reshape(View):
    shape: Shape
    sized = ("shape",)
    samples = (Sample((4, 6), shape=(2, 3, 1, 4)), Sample((1, 1), shape=()), Sample((0, 3), shape=(3, 0)))

    def infer(self, x: Spec) -> Spec:
        fits = prod(self.shape) == x.size and all(length >= 0 for length in self.shape)
        self.require(fits, f"its {x.size} elements do not fill the shape {self.shape}", x)
        return x.with_shape(self.shape)

    def reference(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def view(self, x: StridedSpec) -> tuple[Strides, int] | None:
        if not x.spec.size:
            return (0,) * len(self.shape), 0
        runs: list[tuple[int, int]] = []  # The length and the stride of each stretch of axes that one stride covers.
        for length, step in zip(x.spec.shape, x.strides, strict=True):
            if length > 1:
                joins = runs and runs[-1][1] == length * step
                runs.append((length * (runs.pop()[0] if joins else 1), step))
        strides, taken = [], 1  # New axes have taken so much of the innermost run that is left.
        for length in reversed(self.shape):
            strides.append(runs[-1][1] * taken if length > 1 else 0)
            taken *= length
            if length > 1 and example_of(taken) >= example_of(runs[-1][0]):
                if taken != runs.pop()[0]:
                    return None
                taken = 1
        return tuple(reversed(strides)), 0

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (Reshape(x.shape)(grad),)


class Transpose(View):
    axes: tuple[int, ...]
    samples = (Sample((3, 4, 5), axes=(2, 0, 1)), Sample((17, 9), axes=(1, 0)))

    def infer(self, x: Spec) -> Spec:
        self.require(sorted(self.axes) == list(range(x.ndim)), f"{self.axes} does not name each axis once", x)
        return x.with_shape([x.shape[axis] for axis in self.axes])

    def reference(self, x: Array) -> Array:
        return x.transpose(self.axes)

    def view(self, x: StridedSpec) -> tuple[Strides, int]:
        return tuple(x.strides[axis] for axis in self.axes), 0

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return (Transpose(inverse_order(self.axes))(grad),)


def transpose_matrices(x: Operand) -> Operand:
    last = x.ndim - 1
    return Transpose((*range(last - 1), last, last - 1))(x)


@lru_cache(1024)
def _repeating_strides(shape: Shape, itemsize: int, ndim: int) -> Strides:
    """In bytes, for a row-major array that is broadcast to `ndim` axes."""
    return (0,) * (ndim - len(shape)) + tuple(step * itemsize for step in dense_strides(shape))


class BroadcastTo(View):
    shape: Shape
    sized = ("shape",)
    samples = (Sample((3, 1), shape=(2, 3, 17)), Sample((), shape=(5,)))

    def infer(self, x: Spec) -> Spec:
        fits = all(old in (1, new) for old, new in zip(reversed(x.shape), reversed(self.shape), strict=False))
        fits &= x.ndim <= len(self.shape) and all(length >= 0 for length in self.shape)
        self.require(fits, f"it does not broadcast to the shape {self.shape}", x)
        return x.with_shape(self.shape)

    def reference(self, x: Array) -> Array:
        if not (x.flags.c_contiguous and x.size):
            return np.broadcast_to(x, self.shape)
        # The same view, in a fifth of the time.
        view = np.ndarray(self.shape, x.dtype, x, 0, _repeating_strides(x.shape, x.itemsize, len(self.shape)))
        view.setflags(write=False)
        return view

    def view(self, x: StridedSpec) -> tuple[Strides, int]:
        return (0,) * (len(self.shape) - x.spec.ndim) + x.strides, 0

    def gradient(self, grad: Operand, *_: Operand) -> Gradients:
        return (grad,)


class Transfer(View):
    """`x` on another device. A blueprint runs on one, and fetches and delivers what is elsewhere: to it, a view."""

    device: str
    samples = (Sample((3, 19), device="cpu"),)

    def infer(self, x: Spec) -> Spec:
        return x._replace(device=self.device)

    def reference(self, x: Array) -> Array:
        return x

    def view(self, x: StridedSpec) -> tuple[Strides, int]:
        return x.strides, 0

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (Transfer(x.spec.device)(grad),)


def zeros(like: Operand, shape: Shape) -> Operand:
    return BroadcastTo(shape)(like._constant(0, like.dtype))


class Slice(View):
    """The positions in one `range` per axis."""

    ranges: tuple[range, ...]
    sized = ("ranges",)
    samples = (Sample((5, 20), ranges=(range(1, 4), range(19, -1, -2))), Sample((4,), ranges=(range(0),)))

    @cached_property
    def slices(self) -> tuple[slice, ...]:
        return tuple([slice(r.start, r.stop if r.stop >= 0 else None, r.step) if r else slice(0) for r in self.ranges])

    def infer(self, x: Spec) -> Spec:
        inside = len(self.ranges) == x.ndim and all(
            not r or (0 <= r[0] < length and 0 <= r[-1] < length)
            for r, length in zip(self.ranges, x.shape, strict=True)
        )
        self.require(inside, f"{self.ranges} lies outside it", x)
        return x.with_shape(list(map(length_of, self.ranges)))

    def reference(self, x: Array) -> Array:
        return x[self.slices] if self.ranges else x[...]

    def view(self, x: StridedSpec) -> tuple[Strides, int]:
        pairs = list(zip(self.ranges, x.strides, strict=True))
        return tuple(r.step * step if length_of(r) > 1 else 0 for r, step in pairs), sum(
            r[0] * s for r, s in pairs if r
        )

    def gradient(self, grad: Operand, out: Operand, x: Operand) -> Gradients:
        return (UpdateSlice(self.ranges)(zeros(grad, x.shape), grad),)


def slice_along(shape: Shape, axis: int, positions: range) -> Slice:
    return Slice(tuple(positions if i == axis else span(length) for i, length in enumerate(shape)))


class Update(Primitive):
    """Its first operand with some elements changed. It may be given that operand's very memory for its result."""

    ranges: tuple[range, ...]
    """The slice within which the changes lie."""
    sized = ("ranges",)
    kind, dtypes = Kind.OPAQUE, ALL

    def spares(self, ranges: tuple[range, ...] | None) -> bool:
        """Whether this slice surely stays as it is. None stands for the whole."""
        pairs = () if ranges is None else zip(self.ranges, ranges, strict=True)
        return any(
            not a or not b or max(a[0], a[-1]) < min(b[0], b[-1]) or max(b[0], b[-1]) < min(a[0], a[-1])
            for a, b in pairs
        )


class UpdateSlice(Update):
    """A copy of `x` with `values` in a slice of it. No view, but the gradient of one."""

    saves = Saves.NOTHING
    samples = (Sample((5, 20), (3, 10), ranges=(range(1, 4), range(19, -1, -2))), Sample((), (), ranges=()))

    def infer(self, x: Spec, values: Spec) -> Spec:
        self.require_dtype(x, values)
        shape = Slice(self.ranges).infer(x).shape
        self.require(values.shape == shape, f"the slice has the shape {shape}", x, values)
        return x

    def reference(self, x: Array, values: Array) -> Array:
        out = x.copy(order="K")
        out[Slice(self.ranges).slices] = values
        return out

    def gradient(self, grad: Operand, out: Operand, x: Operand, values: Operand) -> Gradients:
        return lambda: self(grad, zeros(grad, values.shape)), lambda: Slice(self.ranges)(grad)


def shifted(x: Operand, axis: int, by: int, fill: Number) -> Operand:
    """`x` moved `by` places toward the end of `axis`, with `fill` in the places that this leaves."""
    filled, length = BroadcastTo(x.shape)(x._constant(fill, x.dtype)), x.shape[axis]
    if abs(by) >= length:
        return filled
    source, target = (slice_along(x.shape, axis, span(max(step, 0), length + min(step, 0))) for step in (-by, by))
    return UpdateSlice(target.ranges)(filled, source(x))
