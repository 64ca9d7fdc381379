"""Machine code as one of Python's built-in functions. A call through `ctypes` takes as long as a few small kernels."""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_void_p, py_object, pythonapi
from dataclasses import dataclass
from struct import pack

from corundum.backends.cpu.runtime.functions import function_of
from corundum.backends.dsl import llvm
from corundum.backends.dsl.kernel import Kernel
from corundum.backends.dsl.pointer import Pointer
from corundum.ir.dtypes import int64

_METH_FASTCALL = 0x80
_C_API = "PyLong_AsLongLong", "PyEval_SaveThread", "PyEval_RestoreThread", "PyLong_FromLongLong"
"""All of CPython's stable ABI."""


class _MethodDef(ctypes.Structure):
    _fields_ = ("name", c_char_p), ("function", c_void_p), ("flags", c_int), ("doc", c_char_p)


@dataclass(frozen=True)
class _Trampoline:
    """Its `self` is a bytes object with the addresses of the code and of `_C_API`, so that it holds none itself."""

    parameters: int
    bytes_header: int = bytes.__basicsize__ - 1

    def emit(self, k: Kernel) -> None:
        own, objects = k.parameters(2)
        code, unbox, release_gil, take_gil, box = map(Pointer.at(own + self.bytes_header, int64).load, range(5))
        numbers = [k.call(unbox, Pointer.at(objects, int64).load(i)) for i in range(self.parameters)]
        thread = k.call(release_gil)
        result = k.call(code, *numbers)
        k.call(take_gil, thread)
        k.leave(k.call(box, result))


def builtin(address: int, parameters: int) -> Callable[..., int]:
    """A function that runs the code at `address` without the GIL. It must be given so many ints, and checks nothing."""
    trampoline = function_of(_Trampoline(parameters), llvm.host())
    definition = _MethodDef(b"native", trampoline.address, _METH_FASTCALL)
    pythonapi.Py_IncRef(py_object((definition, trampoline)))  # CPython takes a definition to be static.
    addresses = [address, *(ctypes.cast(pythonapi[name], c_void_p).value for name in _C_API)]
    new = ctypes.PYFUNCTYPE(py_object, c_void_p, py_object, c_void_p)(("PyCFunction_NewEx", pythonapi))
    return new(ctypes.addressof(definition), pack(f"{len(addresses)}Q", *addresses), None)  # type: ignore[no-any-return]
