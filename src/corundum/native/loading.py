"""Running an exported library from Python, through its C interface, to check it."""

import ctypes
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np

from corundum.backends.cpu.runtime.memory import address_of, array_at
from corundum.ir.dtypes import Array
from corundum.ir.errors import CorundumError
from corundum.ir.spec import Spec, StridedSpec, dense_strides
from corundum.native.header import DTYPE_NUMBERS, Files, Status

_DTYPES = {number: dtype for dtype, number in DTYPE_NUMBERS.items()}


class LibraryError(CorundumError, RuntimeError):
    def __init__(self, status: Status, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
    )

    @classmethod
    def of(cls, x: Array) -> Self:
        return cls(address_of(x), DTYPE_NUMBERS[x.dtype], x.ndim, (ctypes.c_int64 * x.ndim)(*x.shape))

    def copy(self) -> Array:
        shape = tuple(self.shape[: self.rank])
        return array_at(self.data, StridedSpec(Spec(shape, _DTYPES[self.dtype]), dense_strides(shape))).copy()


class Context:
    """A process loads the library at one path once, so a library that has been written anew needs a new path."""

    def __init__(self, path: Path, threads: int = 0, weights: Path | None = None) -> None:
        files, library = Files.of(path), ctypes.CDLL(os.fspath(path.absolute()))
        names = "open", "output", "run", "error", "target", "close"
        self._functions = {name: library[f"{files.prefix}_{name}"] for name in names}
        self._functions["error"].restype = self._functions["target"].restype = ctypes.c_char_p
        self._handle, self._outputs = ctypes.c_void_p(), 0
        while self._functions["output"](self._outputs, (ctypes.c_int64 * 6)()) == Status.OK:
            self._outputs += 1
        try:
            path_given = os.fsencode(weights or files.weights)
            self._check(self._functions["open"](path_given, threads, ctypes.byref(self._handle)))
        except LibraryError:
            self.close()
            raise
        self.target: str = self._functions["target"](self._handle).decode()

    def _check(self, status: int) -> None:
        if status != Status.OK:
            raise LibraryError(Status(status), self._functions["error"](self._handle).decode(errors="replace"))

    def run(self, arrays: Sequence[Array]) -> list[Array]:
        dense = [np.asarray(x, order="C") for x in arrays]
        inputs, outputs = (_Tensor * len(dense))(*map(_Tensor.of, dense)), (_Tensor * self._outputs)()
        self._check(self._functions["run"](self._handle, inputs, len(inputs), outputs, len(outputs)))
        return [tensor.copy() for tensor in outputs]

    def close(self) -> None:
        self._functions["close"](self._handle)
        self._handle = ctypes.c_void_p()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
