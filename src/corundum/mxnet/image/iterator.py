"""Batches of images from records or from files, through a list of augmenters."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from corundum.data.recordio import Labelled, RecordFile, read_index, read_labels, read_paths
from corundum.ir.dtypes import Array
from corundum.ir.spec import Shape
from corundum.mxnet.base import PathLike, reading, require
from corundum.mxnet.image.augmenters import Augmenter, CreateAugmenter
from corundum.mxnet.image.functions import imdecode, imread
from corundum.mxnet.io.batches import DataBatch, DataDesc, SampleIterator, part_of
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.creation import array


class ImageIter(SampleIterator):
    """Batches `[batch, *data_shape]` of images, each of which goes through `aug_list`.

    They come from the records `path_imgrec`, or from the files under `path_root` that a list names: the `.lst` file
    `path_imglist`, or `imglist`, whose rows are labels and then a path. Without `aug_list`, `augmentation` goes to
    `CreateAugmenter`. `shuffle` draws from Python's `random`.

    With Python's and NumPy's seeds it gives the batches that MXNet's gave. It needs no index to shuffle. A subclass may
    override `augmentation_transform`, but there is no `next_sample`.
    """

    def __init__(
        self,
        batch_size: int,
        data_shape: Shape,
        label_width: int = 1,
        path_imgrec: PathLike | None = None,
        path_imglist: PathLike | None = None,
        path_root: PathLike | None = None,
        path_imgidx: PathLike | None = None,
        shuffle: bool = False,
        part_index: int = 0,
        num_parts: int = 1,
        aug_list: Sequence[Augmenter] | None = None,
        imglist: Sequence[Sequence[Any]] | None = None,
        data_name: str = "data",
        label_name: str = "softmax_label",
        *,
        last_batch_handle: str = "pad",
        **augmentation: Any,
    ) -> None:
        super().__init__(batch_size, last_batch_handle)
        require(path_imgrec or path_imglist or imglist, "ImageIter needs path_imgrec, path_imglist or imglist.")
        require(len(data_shape) == 3, f"data_shape must be channels, a height and a width, not {data_shape}.")
        self.data_shape, self.label_width, self.shuffle = tuple(data_shape), label_width, shuffle
        self.auglist = CreateAugmenter(data_shape, **augmentation) if aug_list is None else aug_list
        self.provide_data = [DataDesc(data_name, (batch_size, *data_shape))]
        self.provide_label = [DataDesc(label_name, (batch_size, label_width) if label_width > 1 else (batch_size,))]
        self._root = Path(path_root or "")
        self._labels: dict[int, Any] = {key: row[:-1] for key, row in enumerate(imglist or ())}
        self._paths: dict[int, str] = {key: row[-1] for key, row in enumerate(imglist or ())}
        with reading():
            if path_imglist:
                self._labels, self._paths = read_labels(path_imglist, label_width), read_paths(path_imglist)
            self._file, keys = RecordFile(path_imgrec) if path_imgrec else None, list(self._paths)
            if self._file:
                keys = [offset for _, offset in read_index(path_imgidx)] if path_imgidx else list(self._file.offsets())
        self._order = np.array(keys)[part_of(len(keys) - len(keys) % max(num_parts, 1), part_index, num_parts)]
        self.num_image = len(self._order)
        require(self.num_image, f"There are no images for part {part_index} of {num_parts}.")
        self.hard_reset()

    def reset(self) -> None:
        super().reset()
        if self.shuffle:
            random.shuffle(self._order)  # type: ignore[arg-type]

    def _epoch(self) -> Iterator[DataBatch]:
        for keys, pad, carried in self._plan(self._order):
            images, labels = zip(*map(self._sample, keys.tolist()), strict=True)
            label = array(np.reshape(labels, self.provide_label[0].shape))
            yield DataBatch([array(images)], [label], pad or -carried % self.batch_size)

    def _sample(self, key: int) -> tuple[Array, Array]:
        """The planes and the labels of the record at an offset, or of the listed file with an id."""
        flag = int(self.data_shape[0] != 1)
        if self._file is None:
            where = str(self._root / self._paths[key])
            label, image = self._labels[key], imread(where, flag)
        else:
            where = f"{self._file.path}, the record at offset {key}"
            with reading(f"{where}: "):
                record = Labelled.unpack(self._file.read(key)[0])
                require(not self._labels or record.id in self._labels, f"{where}: its id {record.id} is not listed.")
                label, image = self._labels.get(record.id, record.label), imdecode(record.payload, flag)
        planes = self.augmentation_transform(image).asnumpy().transpose(2, 0, 1)
        require(planes.shape == self.data_shape, f"{where}: the augmenters give {planes.shape}, not {self.data_shape}.")
        require(np.size(label) == self.label_width, f"{where}: it has {np.size(label)} labels, not {self.label_width}.")
        return planes, np.ravel(label)

    def augmentation_transform(self, data: NDArray) -> NDArray:
        for step in self.auglist:
            data = step(data)
        return data
