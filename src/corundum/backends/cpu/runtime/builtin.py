"""Machine code as one of Python's built-in functions. A call through `ctypes` takes as long as a few small kernels."""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_void_p, py_object, pythonapi
from dataclasses import dataclass
from struct import pack
from typing import ClassVar

from corundum.backends.cpu.runtime.functions import function_of
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.backends.dsl.value import Index, Register
from corundum.ir.dtypes import int64

_METH_FASTCALL = 0x80


class _MethodDef(ctypes.Structure):
    _fields_ = ("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p)


@dataclass(frozen=True, kw_only=True)
class Builtin:
    """The code of a function that gives an int. It takes its arguments on trust.

    Code in the cache holds no address, so its `self` is a bytes object with those of the functions that it calls.
    """

    imports: ClassVar[tuple[str, ...]]
    """Functions of CPython's stable ABI."""
    bytes_header: int = bytes.__basicsize__ - 1

    def body(self, k: Kernel, arguments: Pointer, call: Callable[..., Register]) -> Index:
        """`call` takes the name of a function, and its arguments."""
        raise AssertionError("a subclass has the code")

    def emit(self, k: Kernel) -> None:
        own, arguments = k.parameters(2)

        def call(name: str, *operands: Index | Pointer) -> Register:
            return k.call(Pointer.at(own + self.bytes_header, int64).load(self._names.index(name)), *operands)

        k.leave(call("PyLong_FromLongLong", self.body(k, Pointer.at(arguments, int64), call)))

    @property
    def _names(self) -> tuple[str, ...]:
        return "PyLong_FromLongLong", *self.imports

    def load(self, **addresses: int) -> Callable[..., int]:
        """`addresses` are those of the imports that are not CPython's."""
        function = function_of(self, llvm.host())
        definition = _MethodDef(type(self).__name__.encode(), function.address, _METH_FASTCALL)
        pythonapi.Py_IncRef(py_object((definition, function)))  # CPython takes a definition to be static.
        words = [addresses.get(name) or ctypes.cast(pythonapi[name], c_void_p).value for name in self._names]
        new = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(("PyCFunction_NewEx", pythonapi))
        return new(ctypes.addressof(definition), pack(f"{len(words)}Q", *words), None)  # type: ignore[no-any-return]


@dataclass(frozen=True)
class WithoutGil(Builtin):
    """Calls `code` with so many ints, while other threads run Python."""

    parameters: int
    imports = "code", "PyLong_AsLongLong", "PyEval_SaveThread", "PyEval_RestoreThread"

    def body(self, k: Kernel, arguments: Pointer, call: Callable[..., Register]) -> Index:
        numbers = [call("PyLong_AsLongLong", arguments.load(i)) for i in range(self.parameters)]
        thread = call("PyEval_SaveThread")
        result = call("code", *numbers)
        call("PyEval_RestoreThread", thread)
        return result
