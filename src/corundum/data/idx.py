"""The IDX format, which MNIST made popular: a dtype code, a shape, and the elements, all big-endian."""

import gzip
import struct
import zlib
from io import BufferedIOBase
from math import prod
from os import PathLike
from pathlib import Path

import numpy as np

from corundum.ir.dtypes import Array
from corundum.ir.errors import FormatError

GZIP_ERRORS = (gzip.BadGzipFile, EOFError, zlib.error)

_GZIP_SIGNATURE = b"\x1f\x8b"
_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_CHUNK_BYTES = 1 << 20


def read_idx(path: str | PathLike[str]) -> Array:
    """The NumPy array in an IDX file, plain or gzipped, whatever its name says. A damaged file raises `FormatError`."""
    with Path(path).open("rb") as file:
        try:
            return parse_idx(gzip.GzipFile(fileobj=file) if file.peek().startswith(_GZIP_SIGNATURE) else file, path)
        except GZIP_ERRORS as error:
            raise FormatError(f"{path}: its gzip compression is damaged or cut short ({error}).") from None


def parse_idx(stream: BufferedIOBase, name: str | PathLike[str]) -> Array:
    """The array in an uncompressed stream. Errors call the stream `name`."""
    magic = stream.read(4)
    if not magic:
        raise FormatError(f"{name} is empty.")
    if len(magic) < 4 or any(magic[:2]) or magic[2] not in _DTYPES:
        raise FormatError(f"{name} is not an IDX file: it starts with {magic.hex(' ')}, not like 00 00 08 03.")
    dtype, ndim = np.dtype(_DTYPES[magic[2]]), magic[3]
    try:
        shape = struct.unpack(f">{ndim}I", stream.read(4 * ndim))
    except struct.error:
        raise FormatError(f"{name} is cut short: it ends inside its header.") from None

    expected = prod(shape) * dtype.itemsize
    content = _read_up_to(stream, expected + 1)
    if len(content) != expected:
        claim = f"its header describes {dtype.name}{list(shape)}, which is {expected:,} bytes"
        if len(content) < expected:
            raise FormatError(f"{name} is cut short: {claim}, but only {len(content):,} follow.")
        raise FormatError(f"{name} is too long: {claim}, but more follow.")
    try:
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
    except ValueError as error:
        raise FormatError(f"{name}: its header describes an impossible array ({error}).") from None


def _read_up_to(stream: BufferedIOBase, limit: int) -> bytearray:
    """Read in chunks, so that memory follows what the stream holds and not what a header claims."""
    content = bytearray()
    while chunk := stream.read(min(_CHUNK_BYTES, limit - len(content))):
        content += chunk
    return content
