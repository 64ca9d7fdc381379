"""Batches of images from a RecordIO file, decoded and augmented on threads ahead of their use."""

import os
from collections.abc import Iterator
from contextlib import closing
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from corundum.data.images import read_image
from corundum.data.recordio import Labelled, RecordFile, read_index, read_labels
from corundum.data.workers import run_ahead
from corundum.ir.dtypes import Array, float32
from corundum.ir.errors import FormatError
from corundum.ir.spec import Shape
from corundum.mxnet.base import reading, require
from corundum.mxnet.context import cpu
from corundum.mxnet.files.arrays import StoredArray, read_arrays, write_arrays
from corundum.mxnet.io.augmenter import RecordAugmenter
from corundum.mxnet.io.batches import DataBatch, DataDesc, Epochs, cut_into_batches, part_of
from corundum.mxnet.ndarray.creation import array
from corundum.storage.atomic import write_atomically

_TUNING = frozenset({"verbose", "ctx", "device_id", "shuffle_chunk_size", "shuffle_chunk_seed"})
"""MXNet's arguments for its log, its pinned memory and its partial shuffle. Here the whole file is shuffled."""


class ImageRecordIter(Epochs):
    """Batches `[batch, *data_shape]` of RGB or grey images from `path_imgrec`, with their labels.

    A pixel becomes `(pixel - mean) * scale / std`, unless `dtype` is uint8. `augmentation` takes MXNet's arguments,
    such as `resize`, `rand_crop`, `rand_mirror`, `random_resized_crop`, `max_rotate_angle` and `brightness`. `seed`
    decides the order and the augmentation, however many threads there are.

    A short last batch is filled up from the start. With `round_batch` the next epoch goes on from there, as in MXNet.

    It shuffles the whole file even without an index, ignores EXIF, and refuses an argument that it does not know. Its
    random numbers are not MXNet's.
    """

    def __init__(
        self,
        *,
        path_imgrec: str | os.PathLike[str],
        data_shape: Shape,
        batch_size: int,
        path_imgidx: str | os.PathLike[str] | None = None,
        path_imglist: str | os.PathLike[str] | None = None,
        label_width: int = 1,
        shuffle: bool = False,
        seed: int = 0,
        seed_aug: int | None = None,
        round_batch: bool = True,
        num_parts: int = 1,
        part_index: int = 0,
        preprocess_threads: int = 4,
        prefetch_buffer: int = 4,
        mean_img: str | os.PathLike[str] | None = None,
        mean_r: float = 0,
        mean_g: float = 0,
        mean_b: float = 0,
        std_r: float = 1,
        std_g: float = 1,
        std_b: float = 1,
        scale: float = 1,
        max_random_contrast: float = 0,
        max_random_illumination: float = 0,
        dtype: Any = "float32",
        data_name: str = "data",
        label_name: str = "softmax_label",
        **augmentation: Any,
    ) -> None:
        super().__init__(batch_size)
        shaped = len(data_shape) == 3 and data_shape[0] in (1, 3) and min(data_shape) > 0
        require(shaped, f"data_shape must be 1 or 3 channels, a height and a width, not {data_shape}.")
        require(min(label_width, preprocess_threads) > 0, "label_width and preprocess_threads must be positive.")
        unknown = augmentation.keys() - _TUNING - {field.name for field in fields(RecordAugmenter)[1:]}
        require(not unknown, f"ImageRecordIter has no argument {', '.join(sorted(unknown))}.")
        settings = {name: value for name, value in augmentation.items() if name not in _TUNING}
        self._augment = RecordAugmenter(size=(data_shape[1], data_shape[2]), **settings)
        self._shape, self._dtype, self._label_width = tuple(data_shape), np.dtype(dtype or float32), label_width
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape), self._dtype.type)]
        self.provide_label = [DataDesc(label_name, (batch_size, label_width) if label_width > 1 else (batch_size,))]

        with reading():
            self._file = RecordFile(path_imgrec)
            offsets = sorted(offset for _, offset in read_index(path_imgidx)) if path_imgidx else self._file.offsets()
            self._offsets = np.fromiter(offsets, np.uint64)
            self._labels = read_labels(path_imglist, label_width) if path_imglist else None
        self._offsets = self._offsets[part_of(len(self._offsets), part_index, num_parts)]
        require(len(self._offsets), f"{path_imgrec} has no records for part {part_index} of {num_parts}.")

        self._scale, self._contrast, self._illumination = scale, max_random_contrast, max_random_illumination
        self._mean, self._std = (
            np.array(values[: data_shape[0]], float32).reshape(-1, 1, 1)
            for values in ((mean_r, mean_g, mean_b), (std_r, std_g, std_b))
        )
        if mean_img:
            self._mean = self._mean_image(Path(mean_img))

        self._shuffling = np.random.default_rng(seed) if shuffle else None
        self._seeds = np.random.SeedSequence(seed if seed_aug is None else seed_aug)
        self._round_batch, self._rest = round_batch, self._offsets[:0]
        self._threads, self._depth = preprocess_threads, max(prefetch_buffer, preprocess_threads)

    def _mean_image(self, path: Path) -> Array:
        """The one in the file. As in MXNet, a file that is missing is first made from the records."""
        if not path.exists():
            random = np.random.default_rng(0)
            total = sum(self._sample(offset, random)[1].astype(float) for offset in self._offsets.tolist())
            mean = StoredArray(np.asarray(total / len(self._offsets), float32, order="C"))
            write_atomically(path, write_arrays([mean], ["mean_img"], numpy_shapes=False))
        means = [stored.values for stored in read_arrays(path.read_bytes(), str(path))[0]]
        require([x.shape for x in means] == [self._shape], f"{path} must hold one array of the shape {self._shape}.")
        return means[0]

    def reset(self) -> None:
        if self._batches is None:  # As in MXNet, a second reset in a row, as `score` makes after `fit`, rewinds.
            self._rest = self._rest[:0]
        super().reset()

    def _order(self) -> Array:
        return self._offsets if self._shuffling is None else self._shuffling.permutation(self._offsets)

    def _epoch(self) -> Iterator[DataBatch]:
        order, following, self._rest = self._rest if len(self._rest) else self._order(), self._order(), self._rest[:0]
        plan = cut_into_batches(order, self.batch_size, following)
        tasks = zip((offsets for offsets, _ in plan), self._seeds.spawn(len(plan)), strict=True)
        with closing(run_ahead(lambda task: self._load(*task), tasks, self._threads, self._depth)) as loaded:
            for (_, pad), (pixels, labels, ids) in zip(plan, loaded, strict=True):
                if pad and self._round_batch:
                    self._rest = following[pad:]
                yield DataBatch([array(pixels, cpu(), pixels.dtype)], [array(labels, cpu())], pad, ids)

    def _sample(self, offset: int, random: np.random.Generator) -> tuple[Labelled, Array]:
        """A record with its label for this iterator, and its augmented image as uint8 planes."""
        with reading():
            content, _ = self._file.read(offset)
        with reading(f"{self._file.path}, the record at offset {offset}: "):
            record = Labelled.unpack(content)
            if self._labels is not None:
                if record.id not in self._labels:
                    raise FormatError(f"its id {record.id} is not in path_imglist.")
                record = record._replace(label=np.array(self._labels[record.id]))
            if np.size(record.label) != self._label_width:
                raise FormatError(f"it has {np.size(record.label)} labels, but label_width is {self._label_width}.")
            image = read_image(record.payload, grey=self._shape[0] == 1, upright=False, background=None)
        return record, self._augment(image, random).transpose(2, 0, 1)

    def _load(self, offsets: Array, seed: np.random.SeedSequence) -> tuple[Array, Array, Array]:
        random = np.random.default_rng(seed)
        records, planes = zip(*(self._sample(offset, random) for offset in offsets.tolist()), strict=True)
        pixels = np.array(planes, self._dtype if self._dtype == np.uint8 else float32, order="C")
        if self._dtype != np.uint8:
            contrast, illumination = random.uniform(-1, 1, (2, len(pixels), 1, 1, 1)).astype(float32)
            pixels -= self._mean
            pixels *= (1 + contrast * self._contrast) * self._scale / self._std
            pixels += illumination * self._illumination * self._scale / self._std
        labels = np.array([np.ravel(record.label) for record in records]).reshape(self.provide_label[0].shape)
        return pixels.astype(self._dtype, copy=False), labels, np.array([record.id for record in records], np.uint64)


class ImageRecordUInt8Iter(ImageRecordIter):
    """`ImageRecordIter` with `dtype="uint8"`."""

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments, dtype="uint8")
