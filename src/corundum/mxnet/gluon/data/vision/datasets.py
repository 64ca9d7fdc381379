"""Pairs of an image, `[height, width, channels]` of uint8, and its label. `transform(image, label)` may change them."""

import warnings
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from corundum.data import fashion_mnist
from corundum.data.idx import parse_idx, read_idx
from corundum.ir.dtypes import Array
from corundum.mxnet import image, ndarray, recordio
from corundum.mxnet.base import MXNetFormatError, PathLike, data_dir, reading, require
from corundum.mxnet.files.checkpoints import MissingFileError
from corundum.mxnet.gluon.data.dataset import Dataset, RecordFileDataset

Transform = Callable[[Any, Any], Any] | None
_SUFFIXES = (".jpg", ".jpeg", ".png")


def _pair(transform: Transform, picture: Any, label: Any) -> Any:
    return (picture, label) if transform is None else transform(picture, label)


class _Published(Dataset):
    _folder: ClassVar[str]
    """Where MXNet kept its download."""

    def __init__(self, root: PathLike | None = None, train: bool = True, transform: Transform = None) -> None:
        self._root, self._transform = Path(root or Path(data_dir(), "datasets", self._folder)).expanduser(), transform
        images, labels = self._read(train)
        self._data, self._label = ndarray.from_numpy(images), labels.astype(np.int32)

    def _read(self, train: bool) -> tuple[Array, Array]:
        raise AssertionError("a subclass reads its files")

    def _find(self, name: str) -> Path | None:
        """The file, which may have been unpacked, or lie in the folder that its archive had."""
        places = (
            self._root.glob(f"{depth}{each}") for depth in ("", "*/") for each in (name, name.removesuffix(".gz"))
        )
        return next((path for found in places for path in sorted(found) if path.is_file()), None)

    def _require(self, name: str) -> Path:
        if (path := self._find(name)) is None:
            raise MissingFileError(
                f"{self._root} has no {name}, and corundum does not download {type(self).__name__}. Put its files "
                "there, or give their folder as root."
            )
        return path

    def __getitem__(self, idx: int) -> Any:
        return _pair(self._transform, self._data[idx], self._label[idx])

    def __len__(self) -> int:
        return len(self._label)


class MNIST(_Published):
    """The digits in the four IDX files in `root`, by default `~/.mxnet/datasets/mnist`. They are not downloaded."""

    _folder = "mnist"

    def _array(self, name: str) -> Array:
        path = self._require(name)
        with reading():
            return read_idx(path)

    def _read(self, train: bool) -> tuple[Array, Array]:
        part = "train" if train else "t10k"
        images, labels = self._array(f"{part}-images-idx3-ubyte.gz"), self._array(f"{part}-labels-idx1-ubyte.gz")
        require(images.ndim == 3 and labels.shape == images.shape[:1], f"The labels in {self._root} fit no images.")
        return images[..., None], labels


class FashionMNIST(MNIST):
    """Zalando's clothes, as `MNIST`. Files that `root` lacks come from corundum's cache, or are downloaded into it."""

    _folder = "fashion-mnist"

    def _array(self, name: str) -> Array:
        return super()._array(name) if self._find(name) else parse_idx(BytesIO(fashion_mnist.obtain(name)), name)


class CIFAR10(_Published):
    """CIFAR-10's binary version, unpacked in `root`, by default `~/.mxnet/datasets/cifar10`. It is not downloaded."""

    _folder = "cifar10"

    def _rows(self, name: str, labels: int) -> Array:
        content, length = np.fromfile(path := self._require(name), np.uint8), labels + 3 * 32 * 32
        if not content.size or content.size % length:
            raise MXNetFormatError(f"{path} has {content.size:,} bytes, which are not images of {length:,} each.")
        return content.reshape(-1, length)

    def _read(self, train: bool) -> tuple[Array, Array]:
        names = [f"data_batch_{number}.bin" for number in range(1, 6)] if train else ["test_batch.bin"]
        rows = np.concatenate([self._rows(name, 1) for name in names])
        return rows[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, 0]


class CIFAR100(CIFAR10):
    """As `CIFAR10`, with 20 classes, or with `fine_label` 100."""

    _folder = "cifar100"

    def __init__(
        self, root: PathLike | None = None, fine_label: bool = False, train: bool = True, transform: Transform = None
    ) -> None:
        self._fine_label = fine_label
        super().__init__(root, train, transform)

    def _read(self, train: bool) -> tuple[Array, Array]:
        rows = self._rows("train.bin" if train else "test.bin", 2)
        return rows[:, 2:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), rows[:, int(self._fine_label)]


class ImageRecordDataset(RecordFileDataset):
    """The images that `im2rec` packed: in colour, or with `flag=0` grey."""

    def __init__(self, filename: PathLike, flag: int = 1, transform: Transform = None) -> None:
        super().__init__(filename)
        self._flag, self._transform = flag, transform

    def __getitem__(self, idx: int) -> Any:
        header, content = recordio.unpack(super().__getitem__(idx))
        return _pair(self._transform, image.imdecode(content, self._flag), header.label)


class ImageFolderDataset(Dataset):
    """The JPEG and PNG files in a subfolder for each class. `synsets` names the classes, and `items` the files."""

    def __init__(self, root: PathLike, flag: int = 1, transform: Transform = None) -> None:
        self._flag, self._transform = flag, transform
        # As in MXNet every folder counts, even a hidden one, so that a trained model's classes keep their numbers.
        self.synsets = sorted(path.name for path in Path(root).expanduser().iterdir() if path.is_dir())
        self.items: list[tuple[str, int]] = []
        for label, name in enumerate(self.synsets):
            for path in sorted(Path(root, name).expanduser().iterdir(), key=str):
                if path.suffix.lower() in _SUFFIXES and not path.name.startswith("._"):
                    self.items.append((str(path), label))
                else:
                    warnings.warn(f"{path} is left out, as it is no JPEG or PNG file.", stacklevel=2)

    def __getitem__(self, idx: int) -> Any:
        path, label = self.items[idx]
        return _pair(self._transform, image.imread(path, self._flag), label)

    def __len__(self) -> int:
        return len(self.items)
