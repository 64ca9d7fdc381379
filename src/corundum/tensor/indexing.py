"""NumPy's indexing, as a slice and one gather, or as one update."""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from corundum.ir.dtypes import INTEGER, bool_, int64, uint8
from corundum.ir.errors import ShapeError
from corundum.ir.spec import Shape, Spec, broadcast, inverse_order
from corundum.ir.symbolic import as_size, is_whole, length_of, provably_equal, sliced, span, strided_range
from corundum.modes import modes
from corundum.primitives.elementwise.arithmetic import Where
from corundum.primitives.shape.indexing import CheckIndices, IndexGet, IndexPut, Take
from corundum.primitives.shape.views import Reshape, Slice, Transpose, UpdateSlice

if TYPE_CHECKING:
    from corundum.tensor.tensor import Tensor

_ENDS = frozenset([int, type(None)])


class Selection(NamedTuple):
    """An index, resolved against a shape."""

    ranges: tuple[range, ...]
    """The slice, as a range per axis of the tensor."""
    shape: Shape
    """The slice with new axes added, and those of integers dropped."""
    arrays: dict[int, "Tensor"]
    """The integer arrays and masks, by the first axis of `shape` that each applies to."""
    destination: int
    """Where in the result the axes go that the arrays broadcast to."""
    axes: tuple[int, ...] = ()
    """The axes of the tensor that the arrays index."""
    new_axes: tuple[int, ...] = ()
    """The axes of `shape` that masks with no axes have added."""

    def sliced(self, x: "Tensor") -> "Tensor":
        part = x if self._is_whole(x) else Slice(self.ranges)(x)
        return part if part is not x and provably_equal(part.shape, self.shape) else part.reshape(self.shape)

    def read(self, x: "Tensor") -> "Tensor":
        if not self.arrays:
            return self.sliced(x)
        gather = _Gather(self)
        if self.axes == tuple(range(len(self.axes))):  # Rows of a matrix: what follows can fuse with that gather.
            part = x if self._is_whole(x) else Slice(self.ranges)(x)
            rows = Take()(gather.as_matrix(_reshaped(part, self.shape)), gather.row_numbers())
        else:
            primitive = IndexGet(self.ranges, self.axes)
            rows = _transposed(primitive(x, *gather.positions()), primitive.order)
        return _transposed(_reshaped(rows, gather.picked + gather.rest), gather.result_order)

    def fitted(self, values: "Tensor") -> "Tensor":
        """`values` for the whole slice, with an axis for each of the tensor's."""
        return _fit(values, self.shape).reshape([length_of(positions) for positions in self.ranges])

    def written(self, x: "Tensor", values: "Tensor") -> "Tensor":
        """`x` with `values` in the selected places."""
        if self.puts(values):
            primitive, operands = self.as_put(values)
            return primitive(x, *operands)
        if self.arrays:
            values = self._masked(self.sliced(x), values)
        return self.fitted(values) if self._is_whole(x) else UpdateSlice(self.ranges)(x, self.fitted(values))

    def added(self, x: "Tensor", values: "Tensor") -> "Tensor":
        """`x` with `values` added to the selected places, as often as each is selected."""
        if self.puts(values):
            primitive, operands = self.as_put(values, add=True)
            return primitive(x, *operands)
        part = self.sliced(x)
        total = self._masked(part, values, add=True) if self.arrays else part + _fit(values, self.shape)
        return self._replace(arrays={}, axes=()).written(x, total)

    def inside(self, outer: "Selection", shape: Shape) -> "Selection | None":
        """This selection of the view that `outer` takes of a tensor of `shape`, as one of that tensor itself.

        None if an array would index only a part of an axis there.
        """
        if not prod(outer.shape):
            return None
        ranges, axes, unmatched = list(outer.ranges), [], iter(range(len(shape)))
        for own, (length, part) in enumerate(zip(outer.shape, self.ranges, strict=True)):
            if length == 1 and part and own not in self.axes:
                continue
            # Axes of length one come and go, and the others keep their order.
            axis = next((i for i in unmatched if length_of(ranges[i]) > 1 or shape[i] == length == 1), None)
            if (
                axis is None
                or length_of(ranges[axis]) != length
                or (own in self.axes and ranges[axis] != span(shape[axis]))
            ):
                return None
            ranges[axis] = strided_range(
                ranges[axis].start + part.start * ranges[axis].step, length_of(part), ranges[axis].step * part.step
            )
            axes += [axis] * (own in self.axes)
        return self._replace(ranges=tuple(ranges), axes=tuple(axes))

    def puts(self, values: "Tensor") -> bool:
        """Whether writing `values` is an `IndexPut` on the tensor."""
        return bool(self.axes) and not self._is_choice(values)

    def as_put(self, values: "Tensor", *, add: bool = False) -> tuple[IndexPut, list["Tensor"]]:
        """The primitive, and its operands after the tensor."""
        gather = _Gather(self)
        gathered, count = gather.picked + gather.rest, prod(gather.picked)
        values = _fit(values, tuple(gathered[axis] for axis in gather.result_order))
        primitive = IndexPut(self.ranges, self.axes, add)
        values = values.transpose(inverse_order(gather.result_order))
        values = values.reshape(count, *(length_of(self.ranges[axis]) for axis in primitive.others))
        return primitive, [values.transpose(inverse_order(primitive.order)), *gather.positions()]

    def _is_choice(self, values: "Tensor") -> bool:
        """Whether one number goes where one mask is true. That needs no count of the mask, so it traces."""
        mask, *others = self.arrays.values()
        return mask.dtype == bool_ and bool(mask.size) and not others and values.size == 1

    def _masked(self, part: "Tensor", values: "Tensor", *, add: bool = False) -> "Tensor":
        """The slice after a write that is a choice, or whose only arrays are masks with no axes."""
        if not self._is_choice(values):
            whole = self._replace(ranges=tuple(map(span, self.shape)), axes=tuple(self.arrays), new_axes=())
            return whole.added(part, values) if add else whole.written(part, values)
        ((axis, mask),) = self.arrays.items()
        aligned = mask.reshape(mask.shape + (1,) * (part.ndim - axis - mask.ndim))
        return Where()(aligned, part + values.reshape(()) if add else values.reshape(()), part)

    def _is_whole(self, x: "Tensor") -> bool:
        return all(map(is_whole, self.ranges, x.shape))


class _Gather:
    """A selection's arrays, as positions among the rows of a matrix whose columns are the other axes."""

    def __init__(self, selection: Selection) -> None:
        shape, by_axis = selection.shape, {}
        for axis, array in selection.arrays.items():
            if array.dtype == bool_:
                found = np.nonzero(array._values("Selecting by a mask, whose result's shape depends on it,"))
                by_axis.update({axis + i: array._tensor(positions) for i, positions in enumerate(found)})
            else:
                by_axis[axis] = CheckIndices(shape[axis])(array)
        if (picked := broadcast(*(positions.shape for positions in by_axis.values()))) is None:
            shapes = " and ".join(str(positions.shape) for positions in by_axis.values())
            raise IndexError(f"Index arrays of the shapes {shapes} do not broadcast.")
        self.selection, self.by_axis, self.picked = selection, by_axis, picked
        others = [axis for axis in range(len(shape)) if axis not in by_axis]
        self.order = [*by_axis, *others]
        self.rest = tuple(shape[axis] for axis in others)
        self.row_count = prod(shape[axis] for axis in by_axis)
        count, before = len(self.picked), selection.destination
        self.result_order = [*range(count, count + before), *range(count), *range(count + before, count + len(others))]

    def row_numbers(self) -> "Tensor":
        (_, flat), *later = self.by_axis.items()
        for axis, positions in later:
            flat = flat * self.selection.shape[axis] + positions
        return _reshaped(flat, (prod(flat.shape),))

    def positions(self) -> list["Tensor"]:
        """A vector for each of the selection's `axes`."""
        own = (each for axis, each in self.by_axis.items() if axis not in self.selection.new_axes)
        return [each._broadcast(self.picked).flatten() for each in own]

    def as_matrix(self, part: "Tensor") -> "Tensor":
        return _reshaped(_transposed(part, self.order), (self.row_count, prod(self.rest)))


def _reshaped(x: "Tensor", shape: Shape) -> "Tensor":
    """This and `_transposed` are for steps that nobody sees, which need no tensor of their own and no link."""
    return x if provably_equal(shape, x.shape) else Reshape(shape)(x)


def _transposed(x: "Tensor", order: Sequence[int]) -> "Tensor":
    return x if list(order) == sorted(order) else Transpose(tuple(order))(x)


def select(x: "Tensor", index: Any) -> Selection:
    """Resolve `index`. Only positions in arrays are left to be checked when they are used."""
    items = index if isinstance(index, tuple) else (index,)
    if modes.trace is None and (key := _basic_key(items)) is not None:
        return _basic_selection(x.spec, key)
    return _resolved(x.spec, [_item(x, item) for item in items])


def is_basic(index: Any) -> bool:
    """Whether eager code may hand this index to NumPy as it is, for a view."""
    items = index if type(index) is tuple else (index,)
    return modes.trace is None and (type(index) is int or _basic_key(items) is not None)


def _basic_key(items: tuple[Any, ...]) -> tuple[Any, ...] | None:
    """The index with a tuple for each slice, which can be hashed. None unless all its numbers are plain integers."""
    key = []
    for item in items:
        if type(item) is slice:
            key.append(ends := (item.start, item.stop, item.step))
            if not _ENDS.issuperset(map(type, ends)):
                return None
        elif type(item) in _ENDS or item is ...:
            key.append(item)
        else:
            return None
    return tuple(key)


@lru_cache(1024)
def _basic_selection(spec: Spec, key: tuple[Any, ...]) -> Selection:
    return _resolved(spec, [slice(*item) if type(item) is tuple else item for item in key])


def _resolved(spec: Spec, items: list[Any]) -> Selection:
    lengths, spare = spec.shape, spec.ndim - sum(map(_axes_taken, items))
    ellipses = sum(item is ... for item in items)
    if spare < 0 or ellipses > 1:
        raise IndexError(f"{spec} was given {'too many indices' if spare < 0 else 'more than one ellipsis'}.")
    ranges: list[range] = []
    shape: list[int] = []
    arrays: dict[int, Tensor] = {}
    axes: list[int] = []
    new_axes: list[int] = []
    advanced: list[tuple[int, int]] = []  # The places of arrays and integers, in the index and in `shape`.
    for place, item in enumerate(items if ellipses else [*items, ...]):
        axis = len(ranges)
        if item is None:
            shape.append(1)
        elif isinstance(item, slice):
            ranges.append(sliced(lengths[axis], item))
            shape.append(length_of(ranges[-1]))
        elif isinstance(item, int):
            if not -lengths[axis] <= item < lengths[axis]:
                raise IndexError(f"Index {item} is out of range for axis {axis} of {spec}.")
            ranges.append(strided_range(item if item >= 0 else item + lengths[axis], 1))
            advanced.append((place, len(shape)))
        else:
            covered = lengths[axis : axis + (spare if item is ... else _axes_taken(item))]
            ranges.extend(map(span, covered))
            if item is not ...:
                if item.dtype == uint8 and item.ndim and item.shape == lengths[axis : axis + item.ndim]:
                    raise IndexError(
                        f"The index {item.spec} is a mask in PyTorch, and positions in NumPy. Say which with "
                        "astype(cr.bool) or astype(cr.int64)."
                    )
                if item.dtype == bool_ and any(n and n != m for n, m in zip(item.shape, covered, strict=True)):
                    raise IndexError(f"The mask {item.spec} does not match {spec} from axis {axis} on.")
                axes.extend(range(axis, len(ranges)))
                new_axes += [] if covered else [len(shape)]
                covered = covered or (1,)  # A mask with no axes keeps or drops a new one.
                arrays[len(shape)] = item.reshape(1) if item.dtype == bool_ and not item.ndim else item
                advanced.append((place, len(shape)))
            shape.extend(covered)
    together = bool(advanced) and advanced[-1][0] - advanced[0][0] == len(advanced) - 1
    return Selection(
        tuple(ranges), tuple(shape), arrays, advanced[0][1] if together else 0, tuple(axes), tuple(new_axes)
    )


def _item(x: "Tensor", item: Any) -> Any:
    """One part of an index, as None, an ellipsis, a slice, an int, or a tensor of integers or bools."""
    if item is None or item is ... or type(item) in (int, slice):
        return item
    if isinstance(item, (int, np.integer)) and not isinstance(item, bool):
        return as_size(item)
    array = x._adopt(item)
    if array is not None and array.device == "cpu":  # As in PyTorch, such an index serves on any device.
        array = array._on(x.device)
    if array is None and isinstance(item, list | tuple | range | bool | np.bool_):
        array = x._tensor(item)
        array = array if array.size else array.astype(int64)
    if array is None or (array.dtype != bool_ and array.dtype not in INTEGER):
        found = type(item).__name__ if array is None else array.spec
        raise IndexError(f"An index holds integers, slices, None, an ellipsis and integer or bool arrays, not {found}.")
    return array


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return 1 if isinstance(item, (int, slice)) or item.dtype != bool_ else int(item.ndim)


def _fit(values: "Tensor", shape: Shape) -> "Tensor":
    extra = max(values.ndim - len(shape), 0)
    padded = (1,) * extra + shape
    if any(given not in (1, wanted) for given, wanted in zip(values.shape[::-1], padded[::-1], strict=False)):
        raise ShapeError(f"Writing {values.spec} to a selection of the shape {shape}: it does not broadcast to that.")
    return (values.reshape(values.shape[extra:]) if extra else values)._broadcast(shape)
