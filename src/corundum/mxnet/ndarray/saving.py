"""`nd.save` and `nd.load`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from corundum.ir.dtypes import Array
from corundum.mxnet.context import cpu
from corundum.mxnet.files.arrays import StoredArray, read_arrays, sparse_indices, write_arrays
from corundum.mxnet.files.checkpoints import read_file
from corundum.mxnet.modes import is_np_shape
from corundum.mxnet.ndarray.array import NDArray
from corundum.mxnet.ndarray.memory import Memory
from corundum.storage.atomic import write_atomically
from corundum.tensor import asarray

_indices_as_loaded: WeakKeyDictionary[Memory, tuple[Array, ...]] = WeakKeyDictionary()
"""A sparse array in a file may keep zeros, which its dense values do not tell from the others."""


def load(fname: str | os.PathLike[str]) -> Any:
    """The list or the dict of arrays that `save` wrote, in any version of MXNet. They are on the CPU."""
    return _arrays(read_file(fname).content, str(fname))


def load_frombuffer(buf: bytes) -> Any:
    """`load`, from the contents of a file."""
    if not isinstance(buf, bytes | bytearray | memoryview):
        raise TypeError(f"load_frombuffer takes bytes, not {type(buf).__name__}.")
    return _arrays(bytes(buf), "The buffer")


def _arrays(content: bytes, source: str) -> list[NDArray] | dict[str, NDArray]:
    found, names = read_arrays(content, source)
    arrays = [NDArray._classes[stored.stype](asarray(stored.values), cpu()) for stored in found]
    _indices_as_loaded.update({x._memory: each.indices for x, each in zip(arrays, found, strict=True) if each.indices})
    return dict(zip(names, arrays, strict=True)) if names else arrays


def save(fname: str | os.PathLike[str], data: NDArray | Sequence[NDArray] | Mapping[str, NDArray]) -> None:
    """Write an array, a list of them or a dict of them to a file that MXNet reads. It appears whole or not at all."""
    names = list(data) if isinstance(data, Mapping) else []
    arrays = [data] if isinstance(data, NDArray) else list(data.values() if isinstance(data, Mapping) else data)
    if not all(isinstance(array, NDArray) for array in arrays) or not all(isinstance(name, str) for name in names):
        raise TypeError("save takes an NDArray, a list of them, or a dict from strings to them.")
    write_atomically(Path(fname), write_arrays(list(map(_stored, arrays)), names, is_np_shape()))


def _stored(array: NDArray) -> StoredArray:
    values = array.tensor.numpy()
    if array.stype == "default":
        return StoredArray(values)
    return StoredArray(values, array.stype, sparse_indices(values, array.stype, _indices_as_loaded.get(array._memory)))
