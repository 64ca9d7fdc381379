"""Batches of a data set's samples."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from corundum.mxnet import ndarray
from corundum.mxnet.base import require
from corundum.mxnet.gluon.data.sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler
from corundum.mxnet.ndarray import NDArray
from corundum.wording import some_of


def default_batchify_fn(data: Sequence[Any]) -> Any:
    """The samples stacked, in their own dtype. Tuples give a list, with an array for each of their parts."""
    first = data[0]
    if isinstance(first, tuple):
        return [default_batchify_fn(part) for part in zip(*data, strict=True)]
    arrays = list(map(np.asarray, data))
    shapes = dict.fromkeys(str(x.shape) for x in arrays)
    require(len(shapes) == 1, f"Samples of the shapes {some_of(shapes)} make no batch. Resize them to one shape.")
    stacked = np.stack(arrays)
    return ndarray.array(stacked, first.context if isinstance(first, NDArray) else None, stacked.dtype)


class DataLoader:
    """Batches of `dataset`: of `batch_size` samples in the order of `shuffle` or `sampler`, or by `batch_sampler`.

    `batchify_fn` joins a list of samples. They are read in this thread, so the arguments after it have no effect.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = None,
        shuffle: bool = False,
        sampler: Sampler | None = None,
        last_batch: str | None = None,
        batch_sampler: Sampler | None = None,
        batchify_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        pin_device_id: int = 0,
        prefetch: int | None = None,
        thread_pool: bool = False,
        timeout: float = 120,
    ) -> None:
        if batch_sampler is None:
            if batch_size is None or (shuffle and sampler is not None):
                raise ValueError("DataLoader needs a batch_size with either shuffle or a sampler, or a batch_sampler.")
            if sampler is None:
                sampler = RandomSampler(len(dataset)) if shuffle else SequentialSampler(len(dataset))
            batch_sampler = BatchSampler(sampler, batch_size, last_batch or "keep")
        elif shuffle or any(each is not None for each in (batch_size, sampler, last_batch)):
            raise ValueError("A batch_sampler takes the place of batch_size, shuffle, sampler and last_batch.")
        self._dataset, self._batch_sampler = dataset, batch_sampler
        self._batchify_fn = batchify_fn or default_batchify_fn

    def __iter__(self) -> Iterator[Any]:
        return (self._batchify_fn([self._dataset[position] for position in batch]) for batch in self._batch_sampler)

    def __len__(self) -> int:
        return len(self._batch_sampler)
