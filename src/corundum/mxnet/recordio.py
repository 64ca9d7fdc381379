"""RecordIO files, and the headers of labelled records. Images here are NumPy arrays in OpenCV's order, BGR."""

import os
import weakref
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Self

import numpy as np

from corundum.data.images import encode_image, open_image, read_image
from corundum.data.recordio import Labelled, RecordFile, read_index, write_record
from corundum.data.resizing import rounded
from corundum.ir.dtypes import Array
from corundum.mxnet.base import reading, require
from corundum.storage.atomic import replacing

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]


class MXRecordIO:
    """A file of records, to read in order (`flag` "r") or to write ("w"). A new file appears when it is closed."""

    def __init__(self, uri: str | os.PathLike[str], flag: str) -> None:
        if flag not in ("r", "w"):
            raise ValueError(f"flag must be 'r' or 'w', not {flag!r}.")
        self.uri, self.flag, self.writable, self.is_open = uri, flag, flag == "w", False
        self.open()

    def open(self) -> None:
        self.close()
        with reading(), ExitStack() as files:
            self._open(files)
            # Scripts leave it to MXNet to close their files, at the latest when Python ends.
            self._finish = weakref.finalize(self, files.pop_all().close)
        self.is_open = True

    def _open(self, files: ExitStack) -> None:
        if self.writable:
            self._writer: BinaryIO = files.enter_context(replacing(Path(self.uri)))
        else:
            self._reader, self._offset = files.enter_context(RecordFile(self.uri)), 0

    def close(self) -> None:
        if self.is_open:
            self.is_open = False
            self._finish()

    def reset(self) -> None:
        """Go back to the first record. A file that is being written starts anew."""
        self.open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._require("r")
        return type(self), self._arguments()

    def _arguments(self) -> tuple[Any, ...]:
        return self.uri, self.flag

    def _require(self, flag: str) -> None:
        require(
            self.is_open and self.flag == flag, f"{self.uri} is not open for {'reading' if flag == 'r' else 'writing'}."
        )

    def write(self, buf: bytes) -> None:
        self._require("w")
        write_record(self._writer, _as_bytes(buf))

    def read(self) -> bytes | None:
        """The next record, or None after the last."""
        self._require("r")
        return None if self._offset == self._reader.size else self._read_at(self._offset)

    def _read_at(self, offset: int) -> bytes:
        with reading():
            record, self._offset = self._reader.read(offset)
        return record

    def tell(self) -> int:
        """The offset of the next record."""
        self._require(self.flag)
        return self._writer.tell() if self.writable else self._offset


class MXIndexedRecordIO(MXRecordIO):
    """A file of records with an index, by which they can be read in any order. `keys` lists them."""

    def __init__(
        self,
        idx_path: str | os.PathLike[str],
        uri: str | os.PathLike[str],
        flag: str,
        key_type: Callable[[Any], Any] = int,
    ) -> None:
        self.idx_path, self.key_type = idx_path, key_type
        super().__init__(uri, flag)

    def _open(self, files: ExitStack) -> None:
        entries = []
        if self.writable:
            self._index: BinaryIO = files.enter_context(replacing(Path(self.idx_path)))
        else:
            entries = read_index(self.idx_path, self.key_type)
        self.keys, self.idx = [key for key, _ in entries], dict(entries)
        super()._open(files)

    def _arguments(self) -> tuple[Any, ...]:
        return self.idx_path, self.uri, self.flag, self.key_type

    def seek(self, idx: Any) -> None:
        """Make the record with this key the next."""
        self._require("r")
        self._offset = self.idx[idx]

    def read_idx(self, idx: Any) -> bytes:
        self._require("r")
        return self._read_at(self.idx[idx])

    def write_idx(self, idx: Any, buf: bytes) -> None:
        key, offset = self.key_type(idx), self.tell()
        self.write(buf)
        self._index.write(f"{key}\t{offset}\n".encode())
        self.keys.append(key)
        self.idx[key] = offset


class IRHeader(NamedTuple):
    """A record's label, a number or an array, and its id. `flag` is an array's length, which `pack` fills in."""

    flag: int
    label: Any
    id: int
    id2: int


def _as_bytes(content: Any) -> bytes:
    if isinstance(content, str):
        raise TypeError("A record holds bytes. Encode the string first.")
    return bytes(memoryview(content))


def pack(header: IRHeader | tuple[Any, ...] | list[Any], s: bytes) -> bytes:
    """A record of this header and these bytes."""
    _, label, first, second = header
    return Labelled(label, _as_bytes(s), first, second).packed()


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """The header and the payload of a record that `pack` made."""
    with reading():
        label, payload, *ids = Labelled.unpack(s)
    return IRHeader(np.size(label) if np.ndim(label) else 0, label, *ids), payload


def _swap_red_and_blue(pixels: Array) -> Array:
    return pixels.take([2, 1, 0, 3][: pixels.shape[2]], 2) if pixels.shape[2:] in ((3,), (4,)) else pixels


def pack_img(
    header: IRHeader | tuple[Any, ...] | list[Any], img: Any, quality: int = 95, img_fmt: str = ".jpg"
) -> bytes:
    """A record of a grey, BGR or BGRA image. `quality` is JPEG's, up to 100, or PNG's compression, up to 9."""
    pixels, options = np.asarray(img), dict[str, int]()
    if img_fmt.lower() in (".jpg", ".jpeg"):
        pixels, options = pixels[..., :3] if pixels.ndim == 3 else pixels, {"quality": quality}
    elif img_fmt.lower() == ".png":
        options = {"compress_level": min(max(quality, 0), 9)}
    pixels = pixels if pixels.dtype == np.uint8 else rounded(pixels)
    return pack(header, encode_image(_swap_red_and_blue(pixels), img_fmt, **options))


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, Array]:
    """The header and the uint8 image: BGR if `iscolor` is 1, grey if it is 0, and by default as it was stored."""
    header, payload = unpack(s)
    with reading():
        if iscolor >= 0:
            pixels = read_image(payload, grey=not iscolor, background=None)
            return header, _swap_red_and_blue(pixels) if iscolor else pixels[..., 0]
        image = open_image(payload, upright=False)
    mode = "L" if image.mode in ("1", "L") else "RGBA" if image.has_transparency_data else "RGB"
    return header, _swap_red_and_blue(np.array(image.convert(mode)))
