"""Iterators over data that is held in memory."""

import os
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from inspect import signature
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from corundum import ops
from corundum.data.idx import read_idx
from corundum.ir.dtypes import Array
from corundum.ir.errors import FormatError
from corundum.ir.spec import Shape
from corundum.mxnet.base import reading, require
from corundum.mxnet.io.batches import DataBatch, DataDesc, SampleIterator, part_of
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.creation import array


def _named(arrays: Any, name: str) -> list[tuple[str, NDArray]]:
    """One array, a list or a dict of them, under MXNet's names and in its order."""
    if arrays is None:
        return []
    if not isinstance(arrays, Mapping):
        listed = arrays if isinstance(arrays, list) else [arrays]
        arrays = {name if len(listed) == 1 else f"_{position}_{name}": x for position, x in enumerate(listed)}
    return [(key, x if isinstance(x, NDArray) else array(x)) for key, x in sorted(arrays.items())]


class NDArrayIter(SampleIterator):
    """Batches of `data` and `label`, each an array, a list or a dict of them. NumPy's arrays become float32.

    A short last batch is filled up from the start ("pad"), dropped ("discard"), or kept for the next epoch
    ("roll_over"). `shuffle` draws from NumPy's global generator.
    """

    def __init__(
        self,
        data: Any,
        label: Any = None,
        batch_size: int = 1,
        shuffle: bool = False,
        last_batch_handle: str = "pad",
        data_name: str = "data",
        label_name: str = "softmax_label",
        layout: str = "NCHW",
    ) -> None:
        super().__init__(batch_size, last_batch_handle)
        self.data, self.label = _named(data, data_name), _named(label, label_name)
        self.shuffle, self.layout = shuffle, layout
        counts = {name: x.shape[self._axis(x)] for name, x in self.data + self.label}
        if not self.data or len(set(counts.values())) > 1:
            raise ValueError(f"NDArrayIter needs data, and as many samples in each array, not {counts}.")
        self.num_data = counts[self.data[0][0]]
        self.provide_data, self.provide_label = (list(map(self._describe, part)) for part in (self.data, self.label))
        self._order, self._shuffling = np.arange(self.num_data), np.arange(self.num_data)
        self._start = 0
        self.hard_reset()

    def _axis(self, x: NDArray) -> int:
        axis = DataDesc.get_batch_axis(self.layout)
        return axis if 0 <= axis < x.ndim else 0

    def _describe(self, named: tuple[str, NDArray]) -> DataDesc:
        (name, x), axis = named, self._axis(named[1])
        return DataDesc(name, (*x.shape[:axis], self.batch_size, *x.shape[axis + 1 :]), x.dtype, self.layout)

    def reset(self) -> None:
        super().reset()
        if self.shuffle:  # In two steps as in MXNet, so that a script's seed gives the order that it gave there.
            np.random.shuffle(self._shuffling)  # noqa: NPY002
            self._order = self._order[self._shuffling]

    def _epoch(self) -> Iterator[DataBatch]:
        for samples, pad, carried in self._plan(self._order[self._start :]):
            data, label = ([self._take(x, samples) for _, x in part] for part in (self.data, self.label))
            yield DataBatch(data, label, pad or carried)

    def _take(self, x: NDArray, samples: Array) -> NDArray:
        whole = x.tensor.detach()
        return type(x)(ops.take(whole, ops.asarray(samples, device=whole.device), axis=self._axis(x)), x.context)


def _read_rows(path: str | os.PathLike[str], shape: Shape, dtype: Any) -> NDArray:
    with reading(), Path(path).open(encoding="utf-8-sig") as file:
        lines = filter(None, (line.rstrip(", \t\n") for line in file if not line.startswith("# ")))
        try:  # NumPy's own rule for comments would drop a row that starts with a spreadsheet's #DIV/0!.
            rows = np.loadtxt(lines, dtype, comments=None, delimiter=",", quotechar='"', ndmin=2)
        except ValueError as error:
            raise FormatError(f"{path} is not a table of numbers between commas: {error}") from None
        if rows.shape[1] != prod(shape) or not len(rows):
            raise FormatError(f"{path} has {len(rows)} rows of {rows.shape[1]} numbers, but the shape is {shape}.")
    return array(rows.reshape(-1, *shape), dtype=dtype)


class CSVIter(NDArrayIter):
    """Batches of the rows of files of numbers, which are read at once. Without `label_csv` the labels are zeros.

    A short last batch is filled up from the start. With `round_batch` the next epoch goes on from there, as in MXNet.
    `prefetch_buffer` and `ctx` have no effect.
    """

    def __init__(
        self,
        *,
        data_csv: str | os.PathLike[str],
        data_shape: Shape,
        batch_size: int,
        label_csv: str | os.PathLike[str] | None = None,
        label_shape: Shape = (1,),
        round_batch: bool = True,
        dtype: Any = "float32",
        data_name: str = "data",
        label_name: str = "softmax_label",
        prefetch_buffer: int = 4,
        ctx: str = "gpu",
    ) -> None:
        data = _read_rows(data_csv, data_shape, dtype)
        label: Any = np.zeros((len(data), 1)) if label_csv is None else _read_rows(label_csv, label_shape, dtype)
        label = label.reshape(-1) if label.shape[1:] == (1,) else label
        super().__init__(data, label, batch_size, data_name=data_name, label_name=label_name)
        self._round_batch = round_batch

    def reset(self) -> None:
        if self._batches is None:  # As in `ImageRecordIter`.
            self._start = 0
        super().reset()

    def _epoch(self) -> Iterator[DataBatch]:
        for batch in super()._epoch():
            self._start = (batch.pad or 0) % self.num_data if self._round_batch else 0
            yield batch


class MNISTIter(NDArrayIter):
    """Batches of IDX files, with pixels divided by 256. They are shuffled once, and a short last batch is dropped.

    As in MXNet, other arguments are passed over: its own examples give `data_shape` or `input_shape`.
    """

    def __init__(
        self,
        *,
        image: str | os.PathLike[str] = "./train-images-idx3-ubyte",
        label: str | os.PathLike[str] = "./train-labels-idx1-ubyte",
        batch_size: int = 128,
        shuffle: bool = True,
        flat: bool = False,
        seed: int = 0,
        silent: bool = False,
        num_parts: int = 1,
        part_index: int = 0,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = None,
        **others: Any,
    ) -> None:
        for name in others:  # Unlike in MXNet, a misspelt argument does not pass.
            for meant in get_close_matches(name, signature(MNISTIter).parameters, 1, 0.85):
                raise TypeError(f"MNISTIter has no argument {name}. Did you mean {meant}?")
        with reading():
            images, labels = read_idx(Path(image)), read_idx(Path(label))
        require(images.ndim == 3 and labels.shape == images.shape[:1], f"{label} does not label the images of {image}.")
        samples = part_of(len(images), part_index, num_parts)
        samples = np.random.default_rng(seed).permutation(samples) if shuffle else samples
        pixels = images[samples].reshape(len(samples), *([-1] if flat else [1, *images.shape[1:]])) / np.float32(256)
        data, targets = array(pixels, dtype=dtype), array(labels[samples], dtype=dtype)
        super().__init__(data, targets, batch_size, False, "discard", data_name, label_name)
