"""The orders in which a loader takes samples."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from corundum.checks import count, require_choice


class Sampler:
    """An order of positions. A subclass defines `__iter__` and `__len__`."""

    def __iter__(self) -> Iterator[Any]:
        raise NotImplementedError(f"{type(self).__name__} defines no __iter__ method.")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} defines no __len__ method.")


class SequentialSampler(Sampler):
    """`length` positions in order, from `start`."""

    def __init__(self, length: int, start: int = 0) -> None:
        self._positions = range(start, start + length)

    def __iter__(self) -> Iterator[int]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


class RandomSampler(Sampler):
    """The positions below `length`, in a new order each time. It draws from NumPy's global generator."""

    def __init__(self, length: int) -> None:
        self._length = length

    def __iter__(self) -> Iterator[int]:
        return map(int, np.random.permutation(self._length))  # noqa: NPY002

    def __len__(self) -> int:
        return self._length


class BatchSampler(Sampler):
    """Lists of `batch_size` positions. `last_batch` is what to do with a short one: "keep", "discard" or "rollover"."""

    def __init__(self, sampler: Sampler, batch_size: int, last_batch: str = "keep") -> None:
        require_choice("BatchSampler", "last_batch", last_batch, ("keep", "discard", "rollover"))
        self._sampler, self._last_batch = sampler, last_batch
        self._batch_size = count("BatchSampler", "batch_size", batch_size)
        self._carried: list[int] = []

    def __iter__(self) -> Iterator[list[int]]:
        batch, self._carried = self._carried, []
        for position in self._sampler:
            batch.append(position)
            if len(batch) == self._batch_size:
                yield batch
                batch = []
        if self._last_batch == "rollover":
            self._carried = batch
        elif self._last_batch == "keep" and batch:
            yield batch

    def __len__(self) -> int:
        whole, rest = divmod(len(self._carried) + len(self._sampler), self._batch_size)
        return whole + bool(rest and self._last_batch == "keep")
