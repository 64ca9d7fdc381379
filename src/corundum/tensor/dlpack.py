"""DLPack through NumPy, which makes and owns the capsules. What it lacks is relabelled in them.

bfloat16 travels as uint16. An array on a GPU travels as a *handle*: a NumPy array with its address, which nobody reads.
"""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np

from corundum.backends import gpu_index
from corundum.ir.dtypes import Array, bfloat16, uint16
from corundum.ir.errors import DeviceError

CPU, _CUDA, _PINNED = 1, 2, 3
_LEGACY_STREAM, _NO_STREAM = 1, -1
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
    """A producer that passes on what `source` exports, with bfloat16 called uint16 and any device the CPU."""

    source: Any
    stream: int | None = None
    relabelled: bool = False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options if self.stream is None else options | {"stream": self.stream})
        header = _header(capsule)
        header.device[:] = CPU, 0
        if header.code == _BFLOAT:
            header.code, self.relabelled = _UNSIGNED, True
        return capsule


def export(array: Array, stream: Any, max_version: Any, device: Any) -> Any:
    plain = array.view(uint16) if array.dtype == bfloat16 else array
    capsule = plain.__dlpack__(stream=stream, max_version=max_version, dl_device=device)
    if plain is not array:
        _header(capsule).code = _BFLOAT
    return capsule


def export_from_gpu(storage: Any, stream: Any, max_version: Any, device: Any) -> Any:
    """`stream` is the consumer's, which will wait until the storage has been filled."""
    own = device_of(storage.spec.device)
    if device is not None and tuple(device) != own:
        raise BufferError(f"This tensor is on {storage.spec.device}, not on DLPack device {device}. Move it first.")
    if stream is not None and (not isinstance(stream, int) or stream == 0 or stream < _NO_STREAM):
        raise ValueError(f"DLPack takes a CUDA stream's handle, 1 or 2 for the default ones, or -1, not {stream!r}.")
    handle = storage.lend(None if stream == _NO_STREAM else stream or _LEGACY_STREAM)
    capsule = export(handle, None, max_version, None)
    _header(capsule).device[:] = own
    return capsule


def device_of(device: str) -> tuple[int, int]:
    return (CPU, 0) if (index := gpu_index(device)) is None else (_CUDA, index)


def is_array(item: Any) -> bool:
    """Whether it is a tensor, or an array of NumPy or of another library."""
    return hasattr(item, "__dlpack__")


def home(source: Any) -> str:
    """The device of another library's array."""
    if not is_array(source):
        raise TypeError(f"from_dlpack needs an array with __dlpack__, not {type(source).__name__}. Try asarray.")
    kind, index = source.__dlpack_device__()
    if kind not in (CPU, _CUDA, _PINNED):
        raise DeviceError(
            f"from_dlpack shares memory on the CPU and on CUDA GPUs, and this array is on DLPack device type {kind}."
        )
    return f"cuda:{index}" if kind == _CUDA else "cpu"


def view(source: Any, stream: int | None = None) -> Array:
    """An array over the memory that `source` exports. From a GPU it is a handle, for which `stream` will wait."""
    producer = _Relabelling(source, stream)
    array: Array = np.from_dlpack(producer)
    return array.view(bfloat16) if producer.relabelled else array
