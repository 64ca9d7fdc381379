"""The three ways in which `torch.save` has laid out a pickle and its storages: zip, one stream, and tar."""

import os
import struct
import tarfile
import zlib
from copy import copy
from functools import cache, partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, BinaryIO, cast
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile

from corundum.ir.errors import FormatError
from corundum.storage.pytorch.allowlist import storage_dtype
from corundum.storage.pytorch.limits import Budget, RefusedError
from corundum.storage.pytorch.materialize import Materializer, natural
from corundum.storage.pytorch.pickles import read_pickle
from corundum.storage.pytorch.placeholders import StorageRef, TensorRef
from corundum.storage.streaming import CHUNK_BYTES, Region

_MAGIC = 0x1950A86A20F9469CFC6C
_STREAM_VERSION = 1001
_LOCAL_HEADER = "<26xHH"
"""What comes before a zip member's name and extra field, which ends with their lengths."""
_LOCAL_HEADER_BYTES = struct.calcsize(_LOCAL_HEADER)
_DAMAGE = (
    *(ValueError, TypeError, LookupError, AttributeError, ArithmeticError, EOFError, RuntimeError),
    *(BadZipFile, tarfile.TarError, zlib.error, struct.error),
)
"""What the readers below, and the libraries that they use, raise where a file is not what they expect."""


def _reader(start: bytes) -> Any:
    if start[8:9] == b"{":  # A safetensors file, whose first eight bytes are a length and may look like anything.
        return None
    if start.startswith(b"PK\x03\x04"):
        return _read_zip
    if start.startswith(b"\x80") and _MAGIC.to_bytes(10, "little") in start[:32]:
        return _read_stream
    return _read_tar if start[257:262] == b"ustar" else None


def is_pytorch_file(path: Path) -> bool:
    with path.open("rb") as file:
        return _reader(file.read(tarfile.BLOCKSIZE)) is not None


def load_pytorch(path: Path, mapped: bool) -> Any:
    with path.open("rb") as file:
        read = _reader(file.read(tarfile.BLOCKSIZE))
        whole = Region.whole(file, mapped)
        try:
            return read(whole, Budget(whole.size))
        except RefusedError as error:
            raise FormatError(f"{path} cannot be loaded: {error}.") from None
        except RecursionError:
            raise FormatError(f"{path} cannot be loaded: its containers hold themselves, or nest too deep.") from None
        except _DAMAGE as error:
            raise FormatError(f"{path} is a damaged PyTorch file, or was cut short: {error!s:.200}.") from None


def _key(key: Any) -> str:
    if not isinstance(key, str | int):
        raise TypeError("a storage has no key")
    return str(key)


def _storage(reference: Any) -> StorageRef:
    """The third part of a reference is the device that it was saved from, which does not matter."""
    match reference:
        case ("storage", kind, key, _, count) | ("storage", kind, key, _, count, None):
            return StorageRef(_key(key), storage_dtype(kind), natural(count))
        case ("storage", kind, key, _, _, (_, start, count)):
            return StorageRef(_key(key), storage_dtype(kind), natural(count), natural(start))
    raise ValueError("the pickle refers to something that is no storage")


def _with_storages(stream: Region, budget: Budget) -> tuple[Any, list[StorageRef]]:
    """The value of the next pickle, and each of its references to a storage."""
    storages = []

    def recorded(reference: Any) -> StorageRef:
        storages.append(_storage(reference))
        return storages[-1]

    return read_pickle(stream, budget, recorded), storages


def _read_zip(whole: Region, budget: Budget) -> Any:
    """Since PyTorch 1.6: a folder with the pickle `data.pkl`, and each storage under `data/`."""
    archive = ZipFile(whole.file)
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "data.pkl" not in entries:
        raise RefusedError("it is a zip archive without the data.pkl that torch.save writes")
    if "constants.pkl" in entries:
        raise RefusedError("it is a TorchScript program. Save its state_dict() alone")

    @cache
    def find(name: str) -> Region:
        """The content of a member, once its checksum is verified."""
        if (entry := entries.get(name)) is None or not 0 <= entry.header_offset < whole.size:
            raise ValueError(f"the archive lacks {name!r}")
        if entry.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise ValueError(f"{name!r} is compressed in a way that PyTorch does not read")
        budget.spend(max(entry.file_size, entry.compress_size))
        if not entry.CRC:  # torch.save may be told to leave the checksums out.
            entry = copy(entry)
            del entry.CRC
        with archive.open(entry) as member:
            chunks = iter(partial(member.read, CHUNK_BYTES), b"")
            if entry.compress_type == ZIP_DEFLATED:  # Only another tool compresses, and a view needs random access.
                start = inflated.seek(0, os.SEEK_END)
                return Region(cast(BinaryIO, inflated), start, sum(map(inflated.write, chunks)))
            size = sum(map(len, chunks))
        lengths = struct.unpack(_LOCAL_HEADER, whole.part(entry.header_offset, _LOCAL_HEADER_BYTES).read())
        return whole.part(entry.header_offset + _LOCAL_HEADER_BYTES + sum(lengths), size)

    with SpooledTemporaryFile(CHUNK_BYTES) as inflated:
        byte_order = find("byteorder").read(8).decode() if "byteorder" in entries else "little"
        if byte_order not in ("little", "big"):
            raise ValueError("its order of bytes is unknown")
        budget.work(entries["data.pkl"].file_size)
        root = read_pickle(find("data.pkl"), budget, _storage)
        return Materializer(lambda key: find(f"data/{key}"), budget, byte_order).materialize(root)


def _numbers(stream: Region, count: int) -> tuple[int, ...]:
    return struct.unpack(f"<{count}q", stream.read(8 * count))


def _counted_elements(stream: Region, width: int) -> Region:
    """The next storage in the older formats: the number of its elements, then those."""
    size, start = natural(*_numbers(stream, 1)) * width, stream.tell()
    if start + size > stream.size:
        raise EOFError("a storage ends early")
    stream.seek(start + size)
    return stream.part(start, size)


def _read_stream(stream: Region, budget: Budget) -> Any:
    """Before PyTorch 1.6: three pickles as a header, the pickle, a pickle of the storages' keys, and the storages."""
    if [read_pickle(stream, budget) for _ in range(3)][:2] != [_MAGIC, _STREAM_VERSION]:
        raise ValueError("its header is unknown")
    root, references = _with_storages(stream, budget)
    widths = {storage.key: storage.dtype.itemsize for storage in references}
    storages = {key: _counted_elements(stream, widths[key]) for key in map(_key, read_pickle(stream, budget))}
    return Materializer(storages.__getitem__, budget).materialize(root)


def _read_tar(whole: Region, budget: Budget) -> Any:
    """PyTorch's first format, that of torchvision's early weights: tables of storages and tensors, and a pickle."""
    with tarfile.open(fileobj=cast(BinaryIO, whole), mode="r:") as archive:
        members = {entry.name: whole.part(entry.offset_data, entry.size) for entry in archive}
    if not members.keys() >= {"storages", "tensors", "pickle"}:
        raise RefusedError("it is a tar archive without the storages, tensors and pickle that torch.save wrote")
    objects: dict[str, Any] = {}
    storages = {}

    stream = members["storages"]
    for _ in range(read_pickle(stream, budget)):
        key, _, kind = read_pickle(stream, budget)
        key, dtype = _key(key), storage_dtype(kind)
        storages[key] = _counted_elements(stream, dtype.itemsize)
        objects[key] = StorageRef(key, dtype, storages[key].size // dtype.itemsize)
    for key, root, start, count in read_pickle(stream, budget):
        objects[_key(key)] = StorageRef(_key(root), objects[_key(root)].dtype, natural(count), natural(start))

    stream = members["tensors"]
    for _ in range(read_pickle(stream, budget)):
        key, storage, _ = read_pickle(stream, budget)
        (ndim,) = struct.unpack("<I4x", stream.read(8))
        *numbers, offset = _numbers(stream, 2 * ndim + 1)
        objects[_key(key)] = TensorRef(objects[_key(storage)], offset, numbers[:ndim], numbers[ndim:])

    root = read_pickle(members["pickle"], budget, lambda key: objects[_key(key)])
    return Materializer(storages.__getitem__, budget).materialize(root)
