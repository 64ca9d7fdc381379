"""Samples by their positions."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from corundum.mxnet.base import PathLike, require
from corundum.mxnet.gluon.utils import part_edges
from corundum.mxnet.ndarray import NDArray
from corundum.mxnet.recordio import MXIndexedRecordIO


def _on_first(fn: Callable[[Any], Any], first: Any, *others: Any) -> Any:
    return (fn(first), *others) if others else fn(first)


class Dataset:
    """The base of data sets. A subclass defines `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} defines no __getitem__ method.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} defines no __len__ method.")

    def transform(self, fn: Callable[..., Any], lazy: bool = True) -> "Dataset":
        """`fn(*sample)` of each sample: whenever it is read, or without `lazy` once and for all."""
        changed = _Transformed(self, fn)
        return changed if lazy else SimpleDataset([changed[position] for position in range(len(self))])

    def transform_first(self, fn: Callable[[Any], Any], lazy: bool = True) -> "Dataset":
        """`transform`, of the first part of each sample alone."""
        return self.transform(partial(_on_first, fn), lazy)

    def sample(self, sampler: Iterable[int]) -> "Dataset":
        """The samples at these positions."""
        return SimpleDataset(list(sampler)).transform(self.__getitem__)

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        """The samples for which `fn` is true."""
        return self.sample(position for position in range(len(self)) if fn(self[position]))

    def take(self, count: int | None) -> "Dataset":
        """The first `count` samples."""
        return self.sample(range(len(self))[:count])

    def shard(self, num_shards: int, index: int) -> "Dataset":
        """Number `index` of so many consecutive parts."""
        require(0 <= index < num_shards, f"There is no shard {index} of {num_shards}.")
        return self.sample(range(*part_edges(len(self), num_shards)[index : index + 2]))


class SimpleDataset(Dataset):
    """The items of a list or an array."""

    def __init__(self, data: Any) -> None:
        self._data = data

    def __getitem__(self, idx: int) -> Any:
        return self._data[idx]

    def __len__(self) -> int:
        return len(self._data)


class _Transformed(SimpleDataset):
    def __init__(self, data: Dataset, fn: Callable[..., Any]) -> None:
        super().__init__(data)
        self._fn = fn

    def __getitem__(self, idx: int) -> Any:
        sample = self._data[idx]
        return self._fn(*sample) if isinstance(sample, tuple) else self._fn(sample)


class ArrayDataset(Dataset):
    """A tuple of the items at one position in several arrays, lists or data sets."""

    def __init__(self, *args: Any) -> None:
        lengths = list(map(len, args))
        require(len(set(lengths)) == 1, f"ArrayDataset takes arrays of one length, not of the lengths {lengths}.")
        # The items of a vector are then numbers, and a batch of them is a vector again.
        self._data = [x.asnumpy() if isinstance(x, NDArray) and x.ndim == 1 else x for x in args]

    def __getitem__(self, idx: int) -> Any:
        return tuple(x[idx] for x in self._data) if len(self._data) > 1 else self._data[0][idx]

    def __len__(self) -> int:
        return len(self._data[0])


class RecordFileDataset(Dataset):
    """The records of a `.rec` file, as bytes. Its `.idx` file must lie beside it."""

    def __init__(self, filename: PathLike) -> None:
        self.filename, self.idx_file = filename, Path(filename).with_suffix(".idx")
        self._record = MXIndexedRecordIO(self.idx_file, filename, "r")

    def __getitem__(self, idx: int) -> Any:
        return self._record.read_idx(self._record.keys[idx])

    def __len__(self) -> int:
        return len(self._record.keys)
