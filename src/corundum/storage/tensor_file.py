"""The safetensors format: the length of a JSON header, the header, and each tensor's elements in row-major order.

The safetensors library checks a header. The elements are streamed here, as the library would copy them whole.
"""

import errno
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from safetensors import SafetensorError, safe_open

from corundum.compiler.passes.memory import ALIGNMENT
from corundum.ir.dtypes import ALL, Array, DType, as_dtype, bfloat16, bool_
from corundum.ir.errors import FormatError
from corundum.ir.spec import Spec
from corundum.storage import checksums
from corundum.storage.atomic import replacing
from corundum.storage.checksums import Checksums, crc32
from corundum.storage.streaming import Region, empty_tensor, normalize_bools, row_major_chunks
from corundum.tensor import Tensor

_MAX_HEADER_BYTES = 100_000_000
"""The library's limit."""
_OPEN_ATTEMPTS = 100
_DEFAULT_METADATA = {"format": "pt"}
"""transformers 4 refuses a file that has metadata without this entry."""
_DTYPE_NAMES: dict[DType, str] = {dtype: f"{dtype.kind.upper()}{8 * dtype.itemsize}" for dtype in ALL}
_DTYPE_NAMES |= {bool_: "BOOL", bfloat16: "BF16"}
_DTYPES = {name: dtype for dtype, name in _DTYPE_NAMES.items()}

_PICKLE = "it is a pickle that torch.save did not write, and corundum never unpickles, because that can run code"
_OTHER_FORMATS: dict[bytes | tuple[bytes, ...], str] = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): _PICKLE,
    b"\x1f\x8b\x08": "it is compressed with gzip. Unpack it first",
    b"version https://git-lfs": "it is a Git LFS pointer. Fetch the content with `git lfs pull`",
}


def write_tensor_file(
    path: Path, tensors: Mapping[str, Tensor | Array], metadata: Mapping[str, str], backup: Path | None = None
) -> None:
    specs = {name: Spec(x.shape, as_dtype(x.dtype.newbyteorder("="))) for name, x in tensors.items()}
    # The format allows no gaps. In this order most tensors start on a cache line, and all are aligned.
    order = sorted(specs, key=lambda name: (specs[name].nbytes % ALIGNMENT > 0, -specs[name].dtype.itemsize, name))
    specs = {name: specs[name] for name in order}
    crcs = dict.fromkeys(specs, 0)
    header = _header(specs, crcs, metadata)
    if len(header) - 8 > _MAX_HEADER_BYTES:
        raise ValueError(
            f"save: the names, numbers and strings take {len(header):,} bytes, and a file can have "
            f"{_MAX_HEADER_BYTES:,}. Keep long lists of numbers in arrays."
        )
    with replacing(path, backup) as file:
        file.seek(len(header))
        for name, spec in specs.items():
            for chunk in row_major_chunks(np.asarray(tensors[name]), spec.dtype):
                crcs[name] = crc32([chunk], crcs[name])
                file.write(chunk)
        file.seek(0)
        file.write(_header(specs, crcs, metadata))


def _header(specs: Mapping[str, Spec], crcs: Mapping[str, int], metadata: Mapping[str, str]) -> bytes:
    sums = Checksums(_checksum(specs, crcs), {key: checksums.of_text(value) for key, value in metadata.items()})
    header: dict[str, Any] = {"__metadata__": {**_DEFAULT_METADATA, **metadata, checksums.KEY: sums.to_json()}}
    end = 0
    for name, spec in specs.items():
        start, end = end, end + spec.nbytes
        header[name] = {"dtype": _DTYPE_NAMES[spec.dtype], "shape": spec.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    text += b" " * (-(8 + len(text)) % ALIGNMENT)
    return len(text).to_bytes(8, "little") + text


def _checksum(specs: Mapping[str, Spec], crcs: Mapping[str, int]) -> str:
    return checksums.of_tensors((name, _DTYPE_NAMES[x.dtype], x.shape, crcs[name]) for name, x in specs.items())


class TensorFile:
    """An open file whose header has been checked. `entries` are the names of dtypes and the shapes, in its order."""

    def __init__(self, path: Path, file: BinaryIO, metadata: dict[str, str], entries: Mapping[str, Any]) -> None:
        self.path, self.metadata, self._file, self._entries = path, metadata, file, entries
        self._checksums: Checksums | None = None
        if checksums.KEY in metadata:
            sums = self._checksums = Checksums.from_json(metadata[checksums.KEY])
            if sums is None or not sums.match_metadata(metadata):
                raise self._mismatch("metadata")
            for key, value in _DEFAULT_METADATA.items():
                if key not in sums.metadata and metadata.get(key) == value:
                    del metadata[key]

    def read(self, mapped: bool) -> dict[str, Tensor]:
        """The tensors, sorted by name. Mapped ones are verified through the file, so their pages stay untouched."""
        specs = {name: self._spec(name) for name in self._entries}
        whole, tensors, crcs = Region.whole(self._file, mapped), {}, {}
        start = 8 + int.from_bytes(whole.read(8), "little")
        for name, spec in specs.items():
            region, start = whole.part(start, spec.nbytes), start + spec.nbytes
            if (tensor := region.mapped_tensor(spec)) is None:
                tensor, array = empty_tensor(spec)
                crcs[name] = crc32(region.chunks(array))
                normalize_bools(array)
            elif self._checksums:
                crcs[name] = crc32(region.chunks())
            tensors[name] = tensor
        if self._checksums and self._checksums.tensors != _checksum(specs, crcs):
            raise self._mismatch("tensors")
        return {name: tensors[name] for name in sorted(tensors)}

    def _spec(self, name: str) -> Spec:
        dtype, shape = self._entries[name]
        if dtype not in _DTYPES:
            raise FormatError(f"{self.path}: the tensor {name!r} has the dtype {dtype}, which corundum lacks.")
        np.broadcast_to(np.empty((), _DTYPES[dtype]), shape)  # It raises ValueError for a shape that no array can have.
        return Spec(tuple(shape), _DTYPES[dtype])

    def _mismatch(self, part: str) -> FormatError:
        return FormatError(
            f"{self.path} does not match its checksum. Either it is damaged, or another tool changed its {part} and "
            f"carried the old checksum over. In that case, save it there without the metadata key {checksums.KEY!r}."
        )


@contextmanager
def open_tensor_file(path: Path) -> Iterator[TensorFile]:
    for _ in range(_OPEN_ATTEMPTS):
        with path.open("rb") as file:
            start = file.read(32)
            try:
                metadata, entries = _read_header(path)
                # The library opens the path again, where another process may have put a new file meanwhile.
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    yield TensorFile(path, file, metadata, entries)
                    return
            except FormatError:
                raise
            except (SafetensorError, ValueError, EOFError) as error:
                raise FormatError(f"{path} is not a readable safetensors file: {_diagnose(start, error)}.") from None
    raise OSError(errno.EBUSY, "The file was replaced each time that it was opened", str(path))


def _read_header(path: Path) -> tuple[dict[str, str], dict[str, Any]]:
    with safe_open(path, framework="numpy", backend="pread") as file:
        slices = {name: file.get_slice(name) for name in file.offset_keys()}
        return file.metadata() or {}, {name: (each.get_dtype(), each.get_shape()) for name, each in slices.items()}


def _diagnose(start: bytes, error: Exception) -> str:
    if not start:
        return "it is empty"
    if start[8:9] == b"{":  # The header's JSON follows its length, whose bytes may look like anything.
        return f"it is damaged or cut short ({error})"
    causes = (cause for signature, cause in _OTHER_FORMATS.items() if start.startswith(signature))
    return next(causes, f"it is damaged, or in another format ({error})")
