"""Datasets: numbered samples or streams of them, as in PyTorch."""

import math
import operator
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any, Generic, TypeVar

import numpy as np

from corundum.data import seeds
from corundum.ir.dtypes import Array, as_dtype, int64
from corundum.ir.errors import ShapeError
from corundum.tensor import Tensor, asarray

Sample = TypeVar("Sample", covariant=True)


class Dataset(Generic[Sample]):
    """Samples that are numbered from 0. Any class with these two methods serves as well."""

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} needs a __len__ method that gives the number of its samples.")

    def __getitem__(self, index: int) -> Sample:
        raise TypeError(f"{type(self).__name__} needs a __getitem__ method that gives the sample at an index.")


class IterableDataset(Dataset[Sample]):
    """A stream of samples, which each call of `__iter__` begins anew. `__len__` is optional.

    A loader reads it in order and in the calling process. Each rank of a job reads all of it, and keeps its slice.
    Without a length, `fit` changes the learning rate once an epoch. A run that resumes reads past the batches that are
    done, and cannot tell whether the samples have changed.
    """

    def __iter__(self) -> Iterator[Sample]:
        raise TypeError(f"{type(self).__name__} needs an __iter__ method that gives its samples.")

    def __getitem__(self, index: int) -> Sample:
        raise TypeError(f"{type(self).__name__} is an IterableDataset, whose samples have no numbers.")


def has_length(dataset: Any) -> bool:
    return type(dataset).__len__ is not Dataset.__len__


class Gathered(Dataset[tuple[Tensor, ...]]):
    """A dataset that reads a whole batch at once, and that threads may share."""

    slow = False
    """Whether reading waits for a disk or a decoder, outside the GIL, so that threads should run ahead with it."""

    @abstractmethod
    def gather(self, indices: Array, keys: Array | None = None) -> tuple[Array, ...]:
        """Internal: the samples, stacked. Each has 64 random bits in `keys`, or else from Python's `random`."""

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return tuple(asarray(part[0]) for part in self.gather(np.array([range(len(self))[index]])))


class TensorDataset(Gathered):
    """Sample `i` is row `i` of each tensor. NumPy arrays serve too, and are not copied, so memory maps stream."""

    def __init__(self, *tensors: Tensor | Array) -> None:
        if not tensors or not all(isinstance(each, Tensor | np.ndarray) for each in tensors):
            given = ", ".join(type(each).__name__ for each in tensors) or "nothing"
            raise TypeError(f"TensorDataset takes tensors or NumPy arrays, not {given}.")
        if len({each.shape[:1] for each in tensors}) > 1 or not tensors[0].shape:
            shapes = ", ".join(str(list(each.shape)) for each in tensors)
            raise ShapeError(f"TensorDataset needs first axes of one length, but the shapes are {shapes}.")
        for each in tensors:
            as_dtype(each.dtype.newbyteorder("="))
        self.tensors = tensors
        self.slow = any(isinstance(each, np.memmap) for each in tensors)

    def __len__(self) -> int:
        return self.tensors[0].shape[0]

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(each[index] if isinstance(each, Tensor) else asarray(each[index]) for each in self.tensors)

    def gather(self, indices: Array, keys: Array | None = None) -> tuple[Array, ...]:
        return tuple(np.asarray(each)[indices] for each in self.tensors)


class Subset(Dataset[Sample]):
    """The samples of `dataset` at `indices`, in that order."""

    def __init__(self, dataset: Dataset[Sample] | Sequence[Sample], indices: Sequence[int] | Array | Tensor) -> None:
        self.dataset = dataset
        self.indices = as_indices(indices, len(dataset))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Sample:
        return self.dataset[int(self.indices[operator.index(index)])]


def as_indices(indices: Any, count: int) -> Array:
    """Checked positions among `count` samples. Negative ones count from the end."""
    array = np.asarray(indices if isinstance(indices, Tensor | np.ndarray) else list(indices))
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise TypeError(f"Samples are chosen by a sequence of integers, not by {array.dtype}{list(array.shape)}.")
    if (outside := (array < -count) | (array >= count)).any():
        raise IndexError(f"There is no sample {array[outside][0]} in a dataset of {count}.")
    return np.asarray(array.astype(int64) % max(count, 1))


def gathered_source(dataset: Any) -> tuple[Gathered, Array | None] | None:
    """The dataset that can gather the samples of this one, and their indices in it if those differ.

    There is none where a user's `__getitem__` has a say, or where the samples are on a GPU or need gradients.
    """
    method = getattr(type(dataset), "__getitem__", None)
    if method is Subset.__getitem__ and (found := gathered_source(dataset.dataset)):
        source, indices = found
        return source, np.asarray(dataset.indices) if indices is None else indices[dataset.indices]
    if method is TensorDataset.__getitem__:
        plain = all(each.device == "cpu" and not getattr(each, "requires_grad", False) for each in dataset.tensors)
        return (dataset, None) if plain else None
    return (dataset, None) if method is Gathered.__getitem__ else None


def random_split(
    dataset: Dataset[Sample] | Sequence[Sample],
    lengths: Sequence[float],
    generator: np.random.Generator | None = None,
    *,
    seed: int | None = None,
) -> list[Subset[Sample]]:
    """Disjoint subsets of these `lengths`: counts that sum to the dataset's length, or shares that sum to 1."""
    seed, total = seeds.check_seed(seed, generator), len(dataset)
    if min(lengths, default=-1) >= 0 and math.isclose(sum(lengths), 1):
        counts = [math.floor(total * share) for share in lengths]
        for extra in range(total - sum(counts)):
            counts[extra % len(counts)] += 1
    elif all(isinstance(count, Integral) and count >= 0 for count in lengths) and sum(lengths) == total:
        counts = list(map(int, lengths))
    else:
        raise ValueError(f"random_split needs counts that sum to {total}, or shares that sum to 1, not {lengths}.")
    order = seeds.permutation(seeds.draw_seed(generator) if seed is None else seed, total)
    return [Subset(dataset, order[start:end]) for start, end in pairwise(accumulate(counts, initial=0))]
