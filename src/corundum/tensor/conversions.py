"""The ways out of a tensor: Python's numbers, text, NumPy and DLPack. All need values, which a trace lacks."""

import sys
from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from corundum.backends.cpu.runtime.storage import CpuStorage
from corundum.ir.dtypes import HALF_PRECISION, INTEGER, Array, float32
from corundum.ir.errors import DTypeError, ShapeError
from corundum.ir.spec import order_of
from corundum.modes import modes, no_grad
from corundum.primitives.elementwise.arithmetic import Copy
from corundum.tensor import dlpack
from corundum.tensor.base import TensorBase

API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
"""The revisions of the array API standard that the `corundum` namespace fulfils."""

_HALF_PRECISION = frozenset(HALF_PRECISION)
_REFLECTED: dict[np.ufunc, str] = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.floor_divide: "__rfloordiv__",
    np.remainder: "__rmod__",
    np.power: "__rpow__",
    np.matmul: "__rmatmul__",
    np.bitwise_and: "__rand__",
    np.bitwise_or: "__ror__",
    np.bitwise_xor: "__rxor__",
    np.left_shift: "__rlshift__",
    np.right_shift: "__rrshift__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
}


class Conversions(TensorBase):
    __slots__ = ()

    def _number(self, purpose: str) -> Any:
        if prod(self.shape) != 1:
            raise ShapeError(f"{purpose} needs a tensor of one element, not {self.spec}. Reduce it first.")
        return _in_numpy_dtype(self._values(purpose)).item()

    def item(self) -> Any:
        """The only element, as one of Python's numbers."""
        if modes.trace is None and isinstance(data := self._data, CpuStorage) and (array := data.array).size == 1:
            return array.item()
        return self._number("item()")

    def tolist(self) -> Any:
        """The elements as nested lists of Python's numbers."""
        return _in_numpy_dtype(self._values("tolist()")).tolist()

    def numpy(self) -> Array:
        """The contents as a read-only array: a copy only from a GPU. Later writes to the tensor do not show in it."""
        return self._values("numpy()")

    def __bool__(self) -> bool:
        return bool(self._number("`if` or bool()"))

    def __int__(self) -> int:
        return int(self._number("int()"))

    def __float__(self) -> float:
        return float(self._number("float()"))

    def __index__(self) -> int:
        if self.dtype not in INTEGER or self.ndim:
            raise DTypeError(f"Only an integer tensor with no axes can stand for an integer, not {self.spec}.")
        return int(self._number("A length, a range or a slice"))

    def __format__(self, specification: str) -> str:
        return format(self._number("Formatting"), specification) if specification else str(self)

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> Any:
        # Consumers ignore DLPack's read-only flag, and other tensors may be looking at this memory.
        if copy is False:
            raise BufferError("A tensor exports a copy through DLPack. np.asarray(x) is a read-only view of it.")
        if (
            self.spec.device == "cpu"
            or modes.trace is not None
            or (dl_device is not None and dl_device[0] == dlpack.CPU)
        ):
            return dlpack.export(self._values("DLPack").copy("K"), stream, max_version, dl_device)
        with no_grad():
            private = Copy(order_of(self._live()._data.strided.strides))(self)
        return dlpack.export_from_gpu(private._data, stream, max_version, dl_device)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.device_of(self.spec.device)

    def __repr__(self) -> str:
        name = type(self).__name__
        if self._trace is not None or modes.trace is not None:
            return f"{name}(traced, {self.spec})"
        values = self.numpy()
        text = np.array2string(values, separator=", ", prefix=f"{name}(")
        shape = f", shape={self.shape}" if not self.spec.size or "..." in text else ""
        device = "" if self.spec.device == "cpu" else f", device={self.spec.device!r}"
        return f"{name}({text}{shape}, dtype={self.dtype}{device}{', requires_grad=True' * self._requires_grad})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self._values("NumPy"), dtype, copy=copy)

    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        if api_version not in (None, *API_VERSIONS):
            raise ValueError(f"{api_version!r} is none of the array API's revisions {', '.join(API_VERSIONS)}.")
        return sys.modules["corundum"]

    def __array_ufunc__(self, function: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        # `array + tensor` comes this way, and gives a tensor. So does `array += tensor`, which must write to the array.
        if (
            method == "__call__"
            and function in _REFLECTED
            and not kwargs
            and isinstance(args[0], np.ndarray | np.generic)
        ):
            return getattr(self, _REFLECTED[function])(args[0])
        if method == "at" and isinstance(args[0], Conversions):  # It would write even to a read-only array.
            return NotImplemented
        return self.__array_function__(getattr(function, method), (), args, kwargs)

    def __array_function__(self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any) -> Any:
        # Left alone, np.mean(x) would call x.mean with arguments that only arrays take.
        return function(*_as_arrays(args), **{name: _as_arrays(value) for name, value in kwargs.items()})


def _in_numpy_dtype(array: Array) -> Array:
    return array.astype(float32) if array.dtype in _HALF_PRECISION else array


def _as_arrays(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return (list if isinstance(item, list) else tuple)(map(_as_arrays, item))
    return item._values("NumPy") if isinstance(item, Conversions) else item
