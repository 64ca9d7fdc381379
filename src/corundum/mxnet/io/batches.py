"""What an iterator gives, how it describes that, and the bases of all iterators."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from corundum.checks import require_choice
from corundum.ir.dtypes import Array
from corundum.ir.spec import Shape
from corundum.mxnet.base import require

_UNDEFINED = "__undefined__"


class _Pair(NamedTuple):
    name: str
    shape: Shape


class DataDesc(_Pair):
    """An input's name and shape, as a pair, with its `dtype` and its `layout`.

    A layout has a letter for each axis: N for the batch, C for channels, H and W for an image, and T for time. None and
    "__undefined__" say nothing.
    """

    dtype: Any
    layout: str | None

    def __new__(cls, name: str, shape: Sequence[int], dtype: Any = np.float32, layout: str | None = "NCHW") -> Self:
        self = super().__new__(cls, name, tuple(shape))
        self.dtype, self.layout = dtype, layout
        return self

    def __repr__(self) -> str:
        return f"DataDesc[{self.name},{self.shape},{self.dtype},{self.layout}]"

    @staticmethod
    def get_batch_axis(layout: str | None) -> int:
        """The axis N: 0 if the layout is undefined, and -1 if it has none."""
        return 0 if layout is None or layout == _UNDEFINED else layout.find("N")

    @staticmethod
    def get_list(shapes: Iterable[tuple[str, Shape]], types: Iterable[tuple[str, Any]] | None) -> list["DataDesc"]:
        """Descriptions from pairs of names and shapes, and perhaps of names and dtypes."""
        dtypes = dict(types or ())
        return [DataDesc(name, shape, np.float32 if types is None else dtypes[name]) for name, shape in shapes]


@dataclass(eq=False)
class DataBatch:
    """Lists of arrays, in the order of `provide_data` and `provide_label`. The last `pad` samples are only filling."""

    data: Any
    label: Any = None
    pad: int | None = None
    index: Any = None
    bucket_key: Any = None
    provide_data: Any = None
    provide_label: Any = None

    def __post_init__(self) -> None:
        for name, arrays in (("data", self.data), ("label", self.label)):
            if not isinstance(arrays, list | tuple | None):
                raise TypeError(f"A batch's {name} is a list of arrays, not a {type(arrays).__name__}.")

    def __str__(self) -> str:
        data, label = ([x.shape for x in arrays] if arrays else None for arrays in (self.data, self.label))
        return f"{type(self).__name__}: data shapes: {data} label shapes: {label}"


class DataIter:
    """The base of iterators. A subclass defines `reset`, and either `next` or `iter_next` and the `get` methods."""

    def __init__(self, batch_size: int = 0) -> None:
        self.batch_size = batch_size

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> DataBatch:
        return self.next()

    def reset(self) -> None:
        """Begin the next epoch."""

    def next(self) -> DataBatch:
        """The next batch, or `StopIteration` at the end of the epoch."""
        if not self.iter_next():
            raise StopIteration
        return DataBatch(self.getdata(), self.getlabel(), self.getpad(), self.getindex())

    def iter_next(self) -> bool:
        """Move to the next batch, and say whether there is one."""
        return False

    def getdata(self) -> Any:
        return None

    def getlabel(self) -> Any:
        return None

    def getpad(self) -> int | None:
        return None

    def getindex(self) -> Any:
        return None


class Epochs(DataIter):
    """An iterator whose subclass yields each epoch's batches from `_epoch`."""

    provide_data: list[DataDesc]
    provide_label: list[DataDesc]
    current_batch: DataBatch

    def __init__(self, batch_size: int) -> None:
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        super().__init__(batch_size)
        self._batches: Iterator[DataBatch] | None = None

    def _epoch(self) -> Iterator[DataBatch]:
        raise NotImplementedError

    def reset(self) -> None:
        self._batches = None

    def next(self) -> DataBatch:
        if self._batches is None:
            self._batches = self._epoch()
        self.current_batch = next(self._batches)
        return self.current_batch

    def iter_next(self) -> bool:
        return next(self, None) is not None

    def getdata(self) -> Any:
        return self.current_batch.data

    def getlabel(self) -> Any:
        return self.current_batch.label

    def getpad(self) -> int | None:
        return self.current_batch.pad

    def getindex(self) -> Any:
        return self.current_batch.index


class SampleIterator(Epochs):
    """An iterator whose short last batch is filled up from the start, dropped, or kept for the next epoch."""

    _order: Array

    def __init__(self, batch_size: int, last_batch_handle: str) -> None:
        super().__init__(batch_size)
        require_choice(type(self).__name__, "last_batch_handle", last_batch_handle, ("pad", "discard", "roll_over"))
        self.last_batch_handle = last_batch_handle

    def hard_reset(self) -> None:
        """As `reset`, and forget the samples that were to roll over."""
        self._left_over = self._order[:0]
        self.reset()

    def _plan(self, order: Array) -> Iterator[tuple[Array, int, int]]:
        """The samples of each batch, how many of them are filling, and how many are from the epoch before."""
        carried, self._left_over = self._left_over, self._order[:0]
        for samples, pad in cut_into_batches(np.concatenate([carried, order]), self.batch_size, self._order):
            if pad and self.last_batch_handle != "pad":
                self._left_over = samples[: self.batch_size - pad if self.last_batch_handle == "roll_over" else 0]
                return
            yield samples, pad, len(carried)
            carried = carried[:0]


def cut_into_batches(order: Array, size: int, filling: Array) -> list[tuple[Array, int]]:
    """The samples of each batch, and how many of them are from `filling`, which completes the last."""
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    return [(np.concatenate([own, np.resize(filling, size - len(own))]), size - len(own)) for own in batches]


def part_of(count: int, index: int, parts: int) -> Array:
    """The samples that one of several workers reads."""
    require(0 <= index < parts, f"part_index must be below num_parts, {parts}, not {index}.")
    return np.arange(count * index // parts, count * (index + 1) // parts)
