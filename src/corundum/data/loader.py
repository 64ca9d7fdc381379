"""Batches of a dataset, in an order that a seed and an epoch decide."""

import multiprocessing
import operator
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice, pairwise
from multiprocessing.context import BaseContext
from typing import Any, NamedTuple

import numpy as np

from corundum.backends import backend_for
from corundum.backends.cpu import get_num_threads
from corundum.data import seeds
from corundum.data.collation import default_collate, on_device
from corundum.data.dataset import Gathered, IterableDataset, as_indices, gathered_source
from corundum.data.workers import Processes, run_ahead
from corundum.ir.dtypes import Array
from corundum.tensor import asarray

_MOST_AUTOMATIC_THREADS = 8  # Each holds a few batches, and more would mostly wait for the GIL.
_ORDER, _SAMPLES = range(2)
"""The seeds that are derived from an epoch's."""


class Batch(NamedTuple):
    """One rank's slice of a batch."""

    data: Any
    number: int
    """Its position in the epoch, from 0."""
    count: int  # type: ignore[assignment]
    """The samples in this slice. Where it is 0, `data` holds one or two all the same, which must be given no weight."""
    total: int
    """The samples in all slices."""


class _Task(NamedTuple):
    indices: Array
    seed: int

    def keys(self) -> Array:
        return seeds.keys_of(self.seed, self.indices)


class _SampleReader:
    """Reads a batch sample by sample, through a user's code. Worker processes get a copy."""

    def __init__(self, dataset: Any, collate: Callable[[list[Any]], Any]) -> None:
        self._dataset, self._collate, self._seeder = dataset, collate, seeds.Seeder()

    def __call__(self, task: _Task) -> Any:
        return self._seeder.run(lambda: self._read(task))

    def _read(self, task: _Task) -> Any:
        samples, keys = [], task.keys().tolist()
        for index, key in zip(task.indices.tolist(), keys, strict=True):
            self._seeder.seed(key)
            try:
                samples.append(self._dataset[index])
            except Exception as error:
                error.add_note(f"While reading sample {index} of {type(self._dataset).__name__}.")
                raise
        self._seeder.seed(keys[0] ^ task.seed)
        return self._collate(samples)


class DataLoader:
    """Iterates over `dataset` in batches of tensors, with PyTorch's arguments and these besides:

    With a `seed`, the n-th pass is always the same. Without one, each pass draws its seed from `generator`, or else
    from the stream that `manual_seed` restarts. `num_workers=None` uses threads where they help, and never processes.
    Batches are put on `device`. `join_single` adds a single leftover sample to the batch before, as batch norm needs.

    A `TensorDataset`, a split from `open_data`, and subsets of them give a batch by one gather, unless there is a
    `collate_fn` or a `worker_init_fn`. They use no workers if they are in memory, and otherwise threads. Other datasets
    use processes. A worker's exception is raised in the loop, with the sample's index. Workers end with the loop or
    their parent, and ignore Ctrl-C and SIGTERM so that the parent can save first.

    `random`, `np.random` and `cr.random` are seeded for each sample, once the dataset or `collate_fn` has been seen to
    use them. The batch that first shows this is read twice. A generator that a dataset keeps for itself is not seeded.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool | None = False,
        sampler: Iterable[int] | None = None,
        batch_sampler: Iterable[Sequence[int]] | None = None,
        num_workers: int | None = 0,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        *,
        drop_last: bool = False,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: BaseContext | str | None = None,
        generator: np.random.Generator | None = None,
        prefetch_factor: int = 2,
        persistent_workers: bool = False,
        seed: int | None = None,
        device: str | None = None,
        join_single: bool = False,
    ) -> None:
        if not all(hasattr(dataset, method) for method in ("__len__", "__getitem__")):
            raise TypeError(
                f"A dataset needs __len__ and __getitem__, which {type(dataset).__name__} lacks. "
                "For a stream, subclass corundum's IterableDataset."
            )
        if isinstance(dataset, IterableDataset):
            options = {"shuffle": shuffle, "num_workers": num_workers, "worker_init_fn": worker_init_fn}
            options |= {"sampler": sampler is not None, "batch_sampler": batch_sampler is not None}
            if given := [name for name, value in options.items() if value]:
                raise ValueError(f"An IterableDataset is read in order and in this process, so leave out {given[0]}.")
        if sampler is not None and shuffle:
            raise ValueError("A sampler decides the order, so shuffle cannot be given with it.")
        if batch_sampler is not None and (
            batch_size != 1 or shuffle or sampler is not None or drop_last or join_single
        ):
            raise ValueError("A batch_sampler decides the batches, so no other option about them can be given with it.")
        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size = _at_least(1, batch_size, "batch_size")
        self.shuffle, self.drop_last, self.join_single = bool(shuffle), drop_last, join_single
        self.collate_fn, self.worker_init_fn = collate_fn or default_collate, worker_init_fn
        self.num_workers = None if num_workers is None else _at_least(0, num_workers, "num_workers")
        self.prefetch_factor = _at_least(1, prefetch_factor, "prefetch_factor")
        self.persistent_workers, self.multiprocessing_context = persistent_workers, multiprocessing_context
        self.seed, self.generator = seeds.check_seed(seed, generator), generator
        self.device = None if device is None else backend_for(device).device
        self._passes = 0
        self._reader = _SampleReader(dataset, self.collate_fn)
        self._resting: Processes | None = None

    def __len__(self) -> int:
        """The number of batches in an epoch."""
        if self.batch_sampler is not None:
            return len(self.batch_sampler)  # type: ignore[arg-type]
        return len(self._starts(len(self.dataset if self.sampler is None else self.sampler)))  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Any]:
        self._passes += 1
        return (batch.data for batch in self.batches(self._passes - 1))

    def batches(
        self, epoch: int, *, start: int = 0, rank: int = 0, ranks: int = 1, seed: int | None = None
    ) -> Generator[Batch, None, None]:
        """The batches of an epoch from number `start` on, or of each the slice that falls to one of `ranks` processes.

        Nothing else is read. `seed` serves where the loader has none of its own.

        The slices add up to the same batches for any number of ranks. A short last batch goes to fewer ranks if that
        spares each a single sample.
        """
        if not 0 <= rank < ranks:
            raise ValueError(f"There is no rank {rank} among {ranks}.")
        seed = seed if self.seed is None else self.seed
        epoch_seed = seeds.derive(seeds.draw_seed(self.generator) if seed is None else seed, epoch)
        start, sample_seed = _at_least(0, start, "start"), seeds.derive(epoch_seed, _SAMPLES)
        if isinstance(self.dataset, IterableDataset):
            return seeds.seeded(self._streamed(start, rank, ranks), sample_seed)
        return self._batches(self._plan(seeds.derive(epoch_seed, _ORDER)), sample_seed, start, rank, ranks)

    def _streamed(self, start: int, rank: int, ranks: int) -> Iterator[Batch]:
        stream, size, number = iter(self.dataset), self.batch_size, 0
        ahead = 2 if self.join_single and size > 1 and not self.drop_last else 0  # To see a single leftover coming.
        waiting: list[Any] = []
        while waiting := waiting + list(islice(stream, size + ahead - len(waiting))):
            cut = size if len(waiting) == size + ahead else len(waiting)
            samples, waiting = waiting[:cut], waiting[cut:]
            if self.drop_last and len(samples) < size:
                return
            least = _least_share(size, ranks)
            own = samples[_share(len(samples), least, rank, ranks)]
            data = self.collate_fn(own or samples[:least])  # Also before `start`, as it may draw random numbers.
            if number >= start:
                yield Batch(on_device(data, self.device) if self.device else data, number, len(own), len(samples))
            number += 1

    def _batches(self, plan: list[Array], seed: int, start: int, rank: int, ranks: int) -> Generator[Batch, None, None]:
        least = _least_share(len(plan[0]) if plan else 0, ranks)

        def share(indices: Array) -> Array:
            return indices[_share(len(indices), least, rank, ranks)]

        tasks = (_Task(own if len(own := share(indices)) else indices[:least], seed) for indices in plan[start:])
        with closing(self._read(tasks)) as results:
            for number, data in enumerate(results, start):
                placed = on_device(data, self.device) if self.device else data
                yield Batch(placed, number, len(share(plan[number])), len(plan[number]))

    def _starts(self, count: int) -> range:
        if self.drop_last:
            return range(0, count - self.batch_size + 1, self.batch_size)
        return range(0, count - (self.join_single and min(count, self.batch_size) > 1), self.batch_size)

    def _plan(self, seed: int) -> list[Array]:
        """The indices of each batch."""
        count = len(self.dataset)
        if self.batch_sampler is not None:
            return [indices for chosen in self.batch_sampler if len(indices := as_indices(chosen, count))]
        if self.sampler is not None:
            order = as_indices(self.sampler, count)
        else:
            order = seeds.permutation(seed, count) if self.shuffle else np.arange(count)
        starts = self._starts(len(order))
        end = len(starts) * self.batch_size if self.drop_last else len(order)
        return [order[first:last] for first, last in pairwise([*starts, end])]

    def _read(self, tasks: Iterator[_Task]) -> Generator[Any, None, None]:
        plain = self.collate_fn is default_collate and not self.worker_init_fn
        if found := plain and gathered_source(self.dataset):
            yield from self._gather(tasks, *found)
        elif self.num_workers:
            yield from self._read_in_processes(tasks, self.num_workers)
        else:
            yield from map(self._reader, tasks)

    def _gather(self, tasks: Iterator[_Task], source: Gathered, positions: Array | None) -> Generator[Any, None, None]:
        def gather(task: _Task) -> tuple[Any, ...]:
            indices = task.indices if positions is None else positions[task.indices]
            return tuple(map(asarray, source.gather(indices, task.keys())))

        threads = min(get_num_threads(), _MOST_AUTOMATIC_THREADS) if self.num_workers is None else self.num_workers
        if threads and source.slow:
            yield from run_ahead(gather, tasks, threads, threads * self.prefetch_factor)
        else:  # Gathering from memory takes less time than handing the batch over would.
            yield from map(gather, tasks)

    def _read_in_processes(self, tasks: Iterator[_Task], count: int) -> Generator[Any, None, None]:
        context = self.multiprocessing_context
        context = context if isinstance(context, BaseContext) else multiprocessing.get_context(context)
        processes, self._resting = self._resting or Processes(self._reader, count, context, self.worker_init_fn), None
        try:
            yield from run_ahead(processes, tasks, count, count * self.prefetch_factor)
            if self.persistent_workers:
                self._resting = processes
        finally:
            if self._resting is not processes:
                processes.close()


def _least_share(batch_size: int, ranks: int) -> int:
    """A short batch goes to fewer ranks, where that spares them a single sample, which batch norm may refuse."""
    return 2 if batch_size >= 2 * ranks else 1


def _share(count: int, least: int, rank: int, ranks: int) -> slice:
    parts = min(ranks, max(count // least, 1))
    return slice(-(-count * rank // parts), -(-count * (rank + 1) // parts))


def _at_least(least: int, number: int, name: str) -> int:
    if not hasattr(number, "__index__") or number < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {number!r}.")
    return operator.index(number)
