"""Tensors and arrays from their placeholders, once those are known to fit the bytes that the file has."""

import re
import sys
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from corundum.ir.spec import Shape
from corundum.ops import asarray, broadcast_to
from corundum.storage.pytorch import allowlist
from corundum.storage.pytorch.limits import Budget, RefusedError
from corundum.storage.pytorch.placeholders import GlobalName, NumpyArray, NumpyType, StorageRef, TensorRef
from corundum.tensor import Tensor

_MAX_AXES = 64


def natural(number: Any) -> int:
    if type(number) is not int or not 0 <= number < 2**63:
        raise ValueError("a size, a stride or an offset is no whole number from 0 to 2**63")
    return number


def _naturals(numbers: Any) -> Shape:
    if len(numbers) > _MAX_AXES:
        raise ValueError(f"a tensor has {len(numbers)} axes")
    return tuple(map(natural, numbers))


class Materializer:
    """`read` gives the bytes of a storage by its key. They are in `byte_order`, "little" or "big"."""

    def __init__(self, read: Callable[[str], bytes | memoryview], budget: Budget, byte_order: str = "little") -> None:
        self._read, self._budget, self._swapped = read, budget, byte_order != sys.byteorder
        self._memo: dict[int, Any] = {}
        self._tensors: dict[tuple[Any, ...], Tensor] = {}

    def materialize(self, item: Any) -> Any:
        """`item`, with each placeholder replaced by its value. What it holds twice is made once."""
        if id(item) not in self._memo:
            self._memo[id(item)] = self._make(item)
        return self._memo[id(item)]

    def _make(self, item: Any) -> Any:
        match item:
            case dict():
                return {self.materialize(key): self.materialize(value) for key, value in item.items()}
            case list() | tuple() | set():
                return type(item)([self.materialize(part) for part in item])
            case TensorRef():
                return self._tensor(item)
            case StorageRef():
                raise RefusedError("it holds a storage that belongs to no tensor")
            case NumpyArray():
                return self._array(item)
            case NumpyType():
                return _numpy_dtype(item)
            case GlobalName():
                return allowlist.as_value(item)
        return item

    def _tensor(self, view: TensorRef) -> Tensor:
        if not isinstance(view.storage, StorageRef):
            raise TypeError("a tensor has no storage")
        dtype = view.storage.dtype if view.dtype is None else view.dtype
        shape, strides = _naturals(view.shape), _naturals(view.strides)
        if prod(filter(None, shape)) * dtype.itemsize >= 2**63:
            raise ValueError(f"no tensor can have the shape {list(shape)}")
        if 0 in shape:
            return asarray(np.empty(shape, dtype))
        # An expanded axis takes no memory.
        distinct = tuple(length if stride else 1 for length, stride in zip(shape, strides, strict=True))
        layout = view.storage, dtype, natural(view.offset), distinct, strides
        if layout not in self._tensors:
            self._tensors[layout] = self._copied(*layout)
        tensor = self._tensors[layout].copy()  # Tied weights share their memory until one of them is written.
        return tensor if distinct == shape else broadcast_to(tensor, shape)

    def _copied(self, storage: StorageRef, dtype: np.dtype[Any], offset: int, shape: Shape, strides: Shape) -> Tensor:
        axes, width = list(zip(shape, strides, strict=True)), storage.dtype.itemsize
        content = memoryview(self._read(storage.key))[storage.start * width :][: storage.count * width]
        reach = offset + sum((length - 1) * stride for length, stride in axes) + 1
        if len(content) < storage.count * width or reach * dtype.itemsize > len(content):
            raise ValueError(f"a tensor of the shape {list(shape)} reaches past the end of its storage")
        self._budget.spend(prod(shape) * dtype.itemsize)
        steps = [stride * dtype.itemsize if length > 1 else 0 for length, stride in axes]
        array = np.ndarray(shape, f"u{dtype.itemsize}", content, offset * dtype.itemsize, steps)
        array = np.asarray(array.byteswap() if self._swapped else array, order="C")
        return asarray(array != 0 if dtype.kind == "b" else array.view(dtype))  # Kernels count on bools of 0 and 1.

    def _array(self, array: NumpyArray) -> Any:
        dtype = _numpy_dtype(array.dtype)
        content = allowlist.bytes_of(array.content)
        self._budget.spend(len(content))
        values = np.frombuffer(content, dtype).reshape(_naturals(array.shape), order="F" if array.order == "F" else "C")
        if array.axes is not None:
            values = values.transpose(_naturals(array.axes))
        return values[()] if array.scalar else values.astype(dtype.newbyteorder("="))


def _numpy_dtype(described: Any) -> np.dtype[Any]:
    if not (isinstance(described, NumpyType) and isinstance(described.code, str)):
        raise TypeError("an array has no dtype")
    if not re.fullmatch(r"b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,5}", described.code):
        raise RefusedError(f"it holds NumPy's dtype {described.code[:40]!r}, which is of neither numbers nor text")
    return np.dtype((">" if described.byte_order == ">" else "<") + described.code)
