"""From whatever `fit` is given as data to loaders."""

from collections.abc import Mapping
from numbers import Real
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from corundum.data import DataLoader, Preprocessing, Splits, Subset, TensorDataset, open_data, random_split
from corundum.data.dataset import IterableDataset, has_length
from corundum.data.preprocessing import stored_form
from corundum.storage.checksums import crc32
from corundum.tensor import Tensor

BATCH_SIZE = 64
_CHECKED_SAMPLES = 64


class Loaders(NamedTuple):
    training: DataLoader
    validation: DataLoader | None
    preprocessing: Preprocessing | None
    repeatable: bool
    """Whether a sample is sure to be the same when it is read again. A user's dataset may draw from any generator."""

    @property
    def splits(self) -> dict[str, DataLoader]:
        return {"training": self.training} | ({} if self.validation is None else {"held-out": self.validation})

    @property
    def batches(self) -> int | None:
        """Those of an epoch, unless the data is a stream of unknown length."""
        return len(self.training) if has_length(self.training.dataset) else None

    def description(self) -> dict[str, Any]:
        """What is quick to tell of the data. Every rank must agree on it, and so must a run that resumes."""
        datasets = [loader.dataset for loader in self.splits.values()]
        return {
            "the number of samples": " and ".join(str(len(x)) if has_length(x) else "unknown" for x in datasets),
            "batch_size": self.training.batch_size,
            "drop_last": self.training.drop_last,
            "samples": crc32(piece for each in datasets for piece in _some_samples(each)) if self.repeatable else None,
            # Checkpoints hold the checksum of version 1. What later fields change shows in the samples.
            "preprocessing": self.preprocessing and crc32([stored_form(self.preprocessing, 1).encode()]),
        }


def make_loaders(data: Any, validation: Any, target: str | None, batch_size: int | None, seed: int) -> Loaders:
    share = None
    if isinstance(validation, Real):
        share, validation = float(validation), None
        if not 0 <= share < 1:
            raise ValueError(f"fit: validation is data, or the share of it to hold out, below 1, not {share:g}.")
    if isinstance(data, str | PathLike | Splits) and validation is not None:
        raise TypeError("fit: files bring their own held-out data, so validation can only be a share of them.")
    if isinstance(data, str | PathLike):
        options: dict[str, Any] = {} if share is None else {"validation": share}
        data, share = open_data(data, target=target, **options), None
    elif target is not None:
        raise TypeError("fit: target names a column of a file, so data must be a path.")
    if isinstance(data, Splits | DataLoader | IterableDataset) and share is not None:
        raise TypeError(f"fit cannot hold out a share of a {type(data).__name__}. Split the data before you make it.")
    if isinstance(data, DataLoader) and batch_size is not None:
        raise TypeError("fit: a DataLoader has its own batch size, so leave out batch_size.")

    preprocessing, repeatable = None, _are_arrays(data) and (validation is None or _are_arrays(validation))
    if isinstance(data, Splits):
        preprocessing, repeatable = data.preprocessing, True
        data, validation = data.training, data.validation if len(data.validation) else None
    if share:
        whole = _dataset(data, "data")
        held_out = max(round(len(whole) * share), 1)
        data, validation = random_split(whole, [len(whole) - held_out, held_out], seed=seed)
    training = _loader(
        data, "data", batch_size or BATCH_SIZE, shuffle=not isinstance(data, IterableDataset), join_single=True
    )
    size = BATCH_SIZE if training.batch_sampler is not None else training.batch_size
    return Loaders(
        training, None if validation is None else _loader(validation, "validation", size), preprocessing, repeatable
    )


def _are_arrays(data: Any) -> bool:
    return isinstance(data, tuple | list) and len(data) > 1 and all(hasattr(x, "shape") for x in data)


def _dataset(data: Any, name: str) -> Any:
    if _are_arrays(data):
        return TensorDataset(*(x if isinstance(x, Tensor | np.ndarray) else np.asarray(x) for x in data))
    indexed = hasattr(data, "__len__") and hasattr(data, "__getitem__")
    if not indexed or hasattr(data, "shape") or isinstance(data, str | Mapping):
        raise TypeError(
            f"fit: {name} is a pair of arrays (inputs, targets), a dataset or corundum's DataLoader, "
            f"not a {type(data).__module__.partition('.')[0]}.{type(data).__name__}."
        )
    return data


def _loader(data: Any, name: str, batch_size: int, **options: Any) -> DataLoader:
    dataset = data.dataset if isinstance(data, DataLoader) else _dataset(data, name)
    if has_length(dataset) and not len(dataset):
        raise ValueError(f"fit: {name} has no samples.")
    loader = data if isinstance(data, DataLoader) else DataLoader(dataset, batch_size, num_workers=None, **options)
    if has_length(dataset) and not len(loader):
        raise ValueError(f"fit: {name} has no batches.")
    return loader


def _some_samples(dataset: Any) -> list[bytes]:
    """From all over the dataset, with their augmentation."""
    chosen = np.unique(np.linspace(0, len(dataset) - 1, _CHECKED_SAMPLES).astype(int))
    (batch,) = DataLoader(Subset(dataset, chosen), len(chosen)).batches(0, seed=0)
    return [np.asarray(x).tobytes() for x in batch.data]
