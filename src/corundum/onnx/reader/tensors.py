"""The tensors of a file, whose elements are in it or in other files of its folder."""

import os
from collections import deque
from math import prod
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from corundum.ir import dtypes
from corundum.ir.dtypes import Array, DType
from corundum.ir.errors import FormatError
from corundum.ir.spec import Shape, Spec
from corundum.onnx.reader.errors import UnsupportedModelError
from corundum.onnx.reader.fields import TensorProto
from corundum.onnx.reader.wire import Message
from corundum.storage.streaming import Region, empty_tensor, normalize_bools
from corundum.tensor import Tensor

MOST_AXES = 32
_SPARE_BYTES, _MOST_REUSE = 256 << 20, 4
"""Tensors may share external bytes, which must not let a small file fill the memory."""
_TYPES = (
    "undefined float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64 "
    "complex128 bfloat16 float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz uint4 int4 float4e2m1 float8e8m0 uint2 "
    "int2"
)
_TYPE_NAMES = dict(enumerate(_TYPES.split()))
_DTYPES = {dtype.name: dtype for dtype in dtypes.ALL}


def dtype_of(code: int) -> DType:
    if not code:
        raise FormatError("a tensor has no type")
    if (name := _TYPE_NAMES.get(code, f"number {code}")) not in _DTYPES:
        raise UnsupportedModelError(f"the type {name}")
    return _DTYPES[name]


class Nibbles(NamedTuple):
    """A tensor of 4-bit integers. It is held as the file has it: a vector of bytes, each with its low half first."""

    shape: Shape
    signed: bool


def nibbles(tensor: Message) -> Nibbles | None:
    name = _TYPE_NAMES.get(tensor.integer(TensorProto.TYPE))
    shape = tuple(tensor.integers(TensorProto.DIMS).tolist())
    return Nibbles(shape, name == "int4") if name in ("int4", "uint4") else None


def _listed_elements(tensor: Message, dtype: DType) -> Array:
    if dtype in (dtypes.float32, dtypes.float64):
        return tensor.floats(TensorProto.FLOATS if dtype == dtypes.float32 else TensorProto.DOUBLES, dtype)
    numbers = tensor.integers(
        {"int64": TensorProto.INT64S, "uint32": TensorProto.UINT64S, "uint64": TensorProto.UINT64S}.get(
            dtype.name, TensorProto.INT32S
        )
    )
    return numbers.astype(dtypes.uint16).view(dtype) if dtype in dtypes.HALF_PRECISION else numbers.astype(dtype)


def _read(region: Region, spec: Spec, name: str) -> Tensor:
    if region.size != spec.nbytes:
        raise FormatError(f"the tensor {name!r:.200} is {spec}, but has {region.size:,} bytes")
    tensor, array = empty_tensor(spec)
    deque(region.chunks(array), 0)
    normalize_bools(array)
    return tensor


class TensorReader:
    def __init__(self, path: Path | None, region: Region) -> None:
        """Without a path, there is no external data."""
        self._path, self._region = path, region
        self._files: set[tuple[int, int]] = set()
        self._allowance = _SPARE_BYTES

    def __call__(self, tensor: Message) -> Tensor:
        name, shape = tensor.text(TensorProto.NAME), tuple(tensor.integers(TensorProto.DIMS).tolist())
        if len(shape) > MOST_AXES or min(shape, default=0) < 0 or prod(filter(None, shape)) >> 56:
            raise FormatError(f"the tensor {name!r:.200} has the impossible shape {list(shape)!s:.200}")
        if nibbles(tensor):
            spec = Spec(((prod(shape) + 1) // 2,), dtypes.uint8)
        else:
            spec = Spec(shape, dtype_of(tensor.integer(TensorProto.TYPE)))
        if tensor.integer(TensorProto.IS_EXTERNAL):
            return self._external(
                {entry.text(1): entry.text(2) for entry in tensor.messages(TensorProto.EXTERNAL)}, spec, name
            )
        if TensorProto.RAW in tensor:
            start, stop = tensor.spans(TensorProto.RAW)[-1]
            return _read(self._region.part(start, stop - start), spec, name)
        if (elements := _listed_elements(tensor, spec.dtype)).size != spec.size:
            raise FormatError(f"the tensor {name!r:.200} is {spec}, but has {elements.size:,} elements")
        result, array = empty_tensor(spec)
        array[...] = elements.reshape(spec.shape)
        return result

    def _external(self, entries: dict[str, str], spec: Spec, name: str) -> Tensor:
        try:
            start, size = int(entries.get("offset", 0)), int(entries.get("length", 0)) or spec.nbytes
        except ValueError:
            raise FormatError(f"the offset or the length of the tensor {name!r:.200} is not a number") from None
        with self._beside(location := entries.get("location", "")).open("rb") as file:
            status = os.fstat(file.fileno())
            if min(start, size) < 0 or start + size > status.st_size:
                raise FormatError(f"the tensor {name!r:.200} reaches past the end of {location!r}")
            if (identity := (status.st_dev, status.st_ino)) not in self._files:
                self._files.add(identity)
                self._allowance += _MOST_REUSE * status.st_size
            self._allowance -= size
            if self._allowance < 0:
                raise FormatError(f"its tensors are over {_MOST_REUSE} times as large as the files that hold them")
            return _read(Region(file, start, size), spec, name)

    def _beside(self, location: str) -> Path:
        outside = FormatError(f"its external data {location!r:.200} is outside its folder")
        relative = PureWindowsPath(location)  # It takes both separators, so a file means the same on every system.
        if self._path is None or relative.anchor or ".." in relative.parts or ":" in location:
            raise outside
        path = self._path.parent.joinpath(*relative.parts)
        if not os.path.isfile(path):  # noqa: PTH113 - Path's own method raises for a name that is too long.
            raise FormatError(f"it has weights in the file {location!r:.200}, which is not in its folder")
        # In the Hugging Face cache, the model and its data are both links into one other folder.
        path = path.resolve()
        if not (path.is_relative_to(self._path.parent.resolve()) or path.parent == self._path.resolve().parent):
            raise outside
        return path
