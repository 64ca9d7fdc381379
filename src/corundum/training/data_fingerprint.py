"""What a checkpoint records of the data, so that a run with other data cannot resume from it.

Samples are read in an order that depends on their number alone, so any first part of it is spread over the dataset.
"""

import gc
import math
import random
import time
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import islice, zip_longest
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any, TypedDict

import numpy as np

from corundum.data import DataLoader, IterableDataset, TensorDataset, seeds
from corundum.data.dataset import Gathered, gathered_source
from corundum.data.sources.splits import Examples
from corundum.ir.dtypes import Array
from corundum.storage.checksums import crc32
from corundum.storage.streaming import CHUNK_BYTES, row_major_chunks
from corundum.tensor import Tensor

READ_SECONDS = 5.0
"""For each split whose samples come from a disk, a decoder or the user's code. Others are read in full."""
_MIN_SAMPLES = 64
_MAX_SINGLE_SAMPLES = 1 << 20
_BLOCK_SAMPLES = 16
_MAX_TARGET_SIZE = 64
"""Elements. Larger targets, such as masks, cost as much to read as inputs."""
_MAX_SEARCHED_OBJECTS, _MAX_SEARCHED_ITEMS = 1000, 64

_Block = tuple[int, list[bytes | None]]
"""The number of some samples, and the bytes of each of their fields, or None for one that differs between two reads."""


class DataFingerprint(TypedDict):
    count: int
    """Of the samples that were read."""
    fields: list[int | None]
    """The CRC-32 of each input of those samples, and then of their targets. It is None for a random one."""
    targets: int | None
    """Of all the targets, where they are in an array."""
    shuffle: bool


def fingerprint_data(loader: DataLoader, count: int | None = None) -> DataFingerprint:
    """Of `count` samples, or of as many as there is time for."""
    if isinstance(loader.dataset, IterableDataset):  # What is read from a stream may be gone.
        return {"count": 0, "fields": [], "targets": None, "shuffle": False}
    found, order = gathered_source(loader.dataset), seeds.permutation(0, len(loader.dataset))[:count]
    if found:
        source, positions = found
        blocks = _gathered_blocks(source, order if positions is None else positions[order])
    else:
        blocks = _single_blocks(loader, order[:_MAX_SINGLE_SAMPLES] if count is None else order, count is None)
    limited = count is None and (not found or found[0].slow)
    done, deadline = 0, time.perf_counter() + READ_SECONDS if limited else math.inf
    fields: list[int | None] = []
    with closing(blocks):
        for size, block in blocks:
            pairs = zip(fields or [0] * len(block), block, strict=False)
            fields = [None if crc is None or content is None else crc32([content], crc) for crc, content in pairs]
            done += size
            if done >= _MIN_SAMPLES and time.perf_counter() > deadline:
                break
    return {"count": done, "fields": fields, "targets": found and _all_targets(*found), "shuffle": loader.shuffle}


def data_differences(old: DataFingerprint, new: DataFingerprint, split: str) -> list[str]:
    def differ(a: int | None, b: int | None) -> bool:
        return None not in (a, b) and a != b

    fields = list(map(differ, old["fields"], new["fields"]))
    changes = {
        f"the {split} inputs are not the same": any(fields[:-1]) or len(old["fields"]) != len(new["fields"]),
        f"the {split} targets are not the same": any(fields[-1:]) or differ(old["targets"], new["targets"]),
        f"the {split} loader's shuffle was {old['shuffle']}": old["shuffle"] != new["shuffle"],
    }
    return [text for text, changed in changes.items() if changed]


def _gathered_blocks(source: Gathered, indices: Array) -> Generator[_Block, None, None]:
    start, size = 0, 1
    while len(chosen := indices[start : start + size]):
        arrays = source.read(source.rows[chosen]) if isinstance(source, Examples) else source.gather(chosen)
        yield len(chosen), [array.tobytes() for array in arrays]  # Files are read without their augmentation.
        start, size = start + size, max(1, CHUNK_BYTES * len(chosen) // max(1, sum(x.nbytes for x in arrays)))


def _all_targets(source: Gathered, positions: Array | None) -> int | None:
    rows = np.arange(len(source)) if positions is None else positions
    if isinstance(source, Examples):
        targets, rows = getattr(source.read, "targets", None), source.rows[rows]
    else:
        targets = source.tensors[-1] if isinstance(source, TensorDataset) else None
    if targets is None or math.prod(targets.shape[1:]) > _MAX_TARGET_SIZE:
        return None
    return crc32(row_major_chunks(np.asarray(targets)[rows]))


def _single_blocks(loader: DataLoader, indices: Array, may_stop: bool) -> Generator[_Block, None, None]:
    """Read as `loader` reads, with the global generators seeded. Reading twice reveals any other randomness."""
    size = _BLOCK_SAMPLES if loader.batch_sampler is not None else min(_BLOCK_SAMPLES, loader.batch_size)
    reader = DataLoader(
        loader.dataset,
        batch_sampler=(indices[start : start + size].tolist() * 2 for start in range(0, len(indices), size)),
        num_workers=loader.num_workers,
        collate_fn=_block_of,
        worker_init_fn=loader.worker_init_fn,
        multiprocessing_context=loader.multiprocessing_context,
    )
    with _generators_restored(loader.dataset), closing(reader.batches(0, seed=0)) as batches:
        try:
            yield from (batch.data for batch in batches)
        except Exception:  # A sampler may keep clear of such a sample. If it does not, training reports it.
            if not may_stop:
                raise


def _block_of(twice: list[Any]) -> _Block:
    count = len(twice) // 2
    rows = [sample if isinstance(sample, tuple | list) else (sample, None) for sample in twice]
    columns = [list(map(_bytes_of, column)) for column in zip_longest(*rows)]
    return count, [b"".join(column[:count]) if column[:count] == column[count:] else None for column in columns]


def _bytes_of(item: Any) -> bytes:
    """Of its numbers, text and arrays."""
    if isinstance(item, str | bytes):
        return item.encode(errors="replace") if isinstance(item, str) else item
    if isinstance(item, tuple | list | Mapping):
        return b"".join(map(_bytes_of, item.values() if isinstance(item, Mapping) else item))
    if isinstance(item, int | float) or hasattr(item, "__array__") or hasattr(item, "__array_interface__"):
        array = np.asarray(item.detach() if isinstance(item, Tensor) else item)
        return b"" if array.dtype.hasobject else array.tobytes()
    return b""


@contextmanager
def _generators_restored(dataset: Any) -> Iterator[None]:
    """Put back the dataset's own random generators, so that training draws what it would have drawn."""
    found = [x for x in islice(_reachable(dataset), _MAX_SEARCHED_OBJECTS) if type(x) in _GENERATORS]
    states = [_GENERATORS[type(x)][0](x) for x in found]
    try:
        yield
    finally:
        for generator, state in zip(found, states, strict=True):
            _GENERATORS[type(generator)][1](generator, state)


_GENERATORS: dict[type, Any] = {
    random.Random: (random.Random.getstate, random.Random.setstate),
    np.random.RandomState: (lambda x: x.get_state(legacy=False), np.random.RandomState.set_state),
    np.random.Generator: (lambda x: x.bit_generator.state, lambda x, state: setattr(x.bit_generator, "state", state)),
}
"""How to get and to set the state of each kind."""


def _reachable(root: Any) -> Iterator[Any]:
    """Through attributes, small containers, and the variables that functions and methods name. Nearest first."""
    pending, seen = deque([root]), set()
    while pending:
        if id(item := pending.popleft()) in seen or isinstance(item, ModuleType):
            continue
        seen.add(id(item))
        yield item
        if isinstance(item, FunctionType):
            pending += [item.__globals__.get(name) for name in item.__code__.co_names]
            pending += [each for cell in item.__closure__ or () for each in gc.get_referents(cell)]
        elif isinstance(item, MethodType | BuiltinMethodType):
            pending.append(item.__self__)
        elif isinstance(item, list | tuple | dict):
            pending += islice(item.values() if isinstance(item, dict) else item, _MAX_SEARCHED_ITEMS)
        elif isinstance(getattr(item, "__dict__", None), dict):
            pending += [*vars(item).values(), *(getattr(type(item), x, None) for x in ("__getitem__", "__call__"))]
