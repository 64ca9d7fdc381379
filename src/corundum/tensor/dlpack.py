"""DLPack through NumPy, which lacks only bfloat16: that travels as uint16, and is relabelled in the capsule."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from corundum.ir.dtypes import Array, bfloat16, uint16
from corundum.ir.errors import DeviceError

CPU = 1
_UNSIGNED, _BFLOAT = 1, 4

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLTensor, which is also the start of a DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _header(capsule: Any) -> Any:
    name = _capsule_name(capsule)
    address = _capsule_pointer(capsule, name)
    return _Tensor.from_address(address) if name == b"dltensor" else _VersionedTensor.from_address(address).tensor


@dataclass
class _Relabelling:
    """A producer that passes on what `source` exports, with bfloat16 called uint16."""

    source: Any
    relabelled: bool = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        header = _header(capsule)
        if header.code == _BFLOAT:
            header.code, self.relabelled = _UNSIGNED, True
        return capsule


def export(array: Array, stream: Any, max_version: Any, device: Any) -> Any:
    plain = array.view(uint16) if array.dtype == bfloat16 else array
    capsule = plain.__dlpack__(stream=stream, max_version=max_version, dl_device=device)
    if plain is not array:
        _header(capsule).code = _BFLOAT
    return capsule


def view(source: Any) -> Array:
    """An array over the memory that `source` exports."""
    if not hasattr(source, "__dlpack__"):
        raise TypeError(f"from_dlpack needs an array with __dlpack__, not {type(source).__name__}. Try asarray.")
    if (kind := source.__dlpack_device__()[0]) != CPU:
        raise DeviceError(f"from_dlpack shares the CPU's memory only, and this array is on DLPack device type {kind}.")
    producer = _Relabelling(source)
    array: Array = np.from_dlpack(producer)
    return array.view(bfloat16) if producer.relabelled else array
