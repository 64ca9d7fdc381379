"""A tensor as a container: reading and writing by an index, and iteration over its rows."""

import operator
import sys
from collections.abc import Iterator
from sys import getrefcount
from typing import TYPE_CHECKING, Any

from corundum.modes import modes
from corundum.primitives.shape.views import Slice
from corundum.tensor.base import Origin, TensorBase
from corundum.tensor.indexing import select
from corundum.tensor.methods import Methods
from corundum.tensor.torch_hints import unpacks_two
from corundum.tensor.writes import TEMPORARY_IN_GETITEM, TEMPORARY_IN_SETITEM, Writes, lost_write, write_target
from corundum.torch_names import NO_PAIR

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor


class Items(Methods, Writes):
    __slots__ = ()

    def __getitem__(self, index: Any) -> "Tensor":
        if self._origin is Origin.PAIR and getrefcount(self) == TEMPORARY_IN_GETITEM and _is_half(index):
            raise TypeError(NO_PAIR)
        live = self._live()
        result = live._untaped_row(index) if type(index) is int else None
        if result is None:
            result = select(live, index).read(live)
        result._origin = self._origin_of_views()
        return result

    def _origin_of_views(self) -> Origin:
        raise AssertionError("a subclass knows parameters")

    def __setitem__(self, index: Any, values: Any) -> None:
        if getrefcount(self) == TEMPORARY_IN_SETITEM and not isinstance(self._origin, TensorBase):
            raise lost_write("x[0][1] = v", "x[0, 1] = v")
        live = self._live()
        target = write_target(live)
        selection, values = select(target, index), target._tensor(values, target.dtype)._on(target.device)
        taped = target is live and modes.gradients and (live._requires_grad or values.requires_grad)
        holders = 1 + (target is not live and live._data is target._data)
        owned = modes.trace is None and getrefcount(target._data) == holders + 1 and target._data.exclusive()
        if owned and not taped and not selection.arrays and values is not live and target.device == "cpu":
            target._data.assign(Slice(selection.ranges).slices, selection.fitted(values)._live()._data)
            live._data = target._data
        else:
            self._update(lambda old: selection.written(old, values))

    def __iter__(self) -> Iterator["Tensor"]:
        if self._origin is Origin.PAIR and unpacks_two(sys._getframe(1)):
            raise TypeError(NO_PAIR)
        return map(self._alias()._row, range(len(self)))

    def _row(self, position: int) -> "Tensor":
        row = self[position]
        row._origin = Origin.ROW
        return row

    def __contains__(self, value: Any) -> bool:
        return bool(operator.eq(*self._pair(value, "`in`")).any())


def _is_half(index: Any) -> bool:
    return type(index) is int and index in (0, 1)
