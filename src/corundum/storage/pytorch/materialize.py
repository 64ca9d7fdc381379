"""Tensors and arrays from their placeholders, once those are known to fit the bytes that the file has."""

import re
import sys
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array
from corundum.ir.spec import Shape, Spec, Strides, dense_strides
from corundum.ops import asarray, broadcast_to
from corundum.storage.pytorch import allowlist
from corundum.storage.pytorch.limits import Budget, RefusedError
from corundum.storage.pytorch.placeholders import GlobalName, NumpyArray, NumpyType, ObjectRef, StorageRef, TensorRef
from corundum.storage.pytorch.values import make_value
from corundum.storage.streaming import CHUNK_BYTES, Region, empty_tensor, normalize_bools
from corundum.tensor import Tensor

_MAX_AXES = 64
_MAX_SPARSITY = 16
"""A view is streamed if its elements fill at least one part in so many of the bytes that it spans."""


def natural(number: Any) -> int:
    if type(number) is not int or not 0 <= number < 2**63:
        raise ValueError("a size, a stride or an offset is no whole number from 0 to 2**63")
    return number


def _naturals(numbers: Any) -> Shape:
    if len(numbers) > _MAX_AXES:
        raise ValueError(f"a tensor has {len(numbers)} axes")
    return tuple(map(natural, numbers))


class Materializer:
    """`find` gives the bytes of a storage by its key. They are in `byte_order`, "little" or "big"."""

    def __init__(self, find: Callable[[str], Region], budget: Budget, byte_order: str = "little") -> None:
        self._find, self._budget, self._swapped = find, budget, byte_order != sys.byteorder
        self._memo: dict[int, Any] = {}
        self._tensors: dict[tuple[Any, ...], Tensor] = {}
        self._whole: dict[str, bytes] = {}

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
            case ObjectRef():
                arguments = list(map(self.materialize, item.arguments))
                return make_value(item.name, arguments, self.materialize(item.attributes), self._budget)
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
            self._tensors[layout] = self._read(*layout)
        tensor = self._tensors[layout].copy()  # Tied weights share their memory until one of them is written.
        return tensor if distinct == shape else broadcast_to(tensor, shape)

    def _read(self, storage: StorageRef, dtype: np.dtype[Any], offset: int, shape: Shape, strides: Strides) -> Tensor:
        spec, width, content = Spec(shape, dtype), storage.dtype.itemsize, self._find(storage.key)
        steps = tuple(
            stride * dtype.itemsize if length > 1 else 0 for length, stride in zip(shape, strides, strict=True)
        )
        start, span = storage.start * width + offset * dtype.itemsize, _span(shape, steps, dtype.itemsize)
        if not start + span <= (storage.start + storage.count) * width <= content.size:
            raise ValueError(f"a tensor of the shape {list(shape)} reaches past the end of its storage")
        self._budget.spend(spec.nbytes)
        region = content.part(start, span)
        row_major = all(a == b or n == 1 for n, a, b in zip(shape, strides, dense_strides(shape), strict=True))
        if row_major and not self._swapped and (mapped := region.mapped_tensor(spec)) is not None:
            return mapped
        tensor, array = empty_tensor(spec)
        words = array.view(f"u{dtype.itemsize}")
        if span <= _MAX_SPARSITY * spec.nbytes and not _interleaves(shape, steps, dtype.itemsize):
            _fill(words, region, steps)
        else:  # Streaming such views could read the same bytes over and over.
            if storage.key not in self._whole:
                self._budget.spend(content.size)
                self._whole[storage.key] = content.part(0, content.size).read()
            words[...] = np.ndarray(shape, words.dtype, self._whole[storage.key], start, steps)
        if self._swapped:
            words.byteswap(inplace=True)
        normalize_bools(array)
        return tensor

    def _array(self, array: NumpyArray) -> Any:
        dtype = _numpy_dtype(array.dtype)
        content = allowlist.bytes_of(array.content)
        self._budget.spend(len(content))
        values = np.frombuffer(content, dtype).reshape(_naturals(array.shape), order="F" if array.order == "F" else "C")
        if array.axes is not None:
            values = values.transpose(_naturals(array.axes))
        return values[()] if array.scalar else values.astype(dtype.newbyteorder("="))


def _span(shape: Shape, steps: Strides, itemsize: int) -> int:
    """The bytes from the first element to the end of the last."""
    return sum((length - 1) * step for length, step in zip(shape, steps, strict=True)) + itemsize


def _interleaves(shape: Shape, steps: Strides, itemsize: int) -> bool:
    """Whether a step along some axis stays within the span of the axes with shorter steps."""
    span = itemsize
    for step, length in sorted(zip(steps, shape, strict=True)):
        if length > 1 and step < span:
            return True
        span += (length - 1) * step
    return False


def _fill(array: Array, region: Region, steps: Strides, start: int = 0) -> None:
    """Copy the elements that lie `steps` apart in `region`, halving the outermost axis until a part fits a chunk."""
    span = _span(array.shape, steps, array.itemsize)
    if span <= CHUNK_BYTES:
        array[...] = np.ndarray(array.shape, array.dtype, region.part(start, span).read(), 0, steps)
        return
    axis = max((axis for axis in range(array.ndim) if array.shape[axis] > 1), key=steps.__getitem__)
    first, second = np.array_split(array, 2, axis)
    _fill(first, region, steps, start)
    _fill(second, region, steps, start + first.shape[axis] * steps[axis])


def _numpy_dtype(described: Any) -> np.dtype[Any]:
    if not (isinstance(described, NumpyType) and isinstance(described.code, str)):
        raise TypeError("an array has no dtype")
    if not re.fullmatch(r"b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d{0,5}", described.code):
        raise RefusedError(f"it holds NumPy's dtype {described.code[:40]!r}, which is of neither numbers nor text")
    return np.dtype((">" if described.byte_order == ">" else "<") + described.code)
