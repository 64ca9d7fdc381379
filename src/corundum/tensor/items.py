"""A tensor as a container: reading and writing by an index, and iteration over its rows."""

import operator
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from corundum.modes import modes
from corundum.tensor.in_place import write_directly
from corundum.tensor.indexing import is_basic, select
from corundum.tensor.methods import Methods
from corundum.tensor.torch_hints import NoPair, indexes_a_call, unpacks_two
from corundum.tensor.torch_methods import TorchMethods
from corundum.tensor.views import STALE, Origin, as_view, version_of
from corundum.tensor.writes import Writes, links_to_write, store

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor


class Items(Methods, TorchMethods, Writes):
    __slots__ = ()

    def __getitem__(self, index: Any) -> "Tensor":
        if type(index) is int:
            if type(self._origin) is NoPair and index in (0, 1, -1) and indexes_a_call(sys._getframe(1)):
                raise TypeError(self._origin.value)
            shape = (live := self._live())._data.spec.shape
            valid = live._trace is None and shape and -shape[0] <= index < shape[0]
            if valid and (row := live._untaped_part((index, ...))) is not None:
                return as_view(row, live, index)
        return self._indexed(index)

    def _indexed(self, index: Any) -> "Tensor":
        selection = select(live := self._live(), index)
        if selection.arrays:
            return selection.read(live)
        part = live._untaped_part(index) if selection.shape else None
        return as_view(selection.read(live) if part is None else part, live, selection)

    def __setitem__(self, index: Any, values: Any) -> None:
        live = self._live()
        if is_basic(index):
            values = live._tensor(values, live.dtype)
            if write_directly(live, index, values):
                return
        selection, values = select(live, index), live._tensor(values, live.dtype)._on(live.device)
        origin = values._origin
        is_that_part = type(origin) is Origin and origin.base is live._version and not selection.arrays
        if is_that_part and origin.is_current and origin.selection == selection and not origin.untaped:
            links_to_write(live, modes.gradients)
            origin.renew()  # As in `x[i] += v`, where the view's write has arrived already.
        else:
            store(live, selection, values)

    def __iter__(self) -> Iterator["Tensor"]:
        if type(self._origin) is NoPair and unpacks_two(sys._getframe(1)):
            raise TypeError(self._origin.value)
        live = self._live()
        return _rows(live, live._alias(), len(live), Origin(version_of(live), 0))

    def __contains__(self, value: Any) -> bool:
        return bool(operator.eq(*self._pair(value, "`in`")).any())


def _rows(tensor: "Tensor", snapshot: "Tensor", count: int, previous: Origin) -> Iterator["Tensor"]:
    """Once the loop has written to the tensor itself, the rows that follow are those that it began with."""
    for position in range(count):
        if previous.base.problem is None:
            row = tensor[position]
            previous = row._origin
        else:
            row = snapshot[position]
            row._origin = STALE
        yield row
