"""What arrays share: one cell of values, the contiguous windows that views have on it, and its release."""

from math import prod
from typing import Any, NamedTuple
from weakref import WeakSet

from corundum.ir.dtypes import Array
from corundum.ir.spec import Shape
from corundum.mxnet.base import MXNetError
from corundum.mxnet.idioms import Nesting
from corundum.tensor import Tensor


class FlatView(NamedTuple):
    """A run of a cell's elements in row-major order, and the shape that it is seen in."""

    start: int
    shape: Shape

    def selector(self, whole: Shape) -> tuple[Any, ...] | None:
        """The integers and the one slice that select this run from an array of the shape `whole`, if any do."""
        size = prod(self.shape)
        if not size:
            return None
        place = [self.start // prod(whole[axis + 1 :]) % length for axis, length in enumerate(whole)]
        for axis, first in enumerate(place):
            count, rest = divmod(size, prod(whole[axis + 1 :]))
            if not rest and not any(place[axis + 1 :]):
                return (*place[:axis], slice(first, first + count)) if first + count <= whole[axis] else None
        return None


class Memory:
    """The values of an array and of its views. The cell is never on the tape, and stays the same object for life."""

    __slots__ = ("__weakref__", "_cell")

    def __init__(self, values: Tensor) -> None:
        self._cell: Tensor | None = Tensor(values)
        if scopes.blocks:
            scopes.blocks[-1].add(self)

    @property
    def disposed(self) -> bool:
        return self._cell is None

    @property
    def cell(self) -> Tensor:
        if self._cell is None:
            raise MXNetError("This array has been disposed of, by dispose() or at the end of its ResourceScope.")
        return self._cell

    def dispose(self) -> None:
        self._cell = None

    def read(self, window: FlatView) -> Tensor:
        cell, size = self.cell, prod(window.shape)
        if window.shape == cell.shape:
            return cell.detach()
        if size == cell.size:
            return cell.reshape(window.shape)
        index = window.selector(cell.shape)
        run = cell.flatten()[window.start : window.start + size] if index is None else cell[index]
        return run.reshape(window.shape)

    def values(self, window: FlatView) -> Array:
        """`read`, for NumPy. Its own slicing is the quicker by far, which counts for each sample of a data set."""
        if self.cell.device == "cpu" and (whole := self.cell.detach().numpy()).flags.c_contiguous:
            return whole.reshape(-1)[window.start : window.start + prod(window.shape)].reshape(window.shape)
        return self.read(window).numpy()

    def write(self, window: FlatView, values: Tensor) -> None:
        cell, size = self.cell, prod(window.shape)
        if size == cell.size:
            cell.data = values.reshape(cell.shape)
        elif (index := window.selector(cell.shape)) is not None:
            cell[index] = values.reshape(-1, *cell.shape[len(index) :])
        else:
            flat = Tensor(cell.flatten())
            flat[window.start : window.start + size] = values.flatten()
            cell.data = flat.reshape(cell.shape)


scopes = Nesting[WeakSet[Memory]]()
"""For each `ResourceScope`, the memories that it will release."""
